"""What only a real GPU shows: streams, graphs and very large arrays."""

import numpy as np
import pytest

import kbuild

pytestmark = pytest.mark.gpu

# Long enough that a launch on the wrong stream would overtake it.
SLEEP_CYCLES = 100_000_000


@pytest.fixture
def kernels(built):
    return built("cuda").load()


@pytest.fixture
def torch(kernels):
    return pytest.importorskip("torch")


@pytest.fixture
def cupy(kernels):
    return pytest.importorskip("cupy")


def test_a_call_queues_on_pytorchs_current_stream(kernels, torch):
    x, y = torch.zeros(1000, device="cuda"), torch.zeros(1000, device="cuda")
    bound = kernels["axpy"].bind(1, x, y)
    for _ in range(3):
        kernels["axpy"](2, x, y)
    x.fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(SLEEP_CYCLES)
        x.fill_(1)
        kernels["axpy"](2, x, y)
        bound()
        assert not stream.query()
    torch.cuda.synchronize()
    assert set(y.tolist()) == {3}


def test_even_a_first_call_can_be_captured_in_a_graph(kernels, torch):
    x, y = torch.ones(1000, device="cuda"), torch.zeros(1000, device="cuda")
    counts = torch.zeros(10, dtype=torch.int32, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        made = kernels["add_one"](kernels["axpy"](2, x, y))
        total = kernels["shifted_total"](counts)
    assert not y.any()
    counts.fill_(256)
    graph.replay()
    graph.replay()
    assert (set(made.tolist()), total.item()) == ({5}, 17)


def test_cupy_arrays_stay_on_the_device_and_follow_its_stream(kernels, cupy):
    x, y = cupy.arange(100, dtype="f4"), cupy.zeros(100, "f4")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        assert kernels["axpy"](2, x, y) is y
        graph = stream.end_capture()
        assert not y.any()
        graph.launch(stream)
        made = kernels["add_one"](y[1:])
        assert isinstance(made, cupy.ndarray)
        assert made.tolist() == [2 * i + 1 for i in range(1, 100)]


def test_arrays_of_two_frameworks_may_meet(kernels, torch, cupy):
    y = cupy.zeros(3, "f4")
    assert kernels["axpy"](2, torch.ones(3, device="cuda"), y).tolist() == [2, 2, 2]


def test_more_than_two_to_the_31_elements_are_right(kernels, torch):
    x = torch.zeros(2**31 + 3, dtype=torch.uint8, device="cuda")
    x[-1] = 9
    y = kernels["add_one"](x)
    assert (y[:-1].min().item(), y[:-1].max().item(), y[-1].item()) == (1, 1, 10)
    assert kernels["add_one"](x[1:])[-2:].tolist() == [1, 10]


def test_an_overflow_or_a_wrong_device_is_named(built, kernels, torch):
    with pytest.raises(kbuild.ArgumentError, match="2147483651"):
        kernels["ramp"](0, torch.empty(2**31 + 3, dtype=torch.int32, device="cuda"))
    with pytest.raises(kbuild.ArgumentError, match="'y' is on another device than 'x'"):
        kernels["axpy"](1, torch.ones(3, device="cuda"), np.ones(3, np.float32))
    with pytest.raises(kbuild.ArgumentError, match="'x' is on a device that the cpu backend cannot reach"):
        built("cpu").load("cpu")["add_one"](torch.ones(3, device="cuda"))


def test_ptx_runs_where_no_machine_code_fits(built, torch):
    add_one = built("cuda:compute_80", kernels=["add_one"]).load()["add_one"]
    x = torch.zeros(3, device="cuda")
    assert (add_one.select(x).target, add_one.select(x).match) == ("cuda:compute_80", "untuned")
    assert add_one(x).tolist() == [1, 1, 1]
