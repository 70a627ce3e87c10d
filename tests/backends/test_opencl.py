"""OpenCL on whichever device is best here: PoCL without a GPU."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import portable
from support.native import SCALE, SCALE_ARGS, build, device, instance, to_device, to_host

from kbuild.backends.devices import VIEW_ALIGNMENT_BYTES
from kbuild.backends.opencl import compile as compiler
from kbuild.backends.opencl import device as driver
from kbuild.backends.opencl import inspect as inspector
from kbuild.core.errors import ArgumentError, CompileError, DeviceError, Unsupported
from kbuild.core.info import Allocation
from kbuild.core.instance import NativeStep

TESTS = Path(__file__).parent.parent
GRID = ("ceil_div(n, INNER_X)",)
REVERSE = """
#include "sizes.h"
float twice(float x) { return 2 * x; }
__kernel void k(__global T *x, int n, __local T *staged) {
  __local T first[ROWS][INNER_X], unused_count;
  const int t = get_local_id(0);
  staged[t] = first[1][t] = x[t];
  if (t == 0) unused_count = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  x[t] = twice(staged[n - 1 - t]) + first[1][0] + unused_count;
}"""


@pytest.fixture(autouse=True)
def dev():
    return device("opencl")


def test_native_source_runs_with_includes_and_both_kinds_of_local_memory():
    Path("my kernels").mkdir()
    Path("my kernels/sizes.h").write_text("#define ROWS (1 + 1)\n")
    steps = [NativeStep("k", ("1",), "INNER_X * sizeof(T)")]
    inst = instance("x: inout T[n]; n: i32", group=(8,))
    built = build("opencl", REVERSE, inst, steps, path="my kernels/k.cl")
    x = np.arange(1, 9, dtype=np.float32)
    assert np.array_equal(built.run(x=x, n=8)["x"], 2 * x[::-1] + 1)
    assert built.info.shared_memory.allocations == (
        Allocation("first", "f32", 16, 64),
        Allocation("unused_count", "f32", 1, 4),
    )
    assert built.info.shared_memory.total_bytes >= 64 + 32
    assert [(one.name, one.max_call_depth) for one in built.info.functions] == [("k_f32", 1), ("twice", 0)]


def test_steps_that_run_one_function_share_its_entry_point_and_take_views(dev):
    step = NativeStep("k", GRID)
    built = build("opencl", SCALE["opencl"], instance(SCALE_ARGS, "f64", in_place=True), [step, step])
    whole = to_device(dev, np.ones(1024))
    view = whole.view(VIEW_ALIGNMENT_BYTES, 5 * 8)
    for launch in built.launches({"x": view, "y": view}, factor=3, n=5):
        launch()
    assert list(built.infos) == ["k_f64"]
    assert to_host(dev, whole, np.float64)[511:518].tolist() == [1, 9, 9, 9, 9, 9, 1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("float factor", "int factor", "parameter 3 is int, but 'factor' is a scalar of f32"),
        ("const T *x", "const int *x", r"parameter 1 is int\*, but 'x' is an array of f32"),
        ("int n)", "int n, int more)", "takes 5 arguments, but the spec's args has 4"),
        ("__kernel", "__kernel __attribute__((reqd_work_group_size(8, 1, 1)))", r"groups of \(8, 1, 1\)"),
        ("get_global_id(0)", "missing", r"k\.cl:3:\d+: error: .*missing"),
    ],
)
def test_a_kernel_that_does_not_fit_its_spec_fails_to_build(old, new, message):
    with pytest.raises(CompileError, match=message):
        build("opencl", SCALE["opencl"].replace(old, new), instance(SCALE_ARGS))


def test_what_the_device_lacks_is_skipped_with_the_figure_and_the_limit():
    with pytest.raises(Unsupported, match=r"needs 65,536 threads in a group; the limit of .* is [\d,]+"):
        build("opencl", SCALE["opencl"], instance(SCALE_ARGS, group=(256, 256)))
    large = SCALE["opencl"].replace("int k =", "__local T tile[1 << 24]; int k =")
    with pytest.raises(Unsupported, match="needs 67,108,864 bytes of shared memory"):
        build("opencl", large, instance(SCALE_ARGS))


def test_half_arithmetic_is_right_or_skipped():
    x = np.arange(5, dtype=np.float16)
    try:
        built = build("opencl", SCALE["opencl"], instance(SCALE_ARGS, "f16"))
    except Unsupported as error:
        assert "cl_khr_fp16" in str(error)
    else:
        assert np.array_equal(built.run(x=x, y=x, factor=2, n=5)["y"], 2 * x)


def test_a_binary_is_neither_built_for_nor_loaded_on_another_device(dev):
    platform, _, model = dev.info.arch.partition(".")
    built = build("opencl", SCALE["opencl"], instance(SCALE_ARGS))
    for other in (f"{platform}.another-model", f"another-platform.{model}"):
        assert dev.preference(other) is None
        with pytest.raises(DeviceError, match=f"is for {other}"):
            dev.load(replace(built.variant, target=f"opencl:{other}"), built.compiled.binary)
        with pytest.raises(Unsupported, match=dev.info.arch):
            build("opencl", SCALE["opencl"], instance(SCALE_ARGS), arch=other)
    assert compiler.covers(dev.info.arch, platform) and not compiler.covers(dev.info.arch, "another-platform")


def test_a_callers_own_queue_and_buffers_are_adopted():
    cl = pytest.importorskip("pyopencl")
    chosen = driver.platforms.handles()[0]
    queue = cl.CommandQueue(cl.Context([chosen]))
    own = driver.open_device(queue)
    buffer = own.adopt(cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 16))
    own.fill(buffer, np.int32(7).tobytes())
    assert to_host(own, buffer, np.int32).tolist() == [7] * 4
    assert own.adopt(np.zeros(4)) is None
    with pytest.raises(ArgumentError, match="another OpenCL context"):
        own.adopt(cl.Buffer(cl.Context([chosen]), cl.mem_flags.READ_WRITE, 16))


@pytest.mark.gpu
def test_nvidias_driver_comes_first_and_tells_of_registers_and_code(dev):
    if not dev.info.arch.startswith("nvidia"):
        pytest.skip("there is no NVIDIA OpenCL driver")
    assert dev.info.kind == "gpu"
    arch = dev.info.arch
    # The second build would meet the driver's cache.
    script = (
        "from support.native import *;"
        f"print(build('opencl', SCALE['opencl'], instance(SCALE_ARGS), arch='{arch}').info.registers)"
    )
    for _ in range(2):
        assert int(python(script).stdout) > 0
    built = build("opencl", SCALE["opencl"], instance(SCALE_ARGS))
    assert "mul.f32" in inspector.disassemble(built.compiled.binary, "k_f32").replace(".rn", "")


def test_an_error_from_nvidias_driver_points_at_the_users_line():
    text = 'prelude\n#line 1 "k.cl"\none\n#line 20\ntwenty\nmissing\n'
    log = "<kernel>:6:11: error: undeclared\n<kernel>:1:1: note: here"
    assert compiler.with_users_places(log, text) == "k.cl:21:11: error: undeclared\n<kernel>:1:1: note: here"


def python(script, *, under=()):
    folders = [str(TESTS), str(TESTS / "portable"), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, folders))}
    done = subprocess.run(
        [*under, sys.executable, "-c", script], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    return done


def oclgrind_reports(script):
    """It exits 0 whatever it finds. The script also checks that oclgrind is what runs the kernels."""
    if shutil.which("oclgrind") is None:
        pytest.skip("there is no oclgrind")
    log = Path("oclgrind.log").absolute()
    guard = "from support import native; assert native.local_arch('opencl').startswith('oclgrind')\n"
    python(guard + script, under=["oclgrind", "--data-races", "--uniform-writes", "--log", str(log)])
    return log.read_text()


def test_oclgrind_finds_no_race_or_divergence_in_generated_kernels():
    script = "import test_generated_kernels as generated; generated.check('opencl', range(8))"
    assert oclgrind_reports(script) == ""


def test_oclgrind_finds_no_race_or_divergence_in_the_tests_of_barriers_and_reductions():
    files = [str(TESTS / "portable" / f"test_{name}.py") for name in ("loops", "reductions")]
    loops = "barrier or each_others or once or spare"
    reductions = "every_later or each_row or reaches_the_others or (on_arguments and f32)"
    options = ["-p", "no:cacheprovider", "-k", f"opencl and ({loops} or {reductions})", *files]
    script = f"import pytest; assert pytest.main({options}) == pytest.ExitCode.OK"
    assert oclgrind_reports(script) == ""


def test_oclgrind_finds_the_race_that_nobarrier_plants():
    text = """@kernel void k(const int n, float *y) {
      for (int g = 0; g < 1; ++g; @outer) {
        @shared float s[16];
        @nobarrier for (int i = 0; i < 16; ++i; @inner) s[i] = y[i];
        for (int i = 0; i < 16; ++i; @inner) y[i] = s[15 - i];
      }
    }"""
    assert "barrier" not in portable.emit("opencl", text, "n: i32; y: inout f32[n]").text
    script = f"""
import numpy
from support import portable
built = portable.build("opencl", {json.dumps(text)}, "n: i32; y: inout f32[n]")
built.run(n=16, y=numpy.arange(16, dtype="f"))
"""
    assert "data race at local memory" in oclgrind_reports(script)
