"""What every backend's device must do alike."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from support.native import RUNNING, SCALE, SCALE_ARGS, build, device, instance, to_device, to_host

from kbuild import backends
from kbuild.backends.devices import VIEW_ALIGNMENT_BYTES, Trial
from kbuild.core.errors import DeviceError, Unavailable
from kbuild.core.instance import NativeStep
from kbuild.runtime.schedules import resolve

everywhere = pytest.mark.parametrize("backend", RUNNING)
# The tests of these two backends cover the same with fewer runs of their compilers.
except_slow = pytest.mark.parametrize("backend", [one for one in RUNNING if one not in ("opencl", "sycl")])


@cache
def scale(backend):
    return build(backend, SCALE[backend], instance(SCALE_ARGS, in_place=True))


@everywhere
@pytest.mark.parametrize("nbytes", [0, 1, 3, 4, 1001, (5 << 20) + 2])
def test_bytes_survive_an_upload_a_copy_and_a_download(backend, nbytes):
    dev = device(backend)
    data = np.random.default_rng(0).integers(0, 256, nbytes, np.uint8)
    source, destination = to_device(dev, data), dev.allocate(nbytes)
    dev.copy(destination, source)
    dev.free(source)
    assert np.array_equal(to_host(dev, destination), data)


@everywhere
@pytest.mark.parametrize("count", [0, 1, 1001, (1 << 20) + 3])
@pytest.mark.parametrize(
    "value", [np.uint8(7), np.float16(1.5), np.float32(0), np.int32(-2), np.float64(0.1)]
)
def test_a_fill_covers_a_view_and_spares_the_memory_around_it(backend, count, value):
    dev = device(backend)
    nbytes = count * value.nbytes
    whole = to_device(dev, np.full(nbytes + 2 * VIEW_ALIGNMENT_BYTES, 0xAB, np.uint8))
    dev.fill(whole.view(VIEW_ALIGNMENT_BYTES, nbytes), value.tobytes())
    before, inside, after = np.split(
        to_host(dev, whole), [VIEW_ALIGNMENT_BYTES, VIEW_ALIGNMENT_BYTES + nbytes]
    )
    assert (inside.view(value.dtype) == value).all()
    assert (before == 0xAB).all() and (after[32:] == 0xAB).all()


@everywhere
def test_one_part_of_a_buffer_is_copied_to_another(backend):
    dev = device(backend)
    whole = to_device(dev, np.arange(2048, dtype=np.int32))
    dev.copy(whole.view(VIEW_ALIGNMENT_BYTES, 40), whole.view(0, 40))
    assert to_host(dev, whole, np.int32)[1024:1035].tolist() == [*range(10), 1034]


@except_slow
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_native_source_is_right_at_any_length(backend, dtype):
    name = f"f{8 * np.dtype(dtype).itemsize}"
    built = build(backend, SCALE[backend], instance(SCALE_ARGS, name, group=(64,)))
    for n in (0, 1, 63, 65, 1001):
        x = np.arange(n).astype(dtype)
        assert np.array_equal(built.run(x=x, y=np.zeros_like(x), factor=2, n=n)["y"], 2 * x)


@everywhere
def test_an_output_may_be_the_input(backend):
    dev = device(backend)
    built = scale(backend)
    x = to_device(dev, np.arange(300, dtype=np.float32))
    (launch,) = built.launches({"x": x, "y": x}, factor=2, n=300)
    launch()
    launch()
    assert np.array_equal(to_host(dev, x, np.float32), 4 * np.arange(300))


@except_slow
def test_one_function_serves_several_steps(backend):
    dev = device(backend)
    step = NativeStep("k", ("ceil_div(n, INNER_X)",))
    built = build(backend, SCALE[backend], instance(SCALE_ARGS, in_place=True), [step, step])
    x = to_device(dev, np.ones(5, np.float32))
    for launch in built.launches({"x": x, "y": x}, factor=3, n=5):
        launch()
    assert list(built.infos) == ["k_f32_k0", "k_f32_k1"]
    assert to_host(dev, x, np.float32).tolist() == [9] * 5


@everywhere
def test_threads_share_a_launcher_without_mixing_their_arguments(backend):
    dev = device(backend)
    built = scale(backend)
    (dispatch,) = resolve(built.unit.plan, {"factor": 1, "n": 8}).dispatches
    launcher = dev.launcher(dev.load(built.variant, built.compiled.binary), built.variant, dispatch)

    def work(factor):
        x, y = to_device(dev, np.ones(8, np.float32)), dev.allocate(32)
        for _ in range(20):
            launcher([dev.argument(x), dev.argument(y), float(factor), 8], 0)
        return to_host(dev, y, np.float32).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[factor] * 8 for factor in range(8)]


@everywhere
def test_each_trial_runs_after_its_setup_and_gets_a_time(backend):
    dev = device(backend)
    built = scale(backend)
    x, y = dev.allocate(400), dev.allocate(400)
    (launch,) = built.launches({"x": x, "y": y}, factor=2, n=100)
    trials = [Trial(launch, lambda k=k: dev.fill(x, np.float32(k).tobytes())) for k in range(70)]
    launch()
    seconds = dev.time(trials)
    assert len(seconds) == 70 and min(seconds) > 0
    assert (to_host(dev, y, np.float32) == 138).all()
    assert dev.time([]) == []


@everywhere
def test_the_timer_sees_the_work_and_not_the_setup(backend):
    dev, n = device(backend), 16_000_000
    built = scale(backend)
    buffers = {"x": dev.allocate(4 * n), "y": dev.allocate(4 * n)}
    (large,) = built.launches(buffers, factor=2, n=n)
    seconds = dev.time([Trial(large), Trial(lambda: None, setup=large)] * 3)
    assert min(seconds[::2]) > 2 * min(seconds[1::2])


@everywhere
def test_a_device_that_is_not_there_and_memory_that_is_not_there_are_errors(backend):
    dev = device(backend)
    with pytest.raises(Unavailable, match=r"no .* device 99"):
        backends.get(backend).driver().open_device(99)
    with pytest.raises(DeviceError, match="cannot allocate"):
        dev.allocate(1 << 50)
    dev.synchronize()


@everywhere
def test_a_device_describes_itself_as_it_is_listed_and_runs_its_own_arch(backend):
    dev = device(backend)
    assert dev.info == backends.get(backend).driver().devices()[0]
    assert dev.info.hardware.id.startswith(f"{backend}_")
    assert dev.preference(dev.info.arch) is not None
    assert dev.preference("gfx942") is None


@pytest.mark.parametrize("backend", backends.BACKENDS)
def test_a_device_module_imports_nothing_heavy(backend):
    script = f"import sys, kbuild.backends.{backend}.device; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    heavy = {
        "jinja2",
        "pydantic",
        "yaml",
        "numpy",
        "wgpu",
        "pyopencl",
        "subprocess",
        f"kbuild.backends.{backend}.compile",
    }
    assert not heavy & set(loaded.stdout.split())
