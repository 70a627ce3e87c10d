"""Real code objects from hipRTC. Nothing here meets an AMD GPU."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support import emulation, kernel_generator, portable
from support.native import SCALE, SCALE_ARGS, build, emit, instance, toolchain

from kbuild.backends.compiling import Options
from kbuild.backends.hip import archs, device, rocm
from kbuild.backends.hip import compile as compiler
from kbuild.backends.hip import inspect as inspector
from kbuild.backends.shared.devices import driver_api
from kbuild.core.errors import CompileError, Unsupported, UsageError
from kbuild.core.info import Allocation
from kbuild.core.instance import NativeStep

ARCHS = ("gfx90a", "gfx942", "gfx1100")
REMARKS = "-Rpass-analysis=kernel-resource-usage"
HUNGRY = """
#include <cstdint>
__global__ void k(T *x, int n) {
  __shared__ T tile[TILE];
  volatile T *const mine = x + threadIdx.x * LIVE;
  T live[LIVE];
#pragma unroll
  for (int i = 0; i < LIVE; ++i) live[i] = mine[i];
  tile[threadIdx.x % TILE] = live[0];
  __syncthreads();
  live[0] = tile[n];
#pragma unroll
  for (int i = 0; i < LIVE; ++i) mine[i] = live[i];
}"""
CALLS = """
__device__ __noinline__ int fib(int n) { return n < 2 ? n : fib(n - 1) * fib(n - 2) + 1; }
__device__ __noinline__ int leaf(int n) { return n * n + 3; }
__device__ __noinline__ int branch(int n) { return leaf(n) * leaf(n + 7); }
__global__ void k(int *x, int n) { x[0] = branch(n); }
__global__ void recursing(int *x, int n) { x[0] = fib(n); }
"""


@cache
def portable_units():
    units = [
        portable.emit("hip", portable.EVERY_ACCESS, portable.variant(portable.EVERY_ACCESS_ARGS, dtype=dtype))
        for dtype in portable.NUMBERS
    ]
    for seed in range(4):
        text = "\n".join(kernel_generator.generate(seed, "k").okl)
        units.append(portable.emit("hip", text, kernel_generator.ARGS))
    return units


@pytest.mark.parametrize("arch", ARCHS)
def test_portable_source_in_every_dtype_becomes_code_for_the_arch(arch):
    compiled = compiler.compile(toolchain("hip"), portable_units(), Options(arch))
    infos = inspector.inspect(compiled, portable_units(), arch)
    assert f"amdgcn-amd-amdhsa--{arch}".encode() in compiled.binary
    assert all(info.registers > 0 and info.binary_bytes > 0 and info.occupancy > 0 for info in infos.values())
    listing = inspector.disassemble(compiled.binary, next(name for name in infos if name.startswith("k_f32")))
    assert re.search("global_load_(dwordx4|b128)", listing) and "s_endpgm" in listing


@pytest.mark.parametrize("arch", ARCHS)
def test_registers_spills_and_occupancy_are_those_of_the_compilers_own_remarks(arch):
    shapes = [(256, 4, 64), (256, 100, 64), (256, 180, 64), (256, 4, 8192), (1024, 200, 64)]
    units = []
    for number, (threads, live, tile) in enumerate(shapes):
        constants = {"LIVE": live, "TILE": tile}
        inst = instance("x: inout T[n]; n: i32", group=(threads,), name=f"k{number}", constants=constants)
        units.append(emit("hip", HUNGRY, inst))
    assert all(unit.shareable for unit in units)
    compiled = compiler.compile(toolchain("hip"), units, Options(arch, (REMARKS,)))
    infos = inspector.inspect(compiled, units, arch)
    for name, info in infos.items():
        remarks = compiled.reports["log"].partition(f"Function Name: {name} ")[2]
        waves = int(re.search(r"Occupancy \[waves/SIMD\]: (\d+)", remarks)[1])
        # The remark counts waves, but only whole groups are resident.
        unit, threads = archs.UNITS[arch], shapes[int(name[1:])][0]
        resident = archs.SIMDS * waves - archs.SIMDS * waves % (threads // unit.wave_threads)
        assert info.occupancy == resident / (archs.SIMDS * unit.waves)
        assert info.spill_bytes == 4 * int(re.search(r"VGPRs Spill: (\d+)", remarks)[1])
        assert info.functions[0].local_memory_bytes == int(re.search(r"lane\]: (\d+)", remarks)[1])
    assert infos["k2"].registers >= 180 and infos["k2"].occupancy_limiter == "registers"
    assert infos["k3"].shared_memory.allocations == (Allocation("tile", "f32", 8192, 32768),)
    assert infos["k3"].occupancy_limiter == "shared memory"
    assert infos["k4"].spill_bytes > 0


def test_calls_and_recursion_are_read_from_the_code():
    steps = [NativeStep("k", ("1",)), NativeStep("recursing", ("1",))]
    plain, recursing = build("hip", CALLS, instance("x: out i32[n]; n: i32"), steps).infos.values()
    assert [(one.name, one.max_call_depth) for one in plain.functions] == [
        ("k_f32_k0", 2),
        ("branch", 1),
        ("leaf", 0),
    ]
    kernel, fib = recursing.functions
    assert fib.recursive and kernel.max_call_depth is None and kernel.local_memory_bytes is None


def test_native_source_builds_to_the_same_bytes_with_its_bound_and_its_includes():
    Path("kernels").mkdir()
    Path("kernels/extra.h").write_text("#include <hip/hip_fp16.h>\n#include <math.h>\n")
    text, inst = '#include "extra.h"\n' + SCALE["hip"], instance(SCALE_ARGS, "bf16", group=(16, 4))
    first, second = (build("hip", text, inst, path="kernels/k.hip") for _ in range(2))
    assert first.compiled.binary == second.compiled.binary
    assert first.info.min_group_size == 64


def test_errors_name_the_users_line_and_limits_give_both_figures():
    with pytest.raises(CompileError, match=r"^k\.hip:4:\d+: error: .*'missing'"):
        build("hip", SCALE["hip"].replace("threadIdx.x", "missing"), instance(SCALE_ARGS))
    with pytest.raises(Unsupported, match="needs 2,048 threads in a group; the limit of gfx942 is 1,024"):
        build("hip", SCALE["hip"], instance(SCALE_ARGS, group=(64, 32)), arch="gfx942")
    # The second is a size that only the compiler can work out.
    for extent in ("TILE", "sizeof(char[TILE])"):
        inst = instance("x: inout T[n]; n: i32", constants={"LIVE": 2, "TILE": 20000})
        with pytest.raises(Unsupported, match=r"needs 80,000 bytes of shared memory; .* gfx942 is 65,536"):
            build("hip", HUNGRY.replace("tile[TILE]", f"tile[{extent}]"), inst, arch="gfx942")
    with pytest.raises(UsageError, match="did you mean 'gfx942'"):
        compiler.check_arch("gfx924")


def test_native_source_gives_the_right_values_on_the_cpu():
    (built,) = emulation.compile_units("hip", [emit("hip", SCALE["hip"], instance(SCALE_ARGS, group=(64,)))])
    x = np.arange(100, dtype=np.float32)
    assert np.array_equal(built.run(x=x, y=0 * x, factor=3, n=100)["y"], 3 * x)


def test_the_real_runtime_exports_every_function_that_the_launcher_calls():
    toolchain("hip")
    source = Path(driver_api.__file__).read_text() + Path(device.__file__).read_text()
    names = set(re.findall(r'api(?:\(\))?(?:\.function|\.get|\.handle)?\((?:c_\w+, )?"(\w+)"', source))
    # HipDevice overrides the methods that call these.
    names -= {"MemsetD2D32Async", "OccupancyMaxPotentialBlockSize"}
    # It is read and not loaded, since it may need a newer libstdc++ than the one NumPy has brought in.
    library = rocm.library("libamdhip64").read_bytes()
    symbols = [device.RENAMED.get(name, f"hip{name}") for name in names]
    assert len(symbols) > 20 and [one for one in symbols if f"{one}\0".encode() not in library] == []
