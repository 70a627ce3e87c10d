"""Calls with NumPy arrays, on every backend that runs here."""

import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.native import device
from support.shipping import RUNNING

import kbuild
from kbuild.runtime import sites


@pytest.fixture(scope="module", params=RUNNING)
def kernels(request, built):
    return built(request.param).load(request.param)


@pytest.fixture(scope="module")
def on_cpu(built):
    return built("cpu").load()


def floats(count):
    return np.arange(count, dtype=np.float32)


def test_arguments_go_by_keyword_or_in_order(kernels):
    x, y = floats(100), floats(100)
    assert kernels["axpy"](2, x, y) is y
    kernels["axpy"](y=y, alpha=3.0, x=x)
    kernels["axpy"](np.float32(1), x, y=y, n=100)
    kernels["axpy"](x, y, alpha=0.5)
    assert_array_equal(y, 7.5 * x)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_the_arrays_choose_the_dtype(kernels, dtype):
    x, y = floats(31).astype(dtype), np.ones(31, dtype)
    assert_array_equal(kernels["axpy"](2, x, y).astype(np.float32), 2 * floats(31) + 1)


def test_outputs_are_made_unless_they_are_passed(kernels):
    a, b = floats(35).reshape(5, 7), np.empty((7, 5), np.float32)
    assert_array_equal(kernels["transpose"](a), a.T)
    assert_array_equal(kernels["transpose"](a, b=None), a.T)
    assert kernels["transpose"](a, b) is b
    assert_array_equal(b, a.T)


def test_sizes_are_solved_from_shapes(kernels):
    assert_array_equal(kernels["lengths"](np.array([0, 2, 7, 7], np.int32)), [2, 5, 0])
    first, last = kernels["group_ends"](floats(72))
    assert_array_equal([first, last], [[0, 24, 48], [23, 47, 71]])


def test_a_size_that_no_input_has_comes_by_keyword_or_from_an_output(kernels):
    assert_array_equal(kernels["ramp"](5, n=3), [5, 6, 7])
    assert_array_equal(kernels["ramp"](6, n=2), [6, 7])
    assert_array_equal(kernels["ramp"](1, np.empty(2, np.int32)), [1, 2])


@pytest.mark.parametrize("shape", [(0,), (1,), (), (3, 0), (2, 3, 5), (1027,)])
def test_one_axis_takes_any_rank_and_any_length(kernels, shape):
    x = np.full(shape, 2, np.float32)
    assert_array_equal(kernels["add_one"](x), np.full(shape, 3, np.float32), strict=True)


def test_specialisation_comes_by_keyword_or_through_a_shape(kernels):
    x = np.array([2, 3], np.float32)
    assert_array_equal(kernels["powers"](x, ORDER=2), [[2, 4], [3, 9]])
    assert_array_equal(kernels["powers"](x, ORDER=3), [[2, 4, 8], [3, 9, 27]])
    assert_array_equal(kernels["powers"](x, np.empty((2, 3), np.float32)), [[2, 4, 8], [3, 9, 27]])


def test_scratch_is_hidden_and_fills_happen_on_every_call(kernels):
    x, total = np.arange(300, dtype=np.int32) << 8, np.zeros((), np.int32)
    for _ in range(2):
        assert kernels["shifted_total"](x, total) == 7 + sum(range(300))
    assert kernels["shifted_total"](x[:0]) == 7


def test_a_scalar_that_the_host_computes_with_may_change_between_calls(kernels):
    for turns, step in [(3, 0.5), (1, 0.5), (3, 2.0), (0, 1.0), (3, 0.5)]:
        assert_array_equal(
            kernels["repeat"](turns, step, floats(5)), floats(5) + step * sum(range(turns + 1))
        )


def test_a_view_at_any_offset_is_right(kernels):
    for start in (0, 1, 2, 4, 3, 0):
        x, y = floats(110), np.zeros(110, np.float32)
        kernels["add_one"](x[start : start + 99], y[1:100])
        assert_array_equal(y, [0, *range(start + 1, start + 100), *[0] * 10])


def test_an_elementwise_output_may_be_its_input(kernels):
    x = floats(1000)
    assert_array_equal(kernels["add_one"](x, x), floats(1000) + 1)


def test_a_bound_call_runs_again_on_the_same_arrays(kernels):
    y = np.zeros(10, np.float32)
    bound = kernels["axpy"].bind(2, floats(10), y)
    assert not y.any()
    assert bound() is y is bound()
    assert_array_equal(y, 4 * floats(10))


def test_threads_may_share_a_kernel(kernels):
    def work(seed):
        y = np.zeros(50 + seed % 2, np.float32)
        for _ in range(25):
            kernels["axpy"](float(seed), np.ones_like(y), y)
        return set(y)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(8))) == [{25 * seed} for seed in range(8)]
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("backend", [RUNNING[0], RUNNING[2]])
def test_each_type_of_scalar_arrives_intact(built, backend):
    whole, real = built(backend).load(backend)["scalars"](
        -128, 0.1, 255, -32768, 2**64 - 2, 65535, 0.1, 0.1, -(2**63), 0.1, -(2**31), 2**32 - 1
    )
    assert list(whole) == [-128, 255, -32768, -2, 65535, -(2**63), -(2**31), 2**32 - 1, -5]
    assert list(real) == [0.1, *(float(kind(0.1)) for kind in (np.float32, np.float16, ml_dtypes.bfloat16))]


X = floats(8)
READ_ONLY = np.frombuffer(bytes(32), np.float32)
SQUARE = floats(9).reshape(3, 3)
MISTAKES = [
    ("axpy", (2, X), {}, "'y' is missing"),
    ("axpy", (2, X, X.copy(), 8), {}, "sizes by keyword"),
    ("axpy", (2, X, X.copy()), {"x": X}, "'x' is given twice"),
    ("axpy", (), {"alpah": 2}, "did you mean 'alpha'"),
    ("axpy", ("2", X, X.copy()), {}, "'alpha' takes a number"),
    ("axpy", (None, X, X.copy()), {}, "'alpha' takes a number"),
    ("axpy", (2, [1.0], X), {}, "'x' takes a NumPy or DLPack array"),
    ("axpy", (2, None, X), {}, "'x' takes a NumPy or DLPack array"),
    ("axpy", (2, X.astype(np.float64), X), {}, "'x' has the dtype f64"),
    ("axpy", (2, X.astype(">f4"), X), {}, "'x' has the dtype >f4"),
    ("axpy", (2, X, X.astype(np.float16)), {}, "'y' has the dtype f16, and must be f32"),
    ("axpy", (2, X, floats(9)), {}, "'y' has the shape"),
    ("axpy", (2, X, X.copy()), {"n": 7}, "'x' has the shape"),
    ("group_ends", (floats(48)[::2],), {}, "'x' is not contiguous"),
    ("axpy", (2, X, np.lib.stride_tricks.as_strided(floats(1), (8,), (0,))), {}, "elements of 'y' overlap"),
    ("axpy", (2, X, READ_ONLY), {}, "'y' is read-only"),
    ("axpy", (2, np.zeros(33, np.uint8)[1:].view(np.float32), X), {}, "'x' is not aligned"),
    ("add_one", (X[1:], X[:-1]), {}, "'x' and 'y' overlap"),
    ("add_one", (X[:-1], X[1:]), {}, "'x' and 'y' overlap"),
    ("transpose", (SQUARE, SQUARE), {}, "'a' and 'b' overlap"),
    ("transpose", (SQUARE.T,), {}, "'a' is not contiguous"),
    ("transpose", (X,), {}, "'a' has the shape"),
    ("group_ends", (floats(25),), {}, "'x' has the shape"),
    ("lengths", (np.zeros(0, np.int32),), {}, "'offsets' has the shape"),
    ("powers", (X,), {}, "'ORDER' is missing"),
    ("powers", (X,), {"ORDER": 4}, "'ORDER' is 4"),
    ("powers", (X,), {"ORDER": [2]}, "'ORDER' takes a number"),
    ("ramp", (1,), {}, "'n' cannot be inferred"),
    ("ramp", (1,), {"n": -1}, "'n' is negative"),
    ("ramp", (1,), {"n": 2**31}, "n.*2147483648"),
    ("ramp", (1,), {"n": 2**62}, "'y'.*overflows"),
    ("ramp", (2**31,), {"n": 1}, "'start' is 2147483648, which overflows i32"),
    ("ramp", (1.5,), {"n": 1}, "'start' takes a whole number"),
    ("evens", (floats(7),), {}, r"n % 2 == 0 does not hold \(n=7\)"),
]


@pytest.mark.parametrize(("name", "args", "kwargs", "message"), MISTAKES)
def test_a_mistake_names_its_argument_and_nothing_runs(on_cpu, name, args, kwargs, message):
    for _ in range(2):
        with pytest.raises(kbuild.ArgumentError, match=f"^{name}: .*{message}"):
            on_cpu[name](*args, **kwargs)
    assert_array_equal(X, floats(8))
    assert_array_equal(SQUARE.ravel(), floats(9))


def test_a_call_like_an_earlier_good_one_is_still_checked(on_cpu):
    x = floats(32)
    on_cpu["add_one"](x[:16], x[16:])
    with pytest.raises(kbuild.ArgumentError, match="overlap"):
        on_cpu["add_one"](x[:16], x[4:20])
    on_cpu["ramp"](1, n=1)
    with pytest.raises(kbuild.ArgumentError, match="'start'"):
        on_cpu["ramp"](2**31, n=1)


def test_an_array_past_a_devices_limit_is_named(built):
    n = device("wgpu").info.max_buffer_bytes // 4 + 1
    with pytest.raises(kbuild.ArgumentError, match=r"'y' takes .* the device's limit"):
        built("wgpu").load()["ramp"](0, n=n)


def test_more_than_two_to_the_31_elements_are_right_on_the_cpu(on_cpu):
    x = np.zeros(2**31 + 3, np.uint8)
    x[-3:] = 10, 20, 30
    on_cpu["add_one"](x, x)
    assert list(x[-4:]) == [1, 11, 21, 31]
    assert np.count_nonzero(x) == x.size


def test_only_the_latest_launchers_are_kept_and_a_forgotten_one_is_made_again(built, monkeypatch):
    made, launcher = [], type(device("wgpu")).launcher

    def counting(own, module, variant, dispatch):
        made.append(dispatch.grid[0])
        return launcher(own, module, variant, dispatch)

    monkeypatch.setattr(sites, "KEPT_LAUNCHERS", 2)
    monkeypatch.setattr(type(device("wgpu")), "launcher", counting)
    ramp = built("wgpu").load()["ramp"]
    for groups in (1, 2, 1, 2, 3, 2, 3, 1):
        assert_array_equal(ramp(0, n=64 * groups), np.arange(64 * groups))
    assert made == [1, 2, 3, 1]


def test_a_library_is_a_mapping_that_suggests_names(on_cpu):
    assert "axpy" in on_cpu
    assert on_cpu.get("nothing") is None
    heading = repr(on_cpu["transpose"]).splitlines()[0]
    assert heading == "<kbuild.Kernel transpose(a: in T[rows, cols], b: out T[cols, rows])>"
    with pytest.raises(kbuild.Error, match="did you mean 'axpy'"):
        on_cpu["apxy"]


def test_a_callers_own_wgpu_device_and_buffers_work(built):
    project = built("wgpu")
    own = device("wgpu").handle.adapter.request_device_sync()
    kernels = kbuild.load(project.build_dir, "wgpu", device=own)
    x = own.create_buffer_with_data(data=floats(7), usage="STORAGE|COPY_SRC|COPY_DST")

    def read(buffer):
        return np.frombuffer(own.queue.read_buffer(buffer, 0, 28), np.float32)

    made = kernels["add_one"](kernels["add_one"](x, T="f32"), T=np.float32)
    assert kernels["axpy"](2, made, x, T="f32") is x
    assert_array_equal(read(made), floats(7) + 2)
    assert_array_equal(read(x), 3 * floats(7) + 4)
    assert_array_equal(read(kernels["transpose"](made, rows=7, cols=1)), floats(7) + 2)
    with pytest.raises(kbuild.ArgumentError, match="'x' holds 28 bytes"):
        kernels["add_one"](x, n=8, T="f32")
    with pytest.raises(kbuild.ArgumentError, match="'a' and 'b' overlap"):
        kernels["transpose"](x, x, rows=7, cols=1)
    with pytest.raises(kbuild.ArgumentError, match="'x': the buffer belongs to another"):
        kernels["add_one"](device("wgpu").handle.create_buffer(size=4, usage="STORAGE"), T="f32")
