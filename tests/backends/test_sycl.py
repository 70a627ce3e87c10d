"""SYCL on DPC++'s CPU runtime. A compile takes seconds, so most of these share one."""

import os
import subprocess
import sys
from contextlib import chdir

import numpy as np
import pytest
from support import portable
from support.native import SCALE, SCALE_ARGS, emit, instance, to_device, toolchain

from kbuild.backends.compiling import Options
from kbuild.backends.sycl import compile as compiler
from kbuild.backends.sycl import device as driver
from kbuild.backends.sycl import inspect as inspector
from kbuild.backends.sycl import oneapi
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import CompileError, DeviceError, SourceError
from kbuild.core.info import Allocation
from kbuild.core.instance import NativeStep
from kbuild.runtime.schedules import resolve

FLOATS = ("f16", "bf16", "f32", "f64")
TRANSPOSE = """
#define EXTRA 1
__attribute__((noinline)) float shifted(float x) { return x + EXTRA; }
template <typename E> void k(E *x, E *staged, const sycl::nd_item<2> &item) {
  auto &tile =
      *sycl::ext::oneapi::group_local_memory_for_overwrite<float[INNER_Y][INNER_X]>(item.get_group());
  const int row = item.get_local_id(0), column = item.get_local_id(1);
  tile[row][column] = staged[row * INNER_X + column] = x[row * INNER_X + column];
  sycl::group_barrier(item.get_group());
  x[column * INNER_Y + row] = shifted(tile[row][column]) + staged[1];
}"""
FAULTY = "void k(sycl::nd_item<3> item, T *x) { *(volatile T *)(long)x[0] = 1; }"


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    step = NativeStep("k", ("ceil_div(n, INNER_X)",))
    tiled = [NativeStep("k<T>", ("1",), "8 * sizeof(T)")]
    with chdir(tmp_path_factory.mktemp("sycl")):
        units = {dtype: emit("sycl", SCALE["sycl"], instance(SCALE_ARGS, dtype, (64,))) for dtype in FLOATS}
        units["twice"] = emit("sycl", SCALE["sycl"], instance(SCALE_ARGS, name="twice"), [step, step])
        units["tiled"] = emit("sycl", TRANSPOSE, instance("x: inout T[8]", group=(4, 2), name="tiled"), tiled)
        units["faulty"] = emit(
            "sycl", FAULTY, instance("x: in T[1]", name="faulty"), [NativeStep("k", ("1",))]
        )
        assert all(unit.shareable for unit in units.values())
        return dict(zip(units, portable.compile_units("sycl", list(units.values())), strict=True))


@pytest.mark.parametrize("dtype", FLOATS)
def test_native_source_is_right_at_any_length(batch, dtype):
    for n in (0, 1, 65):
        x = np.arange(n).astype(DTYPES[dtype].numpy())
        assert np.array_equal(batch[dtype].run(x=x, y=np.zeros_like(x), factor=2, n=n)["y"], x + x)


def test_one_function_serves_several_steps(batch):
    assert list(batch["twice"].infos) == ["twice_k0", "twice_k1"]
    assert batch["twice"].run(x=np.ones(3, "f"), y=np.zeros(3, "f"), factor=3, n=3)["y"].tolist() == [3] * 3


def test_axes_are_reversed_and_both_kinds_of_local_memory_work_and_are_reported(batch):
    built, x = batch["tiled"], np.arange(8, dtype=np.float32)
    assert "reqd_work_group_size(2, 4)" in built.unit.text
    assert np.array_equal(built.run(x=x)["x"], x.reshape(2, 4).T.ravel() + 2)
    assert built.info.shared_memory.allocations == (Allocation("tile", "f32", 8, 32),)
    assert built.info.shared_memory.total_bytes == 64
    assert [(one.name, one.max_call_depth) for one in built.info.functions] == [("tiled", 1), ("shifted", 0)]
    assert "ControlBarrier" in inspector.disassemble(built.compiled.binary, "tiled")


def test_a_fault_in_a_kernel_is_an_error_and_not_the_end_of_the_application(batch):
    built, own = batch["faulty"], driver.open_device()
    (dispatch,) = resolve(built.unit.plan, {}).dispatches
    launcher = own.launcher(own.load(built.variant, built.compiled.binary), built.variant, dispatch)
    with pytest.raises(DeviceError, match="cannot launch faulty"):
        launcher([own.argument(to_device(own, np.float32([16])))], 0)


def test_the_runtime_is_found_without_the_compiler(tmp_path):
    toolchain("sycl")
    (tmp_path / "lib").symlink_to(oneapi.runtime().parent)
    script = (
        "from kbuild.backends.sycl import device, oneapi; print(device.devices()[0].kind); oneapi.compiler()"
    )
    environment = {key: value for key, value in os.environ.items() if key.startswith(("PYTHON", "OCL_"))}
    environment |= {"CMPLR_ROOT": str(tmp_path), "PATH": ""}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert done.stdout == "cpu\n" and "there is no icpx; install" in done.stderr


def test_arguments_that_do_not_fit_fail_at_the_functions_line():
    unit = emit("sycl", SCALE["sycl"], instance(SCALE_ARGS.replace("n: i32", "n: i64")))
    with pytest.raises(CompileError, match=r"k\.cpp:3:\d+: error: implicit conversion loses"):
        compiler.compile(toolchain("sycl"), [unit], Options(""))
    with pytest.raises(SourceError, match=r"more axes than nd_item<1>"):
        emit("sycl", SCALE["sycl"], instance(SCALE_ARGS, group=(8, 8)))
