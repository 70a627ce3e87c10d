"""CUDA source that NVRTC cannot take, which nvcc compiles as it is."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.native import build, emit, instance, toolchain

from kbuild.backends.compiling import Options
from kbuild.backends.cuda import compile, inspect, nvcc
from kbuild.backends.shared.compilers import elf
from kbuild.core.errors import CompileError
from kbuild.core.info import Allocation
from kbuild.core.instance import NativeStep

ARGS = "x: inout T[n]; n: i32"
HEADER = """#pragma once
#include <cublasLt.h>
#include <string>
typedef float real;
struct __align__(8) Pair { real a, b; };
inline cublasLtHandle_t handle(const std::string &name) { return name.empty() ? nullptr : 0; }
"""
PROGRAM = """#include "common.h"
namespace { __device__ int calls; }
namespace app {
constexpr int GROUPS = 2;
__device__ real twice(real x) { return 2 * x; }
template <real (*op)(real), class U, int B = 1>
static __global__ void __launch_bounds__(1024, GROUPS + B) map(U *x, size_t n, int shift = B + 2) {
  __shared__ Pair staged[64];
  staged[threadIdx.x] = {x[threadIdx.x], 0};
  __syncthreads();
  if (threadIdx.x < n) x[threadIdx.x] = op(staged[63 - threadIdx.x].a) + shift;
  calls = 1;
}
__global__ void fill(int *x, int n) { x[threadIdx.x] = n; }
__global__ void fill(float *x, int n) { x[threadIdx.x] += 0.5f; }
template <class U> __global__ void negate(U *x, size_t n) { x[threadIdx.x] *= -1; }
}
int main() {
  app::map<app::twice, float><<<1, 64>>>(nullptr, 0);
  app::fill<<<1, 64>>>((int *)handle("a"), 0);
}
"""
STEPS = [NativeStep(entry, ("1",)) for entry in ("app::map<app::twice, T>", "app::fill", "app::negate")]
PLAIN_PROGRAM = """#include <cstdio>
__global__ void k(T *x, int n) { __shared__ T s[TILE]; s[n] = *x; __syncthreads(); *x = s[threadIdx.x]; }
int main() { k<<<1, 1>>>(nullptr, 0); return cudaDeviceSynchronize(); }
"""


@pytest.fixture(autouse=True)
def second():
    found = nvcc.Nvcc.of(toolchain("cuda").settings)
    if found is None or not found.host_compiler:
        pytest.skip("there is no nvcc, or no g++")
    return found


def program(arch="sm_90"):
    folder = Path("my $(touch made), 'headers'")
    folder.mkdir(exist_ok=True)
    (folder / "common.h").write_text(HEADER)
    return build("cuda", PROGRAM, instance(ARGS, group=(64,), include_dirs=(str(folder),)), STEPS, arch)


def test_a_program_keeps_its_host_code_and_gets_our_names_bounds_and_figures():
    built = program()
    assert built.compiled.fallback_identity and not Path("made").exists()
    assert sorted(elf.function_sizes(built.compiled.binary)) == ["k_f32_k0", "k_f32_k1", "k_f32_k2"]
    first = built.compiled.reports["ptx"].partition(".entry k_f32_k0")[2].partition("\n}")[0]
    assert ".maxntid 64" in first and ".minnctapersm 3" in first and "\tcall" not in first
    assert built.info.registers and built.info.shared_memory.allocations == (
        Allocation("staged", "Pair", 64, 512),
    )
    assert [Path(path).name for path in built.unit.includes] == ["common.h"]
    assert program().compiled.binary == built.compiled.binary


@pytest.mark.gpu
def test_a_program_that_nvcc_compiled_runs():
    x = np.arange(64, dtype=np.float32)
    np.testing.assert_array_equal(program(None).run(x=x, n=64)["x"], -(2 * x[::-1] + 3.5))


def test_variants_of_a_program_share_one_run_of_nvcc_and_a_plain_file_needs_none():
    variants = [instance(ARGS, name=f"k{tile}", constants={"TILE": tile}) for tile in (8, 16)]
    units = [emit("cuda", PLAIN_PROGRAM, variant) for variant in variants]
    assert all(unit.shareable for unit in units)
    compiled = compile.compile(toolchain("cuda"), units, Options("sm_90"))
    assert compiled.fallback_identity
    assert [one.shared_bytes for one in inspect.inspect(compiled, units, "sm_90").values()] == [32, 64]
    plain = build("cuda", PLAIN_PROGRAM.partition("int main")[0], variants[0], arch="sm_90")
    assert not plain.compiled.fallback_identity


@pytest.mark.parametrize(("variable", "binaries"), [("const", 1), ("", 2)], ids=["constant", "variable"])
def test_variants_that_differ_in_their_group_alone_share_a_binary_unless_it_has_state(
    project, variable, binaries
):
    project.write("step.h", f"__device__ {variable} float step = 2;")
    project.write("k.cu", '#include "step.h"\n__global__ void k(float *x, int n) { x[threadIdx.x] += step; }')
    spec = "{name: k, source: k.cu, args: {x: 'inout f32[n]', n: i32}, grid: 1, max_inner_dims: [[32], [64]]}"
    project.write("k.yaml", spec)
    assert project.build(targets=["cuda:sm_90"], probe=False)["statuses"] == {"built": 2}
    assert len(list(project.root.glob("build/bin/*/*.cubin"))) == binaries


def test_a_mistake_in_a_program_is_shown_at_its_line_and_not_as_its_host_code():
    with pytest.raises(CompileError, match=r'^k\.cu:2: error: identifier "TILE" is undefined'):
        build("cuda", PLAIN_PROGRAM, instance(ARGS), arch="sm_90")


OUTDATED = """#include <cassert>
inline const char *advise(void *x) {
  const char *braces = "}}";
  assert(cudaRemovedLongAgo(x, '{'));
  return braces;
}
struct __align__(8) Timer { Timer() { from_the_includer(); } };
__device__ float both(float x);
float both(float x) { return BOTH; }
"""


def test_mistakes_in_host_functions_do_not_matter_but_those_in_device_functions_do():
    source = '#include "old.h"\n__global__ void k(T *x, int n) { x[n] = both(*x); }\nint main() { advise(); }'
    Path("old.h").write_text(OUTDATED)
    built = build("cuda", source, instance(ARGS, defines={"BOTH": "x * 3"}), arch="sm_90")
    assert "0f40400000" in built.compiled.reports["ptx"]
    with pytest.raises(CompileError, match=r'old\.h:9: error: identifier "BOTH" is undefined'):
        build("cuda", source, instance(ARGS), arch="compute_90")


def test_without_a_host_compiler_a_simple_program_still_builds_and_another_says_what_to_install(second):
    lacking = replace(
        toolchain("cuda"), settings=toolchain("cuda").settings | replace(second, host_compiler="").settings()
    )
    unit = emit("cuda", PLAIN_PROGRAM, instance(ARGS, constants={"TILE": 8}))
    assert "k_f32" in elf.function_sizes(compile.compile(lacking, [unit], Options("sm_90")).binary)
    Path("common.h").write_text(HEADER)
    with pytest.raises(CompileError, match=r"install g\+\+"):
        compile.compile(lacking, [emit("cuda", PROGRAM, instance(ARGS), STEPS)], Options("sm_90"))
