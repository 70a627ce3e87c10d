"""PyTorch, JAX and other DLPack arrays, on the host and on CUDA."""

import ctypes
import random
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.shipping import FIRST_FORMAT

import kbuild
from kbuild.backends.cpu.device import CpuDevice
from kbuild.backends.devices import Direct
from kbuild.backends.shared.devices import packing


@pytest.fixture(scope="module")
def kernels(built, place):
    return built(place).load()


@pytest.fixture
def torch(kernels, place):
    torch = pytest.importorskip("torch")
    if place == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


@pytest.fixture
def jax(kernels, place):
    jax = pytest.importorskip("jax")
    try:
        chosen = jax.devices(place)[0]
    except RuntimeError as error:
        pytest.skip(str(error))
    with jax.default_device(chosen):
        yield jax


class Foreign:
    """An array of a framework that kbuild has never heard of."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_dlpack_array_is_used_where_it_lies(built):
    axpy = built("cpu").load()["axpy"]
    x, y = np.arange(9, dtype=np.float32), np.ones(8, np.float32)
    axpy(2, Foreign(x[1:]), Foreign(y))
    assert_array_equal(y, 2 * x[1:] + 1)
    axpy(-2, Foreign(x[:0:-1]), Foreign(y[::-1]))
    assert_array_equal(y, np.ones(8))
    y.flags.writeable = False
    with pytest.raises(kbuild.ArgumentError, match="'y' is read-only"):
        axpy(2, Foreign(x[1:]), Foreign(y))


def test_tensors_are_not_copied_and_outputs_are_tensors(kernels, torch, place):
    x = torch.arange(33, dtype=torch.bfloat16, device=place)
    y = torch.ones_like(x)
    assert kernels["axpy"](2, x, y) is y
    kernels["axpy"](torch.tensor(1.0), x[1:], y[:-1])
    assert y.tolist() == [*(3 * i + 2 for i in range(32)), 65]
    a = torch.rand(5, 7, device=place)
    assert torch.equal(kernels["transpose"](a), a.T)
    assert kernels["add_one"](a[:0]).shape == (0, 7)


def test_a_tensor_that_does_not_fit_is_named(kernels, torch, place):
    a = torch.rand(4, 4, device=place)
    kernels["transpose"](a)
    for wrong in (a.T, a.double(), a.to("meta"), a.to_sparse()):
        with pytest.raises(kbuild.ArgumentError, match="'a'"):
            kernels["transpose"](wrong)


def test_a_tensor_that_is_negated_lazily_is_refused(kernels, torch, place):
    x = torch.ones(4, device=place)
    for _ in range(3):
        kernels["add_one"](x)
    with pytest.raises(kbuild.ArgumentError, match=r"'x'.*resolve_neg"):
        kernels["add_one"](torch._neg_view(x))


def test_calls_that_repeat_in_any_order_stay_right(kernels, torch, place):
    rng, memory = random.Random(1), torch.arange(64.0, device=place)
    for _ in range(40):
        count, start, turns = rng.choice([8, 12]), rng.choice([0, 1, 4]), rng.choice([1, 2])
        x, style = memory[start : start + count], rng.randrange(3)
        for alpha in (1.0, 2, 3.0)[: rng.choice([1, 3])]:
            y = torch.ones_like(x)
            args, kwargs = [
                ((alpha, x, y), {}),
                ((alpha,), {"y": y, "x": x}),
                ((x, y), {"alpha": alpha, "n": count}),
            ][style]
            assert kernels["axpy"](*args, **kwargs) is y
            assert torch.equal(y, alpha * x + 1)
            assert torch.equal(kernels["add_one"](x, y=[None, y, y][style]), x + 1)
            assert torch.equal(kernels["repeat"](turns, 1.0, x.clone()), x + sum(range(turns + 1)))
            assert [one.item() for one in kernels["group_ends"](memory[start : start + 24])] == [
                start,
                start + 23,
            ]


def test_a_call_after_many_like_it_is_still_checked(kernels, torch, place):
    memory = torch.zeros(64, device=place)
    x, y = memory[:16], memory[32:48]
    mistakes = {
        "'x' and 'y' overlap": ((1.0, x, memory[4:20]), {}),
        "'y' has the shape": ((1.0, x, y[:12]), {}),
        "'y' has the dtype": ((1.0, x, y.int()), {}),
        "elements of 'y' overlap": ((1.0, x, memory[32].expand(16)), {}),
        "'y' is on another device": ((1.0, x, y.to("meta")), {}),
        "'y' takes": ((1.0, x, None), {}),
        "'alpha' takes a number": (("1", x, y), {}),
        "'x' has the shape": ((1.0, x, y), {"n": 15}),
    }
    for message, (args, kwargs) in mistakes.items():
        for _ in range(4):
            kernels["axpy"](1.0, x, y, **dict.fromkeys(kwargs, 16))
        with pytest.raises(kbuild.ArgumentError, match=f"^axpy: {message}"):
            kernels["axpy"](*args, **kwargs)


def test_a_driver_is_launched_through_with_scratch_from_pytorch(built, monkeypatch):
    """The host poses as a device behind a driver, whose launch function is a callback."""
    torch, scratch = pytest.importorskip("torch"), []
    kernel = built("cpu").load()["shifted_total"]
    params = kernel.variants[0].plan.params

    @ctypes.CFUNCTYPE(
        ctypes.c_int,
        ctypes.c_void_p,
        *[ctypes.c_uint] * 7,
        ctypes.c_void_p,
        *[ctypes.POINTER(ctypes.c_void_p)] * 2,
    )
    def launch(function, *rest):
        codes = packing.struct_codes(params)
        values = [
            struct.unpack(code, ctypes.string_at(rest[-2][at], struct.calcsize(code)))[0]
            for at, code in enumerate(codes)
        ]
        scratch.append(values[[one.name for one in params].index("shifted")])
        ctypes.CFUNCTYPE(None, ctypes.c_char_p)(function)(struct.pack(codes, *values))
        return 0

    read_current = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda _: 0)
    x = torch.arange(300, dtype=torch.int32) << 8
    for current in (0, 1):
        direct = Direct(*map(packing.function_address, (launch, read_current)), current)
        monkeypatch.setattr(CpuDevice, "direct", lambda _, direct=direct: direct)
        kernel = built("cpu").load()["shifted_total"]
        with torch.profiler.profile(profile_memory=True) as profile:
            assert kernel(x, torch.zeros((), dtype=torch.int32)) == 7 + sum(range(300))
        assert max(event.cpu_memory_usage for event in profile.events()) >= x.nbytes
        assert kernel(x.numpy()) == 7 + sum(range(300))
    assert len(scratch) == 8 and all(scratch)


def test_an_op_is_seen_by_whatever_watches_ops(built):
    torch = pytest.importorskip("torch")
    op, x, seen = built("cpu").load()["add_one"].torch_op(), torch.zeros(3), []

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **kwargs or {})

    with Watching():
        op(x)
    with torch.profiler.profile() as profile:
        assert op(x).tolist() == [1, 1, 1]
    assert any("add_one" in name for name in seen)
    assert any("add_one" in event.name for event in profile.events())
    assert op(x.to("meta")).is_meta


def test_an_op_of_the_first_format_keeps_the_name_that_saved_graphs_have():
    pytest.importorskip("torch")
    assert kbuild.load(FIRST_FORMAT)["axpy"].torch_op().op._qualname.startswith("kbuild::axpy_07c7be27")


def test_host_tensors_are_copied_to_a_backend_that_cannot_reach_them(built):
    torch = pytest.importorskip("torch")
    assert built("wgpu").load()["add_one"](torch.zeros(2)).tolist() == [1, 1]


def test_an_op_compiles_whole_with_symbolic_shapes(kernels, torch, place):
    axpy, transpose, ends, lengths, powers, total = (
        kernels[name].torch_op()
        for name in ("axpy", "transpose", "group_ends", "lengths", "powers", "shifted_total")
    )
    graphs = []

    def counting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def model(a, y, offsets):
        first, last = ends(axpy(2.0, transpose(a + 1), y=y))
        return powers(last - first, ORDER=2) * 2, lengths(offsets) + total(offsets)

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counting)
    for rows in (3, 5, 7):
        a = torch.arange(rows * 24.0, device=place).reshape(rows, 24)
        y, offsets = (
            torch.ones(24, rows, device=place),
            torch.arange(rows + 1, dtype=torch.int32, device=place),
        )
        wanted = (2 * (a + 1).T + 1).reshape(rows, 24)
        spread = wanted[:, -1] - wanted[:, 0]
        squares, counts = compiled(a, y, offsets)
        assert torch.equal(y.reshape(rows, 24), wanted)
        assert torch.equal(squares, 2 * torch.stack([spread, spread**2], dim=1))
        assert counts.tolist() == [8] * rows
    assert len(graphs) == 1


@pytest.mark.gpu
def test_an_op_survives_inductor(built):
    torch = pytest.importorskip("torch")
    axpy, transpose = (built("cuda").load()[name].torch_op() for name in ("axpy", "transpose"))
    a, y = torch.rand(40, 50, device="cuda"), torch.zeros(50, 40, device="cuda")
    result = torch.compile(lambda a, y: axpy(2.0, transpose(a + 1), y) - 1, fullgraph=True)(a, y)
    assert torch.equal(y, 2 * (a + 1).T)
    assert torch.equal(result, y - 1)


@pytest.mark.gpu
def test_scratch_comes_from_pytorchs_allocator_and_lasts_through_a_graphs_replays(built):
    torch = pytest.importorskip("torch")
    kernel = built("cuda").load()["shifted_total"]
    x = torch.arange(300, dtype=torch.int32, device="cuda") << 8
    total = kernel(x)
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    kernel(x, total)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before + 1
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel(x, total)
    for factor in (2, 4):
        x *= 2
        graph.replay()
        assert total.item() == 7 + factor * sum(range(300))


def test_an_op_is_registered_as_pytorch_requires(kernels, torch, place):
    x = torch.rand(6, device=place)
    checks = ("test_schema", "test_faketensor")
    torch.library.opcheck(kernels["axpy"].torch_op().op, (2.0, x, x.clone()), test_utils=checks)
    torch.library.opcheck(kernels["add_one"].torch_op().op, (x,), test_utils=checks)
    torch.library.opcheck(kernels["add_one"].torch_op().out_op, (x, x.clone()), test_utils=checks)


def test_an_op_takes_its_outputs_and_a_name(kernels, torch, place):
    add_one, ramp = kernels["add_one"].torch_op(f"tests::add_one_{place}"), kernels["ramp"].torch_op()
    x, y = torch.zeros(3, device=place), torch.zeros(3, device=place)
    torch.compile(lambda: add_one(x, y), fullgraph=True, backend="aot_eager")()
    assert getattr(torch.ops.tests, f"add_one_{place}")(y).tolist() == [2, 2, 2]
    assert ramp(4, torch.empty(2, dtype=torch.int32, device=place)).tolist() == [4, 5]
    with pytest.raises(kbuild.ArgumentError, match="it takes x, y"):
        add_one(z=x)
    with pytest.raises(kbuild.Error, match="namespace::name"):
        kernels["add_one"].torch_op("plain")


def test_jax_arrays_are_never_changed(kernels, jax):
    x, y = jax.numpy.arange(6.0), jax.numpy.ones(6)
    for result, wanted in [(kernels["axpy"](2, x, y), 2 * x + 1), (kernels["add_one"](x), x + 1)]:
        assert isinstance(result, jax.Array)
        assert result.device == x.device
        assert_array_equal(result, wanted)
    assert_array_equal(y, np.ones(6))
    with pytest.raises(kbuild.ArgumentError, match="'y' is read-only"):
        kernels["add_one"](x, y)


def test_a_kernel_is_a_step_of_a_jitted_function(kernels, jax):
    @jax.jit
    def model(a, y):
        return kernels["group_ends"](kernels["axpy"](2, kernels["transpose"](a + 1), y) * 2), y

    a, y = jax.numpy.arange(48.0).reshape(2, 24), jax.numpy.ones((24, 2))
    wanted = (2 * (2 * (a + 1).T + 1)).reshape(2, 24)
    for _ in range(2):
        (first, last), unchanged = model(a, y)
        assert_array_equal([first, last], [wanted[:, 0], wanted[:, -1]])
        assert_array_equal(unchanged, np.ones((24, 2)))


def test_jit_takes_traced_scalars_scratch_batches_and_no_inputs(kernels, jax):
    x = jax.numpy.arange(4, dtype="bfloat16")
    for alpha in (2.0, 3.0):
        assert jax.jit(kernels["axpy"])(alpha, x, x).tolist() == ((alpha + 1) * x).tolist()
    assert jax.vmap(kernels["shifted_total"])(jax.numpy.array([[256, 512], [0, 256]])).tolist() == [10, 8]
    assert jax.jit(lambda: kernels["ramp"].jax_function()(3, n=2))().tolist() == [3, 4]
    assert jax.jit(kernels["add_one"])(jax.numpy.zeros(0)).shape == (0,)


def test_a_mistake_under_jit_is_named_while_tracing(kernels, jax):
    with pytest.raises(kbuild.ArgumentError, match="'a' has the shape"):
        jax.jit(kernels["transpose"])(jax.numpy.zeros(3))
    with pytest.raises(kbuild.ArgumentError, match=r"'n' .* static_argnames"):
        jax.jit(kernels["ramp"])(1, n=3)
