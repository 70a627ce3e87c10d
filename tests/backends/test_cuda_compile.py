"""Native CUDA, compiled and inspected with no GPU."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.native import SCALE, SCALE_ARGS, build, emit, instance, toolchain

from kbuild.backends.compiling import Options
from kbuild.backends.cuda import archs, compile, inspect, occupancy
from kbuild.backends.shared.compilers import elf
from kbuild.core.errors import CompileError, SourceError, Unavailable, Unsupported, UsageError
from kbuild.core.info import Allocation
from kbuild.core.instance import NativeStep

ARGS = "x: inout T[n]; n: i32"


def cuda(text, inst=None, entry="k", shared="0", arch="sm_90", **options):
    return build("cuda", text, inst or instance(ARGS), [NativeStep(entry, ("n",), shared)], arch, **options)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "i64"])
def test_the_only_kernel_has_our_name_and_our_bound(dtype):
    built = cuda(SCALE["cuda"], instance(SCALE_ARGS, dtype, group=(16, 4)))
    assert list(elf.function_sizes(built.compiled.binary)) == [f"k_{dtype}"]
    assert ".maxntid 64" in built.compiled.reports["ptx"]
    assert built.info.registers > 0 and built.info.spill_bytes == 0 and built.info.binary_bytes > 0


@pytest.mark.parametrize(
    ("entry", "text"),
    [
        ("k", "__global__ void k(float *x, size_t n) { x[n] = 1; }"),
        ("k", "static __global__ void k(float4 *__restrict__ x, const int n) { x[n].w = 1; }"),
        ("k", "inline __global__ void k(void *x, const __grid_constant__ int n) { ((T *)x)[n] = 1; }"),
        ("k", 'extern "C" { __global__ void k(volatile float x[], unsigned n) { x[n] = 1; } }'),
        ("k", "int one() { return 1; }\n__global__ void k(T *x, int n) { x[n] = one(); }"),
        ("k", "template <class U> __global__ void k(U *x, int n) { x[n] = 1; }"),
        ("k", "__global__ void k(int *x, int n) {}\n__global__ void k(float *x, int n) { x[n] = 1; }"),
        ("k", "#define KERNEL(name) __global__ void name(T *x, int n)\nKERNEL(k) { x[n] = 1; } // \\"),
        (
            "a::k<T, VEC>",
            "namespace a { template <class T, int VEC> __global__ void k(T *x, int n) { x[n] = 1; } }",
        ),
    ],
)
def test_a_kernel_may_be_declared_in_any_usual_way(entry, text):
    assert "st." in cuda(text, entry=entry).compiled.reports["ptx"]


@pytest.mark.parametrize(
    "parameters",
    [
        "int *x, int n",
        "double *x, int n",
        "float *x",
        "float *x, int n, int m",
        "float x, int n",
        "float *x, int *n",
        "float *x, float n",
        "float *x, short n",
    ],
)
def test_parameters_that_do_not_fit_the_args_fail_at_the_kernels_line(parameters):
    with pytest.raises(CompileError, match=r"^k\.cu:3: error"):
        cuda(f"\n\n__global__ void k({parameters}) {{}}")


def test_errors_name_the_users_file_however_it_is_spelled():
    with pytest.raises(CompileError, match=r'é \$:"/k\.cu:2: error: identifier "oops"'):
        cuda("__global__ void k(T *x, int n) {\n  oops;\n}", path='é $:"/k.cu')


def test_a_missing_entry_gets_a_suggestion():
    with pytest.raises(SourceError, match="did you mean 'scale'"):
        cuda("__global__ void scale(T *x, int n) {}", entry="scael")


def test_the_users_own_kernel_attributes_are_carried_over():
    text = """template <int B> __global__ void __launch_bounds__(512, B + 1) __cluster_dims__(2, 1, 1)
    k(T *x, int n) { x[n] = 1; }"""
    ptx = cuda(text, entry="k<2>").compiled.reports["ptx"]
    assert ".maxntid 256" in ptx and ".minnctapersm 3" in ptx and ".reqnctapercluster 2" in ptx
    assert ".maxnreg 40" in cuda("__global__ void __maxnreg__(40) k(T *x, int n) {}").compiled.reports["ptx"]


def test_constants_reach_conditionals_pastes_and_templates():
    text = """
    #ifndef TILE
    #define TILE 1
    #endif
    #define JOIN2(a, b) a##b
    #define JOIN(a, b) JOIN2(a, b)
    #define DOUBLED (2 * DEPTH)
    template <int TILE> struct Tile { static constexpr int size = TILE; };
    #if DOUBLED != 6
    #error the conditional did not see DEPTH
    #endif
    static_assert(Tile<TILE>::size == 8 && sizeof(JOIN(float, VEC)) == 16 && TWICE(HALF) == 1);
    __global__ void k(T *x, int n) { x[n] = 1; }"""
    constants = {"TILE": 8, "DEPTH": 3, "VEC": 4, "HALF": 0.5}
    built = cuda(text, instance(ARGS, constants=constants, defines={"TWICE(a)": "(2 * (a))"}))
    assert built.unit.plan.alignment_bytes == {"x": 16}


def test_the_hosts_usual_headers_work():
    names = "cuda_runtime.h cstdint stdint.h math.h cmath stdio.h cfloat climits cassert type_traits limits"
    text = "".join(f"#include <{name}>\n" for name in names.split())
    text += """__global__ void k(T *x, std::int32_t n) {
      static_assert(std::is_same<T, float>::value);
      assert(n < INT_MAX);
      constexpr float lowest = -INFINITY;
      printf("%d", (uint8_t)n);
      x[n] = std::sqrt(x[0]) * M_PI + FLT_MAX + std::numeric_limits<T>::min() + (n ? lowest : NAN);
    }"""
    assert cuda(text).info.registers > 0


def test_cub_cooperative_groups_and_tensor_cores_can_be_included():
    text = """#include <cstdint>
    #include <cub/cub.cuh>
    #include <cooperative_groups.h>
    #include <mma.h>
    __global__ void k(T *x, int n) {
      using Reduce = cub::BlockReduce<T, INNER_X>;
      __shared__ typename Reduce::TempStorage storage;
      x[n] = Reduce(storage).Sum(x[cooperative_groups::this_thread_block().thread_rank()]);
    }"""
    (allocation,) = cuda(text).info.shared_memory.allocations
    assert (allocation.name, allocation.element_type) == ("storage", "Reduce::TempStorage")


PROGRAM = """
#include <iostream>
#include <vector>
#include <cstdio>
#define CHECK(call) if ((call) != cudaSuccess) { exit(1); }
#define SHIFTED(x) shifted(x)
using std::cout;
std::vector<float> results;
struct Timer { cudaEvent_t start; Timer() { cudaEventCreate(&start); } ~Timer(); };
Timer::~Timer() { cudaEventDestroy(start); }
struct Pair { float a, b; };
constexpr int three() { return 3; }
float shifted(float x) { return x + three(); }
template <class A = std::allocator<float>> void fill(std::vector<float, A> &v);
namespace app {
__global__ void k(float *x, int n) { Pair p{SHIFTED(1), 2}; x[n] = p.a + p.b; }
template <class U> void k(U *x, int n, cudaStream_t stream) { k<<<1, 32, 0, stream>>>(x, n); }
}
extern "C" { void launch(float *x) { app::k<<<1, 32>>>(x, 1); } }
int main() {  /* { */
#ifdef VERBOSE
  cout << "}" << '}' << std::endl;
#endif
  CHECK(cudaDeviceSynchronize());
}
"""


def test_a_whole_program_builds_as_its_kernel_and_keeps_its_lines():
    assert str(0x40C00000) in cuda(PROGRAM, entry="app::k").compiled.reports["ptx"]  # the bits of 6.0f
    with pytest.raises(CompileError, match=rf"^k\.cu:{len(PROGRAM.splitlines()) + 1}: error: .*oops"):
        cuda(PROGRAM + "__device__ int bad() { return oops; }", entry="app::k")


def test_a_header_that_is_nowhere_is_named_and_can_be_guarded():
    kernel = "__global__ void k(T *x, int n) { x[n] = 1; }\n"
    with pytest.raises(CompileError, match=r"k\.cu:1:.*absent_library.h(?s:.*)`include_dirs`"):
        cuda(f"#include <absent_library.h>\n{kernel}")
    assert cuda(f"#ifndef __CUDACC_RTC__\n#include <mpi.h>\n#endif\n{kernel}").info.registers


def test_quoted_includes_come_from_beside_the_file_before_the_include_folders():
    for path, text in {
        "src/a.h": '#include "b.h"\n',
        "inc/b.h": "#define V 1\n",
        "inc/a.h": "#error no\n",
    }.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(text)
    text = '#include "a.h"\n__global__ void k(T *x, int n) { x[n] = V; }'
    built = cuda(text, instance(ARGS, include_dirs=("inc",)), path="src/k.cu")
    assert built.unit.includes == ("src/a.h", "inc/b.h")


def test_each_shared_allocation_has_its_name_type_and_count():
    text = """
    __shared__ unsigned counts[4];
    template <int N, typename T> __global__ void k(float *x, int n) {
      __shared__ T tile[N][3], one;
      __shared__ __align__(16) float4 wide[2];
      extern __shared__ ACC rest[];
      int i = threadIdx.x;
      tile[i][1] = one = rest[i] = wide[i].x = counts[i] = x[i];
      __syncthreads();
      x[i] = tile[n][i] + one + rest[n] + wide[n].x + counts[n];
    }"""
    shared = cuda(text, entry="k<8, double>", shared="20000 * sizeof(T)").info.shared_memory
    assert set(shared.allocations) == {
        Allocation("counts", "u32", 4, 16),
        Allocation("tile", "f64", 24, 192),
        Allocation("one", "f64", 1, 8),
        Allocation("wide", "float4", 2, 32),
        Allocation("rest", "f32", 20000, 80000),
    }
    assert 80248 <= shared.total_bytes <= 80272


def test_functions_have_their_depth_and_recursion_is_marked():
    text = """
    __device__ __noinline__ int leaf(int n) { return n * n; }
    namespace a { __device__ __noinline__ int middle(int n) { return leaf(n) + 1; } }
    __device__ __noinline__ int fib(int n) { return n < 2 ? a::middle(n) : fib(n - 1) + fib(n - 2); }
    __global__ void k(T *x, int n) { x[0] = fib(n); }"""
    functions = {function.name: function for function in cuda(text).info.functions}
    assert {name: (f.max_call_depth, f.recursive) for name, f in functions.items()} == {
        "k_f32": (None, False),
        "fib": (None, True),
        "a::middle": (1, False),
        "leaf": (0, False),
    }
    assert functions["fib"].local_memory_bytes > 0


@pytest.mark.parametrize(
    ("text", "options", "reason"),
    [
        ("", {"shared": "232449"}, "232,449 bytes of shared memory; the limit of sm_90 is 232,448"),
        ("", {"shared": "102400", "arch": "sm_89"}, "limit of sm_89 is 101,376"),
        ("", {"inst": instance(ARGS, group=(64, 32))}, "2,048 threads in a group"),
        (
            "__shared__ T s[20000]; s[n] = 1; __syncthreads(); *x = s[*(int *)x];",
            {},
            "80,000 bytes of static",
        ),
        ("", {"arch": "sm_50"}, "does not build for sm_50"),
    ],
)
def test_a_variant_beyond_the_archs_limits_is_unsupported(text, options, reason):
    with pytest.raises(Unsupported, match=reason):
        cuda(f"__global__ void k(T *x, int n) {{ {text} }}", **options)


def test_ptx_is_built_for_a_virtual_arch_and_claims_no_registers():
    built = cuda(SCALE["cuda"], instance(SCALE_ARGS), arch="compute_80")
    assert built.compiled.suffix == ".ptx"
    assert (built.info.registers, built.info.occupancy, built.info.shared_memory.total_bytes) == (
        None,
        None,
        0,
    )
    assert ".entry k_f32" in inspect.disassemble(built.compiled.binary, "k_f32")


def test_disassembly_shows_the_one_entry_point():
    built = build("cuda", SCALE["cuda"], instance(SCALE_ARGS), [NativeStep("k"), NativeStep("k")], "sm_90")
    try:
        listing = inspect.disassemble(built.compiled.binary, "k_f32_k1")
    except Unavailable as error:
        pytest.skip(str(error))
    assert "k_f32_k1:" in listing and "EXIT" in listing and "k_f32_k0:" not in listing


def test_a_binary_does_not_depend_on_the_folder(monkeypatch, tmp_path):
    text = "static __device__ __noinline__ int f(int n) { assert(n); return n; }\n"
    text += "namespace { __device__ int g; }\n__global__ void k(T *x, int n) { x[f(n)] = g++; }"
    first = cuda(text).compiled.binary
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    assert cuda(text).compiled.binary == first


BATCHED = """#include <cuda_runtime.h>
#include <math.h>
#define HALF (GAIN / 2)
__device__ inline float2 sqrtf(float2 v) { return {sqrtf(v.x), sqrtf(v.y)}; }
__device__ __noinline__ int abs(int2 v) { return abs(v.x) + GAIN; }
extern "C" __global__ void __launch_bounds__(1024) k(T *x, int n) {
  __shared__ T tile[GAIN];
  tile[n] = x[abs(int2{n, n})];
  __syncthreads();
  x[n] = sqrtf(float2{(float)tile[HALF], 1}).x;
}"""


def test_native_variants_come_out_of_a_batch_as_they_do_alone():
    cases = [("f32", 8), ("f16", 16), ("f32", 32)]
    instances = [instance(ARGS, dtype, name=f"k_{gain}", constants={"GAIN": gain}) for dtype, gain in cases]
    alone = [cuda(BATCHED, inst) for inst in instances]
    units = [built.unit for built in alone]
    assert all(unit.shareable for unit in units)
    plain = replace(units[0], text='extern "C" __global__ void plain() { int HALF; }', entries=())
    compiled = compile.compile(toolchain("cuda"), [*units, plain], Options("sm_90"))
    assert list(inspect.inspect(compiled, units, "sm_90").values()) == [built.info for built in alone]
    assert "plain" in elf.function_sizes(compiled.binary)


@pytest.mark.parametrize(
    "line",
    [
        "#include <cub/cub.cuh>",
        "#define NDEBUG",
        "#define M_PI 3",
        "#undef assert",
        'extern "C" __device__ int g;',
    ],
)
def test_source_that_could_affect_its_neighbours_is_compiled_alone(line):
    assert not emit("cuda", f"{line}\n{BATCHED}", instance(ARGS)).shareable


def test_a_batch_gives_each_entry_point_its_own_figures():
    unit = emit("cuda", SCALE["cuda"], instance(SCALE_ARGS))
    kernel = 'extern "C" __global__ void e{0}(int *x) {{ __shared__ int s[{0}]; s[*x] = 1; x[1] = s[x[2]]; }}'
    units = [
        replace(unit, text=kernel.format(size), entries=(replace(unit.entries[0], name=f"e{size}"),))
        for size in (8, 80, 8000)
    ]
    infos = inspect.inspect(compile.compile(toolchain("cuda"), units, Options("sm_90")), units, "sm_90")
    assert [info.shared_memory.total_bytes for info in infos.values()] == [32, 320, 32000]
    assert (infos["e8000"].occupancy, infos["e8000"].occupancy_limiter) == (0.875, "shared memory")


@pytest.mark.parametrize(
    ("capability", "usage", "threads", "expected"),
    [
        (90, (32, 0), 256, (1.0, "warps")),
        (90, (33, 0), 256, (0.75, "registers")),
        (90, (16, 0), 32, (0.5, "groups")),
        (90, (16, 0, 16), 128, (0.25, "barriers")),
        (89, (16, 0), 1024, (2 / 3, "warps")),
        (75, (16, 32768), 128, (0.25, "shared memory")),
    ],
)
def test_occupancy_names_what_runs_out_first(capability, usage, threads, expected):
    """`usage` is the registers, the shared bytes and any barriers."""
    assert occupancy.occupancy(archs.MULTIPROCESSORS[capability], *usage).of(threads) == expected


def test_a_chip_prefers_its_own_code_then_its_familys_then_ptx():
    ranks = [archs.rank(arch, 89) for arch in ("sm_89", "sm_86", "sm_80", "compute_89", "compute_75")]
    assert ranks == sorted(set(ranks), reverse=True)
    assert archs.rank("sm_90a", 90) > archs.rank("sm_90", 90)
    for arch, capability in [("sm_90", 89), ("sm_75", 80), ("sm_100a", 103), ("compute_90a", 100), ("", 90)]:
        assert archs.rank(arch, capability) is None


@pytest.mark.parametrize(
    ("arch", "chips"),
    [
        ("sm_70", [70, 75]),
        ("sm_86", [86, 88, 89]),
        ("sm_87", [87]),
        ("sm_100", [100, 103]),
        ("sm_100a", [100]),
        ("sm_100f", [100, 103]),
        ("compute_100f", [100, 103]),
        ("sm_101f", [101]),
        ("sm_103f", [103]),
        ("sm_120f", [120, 121]),
        ("compute_87", [87, 88, 89, 90, 100, 101, 103, 110, 120, 121]),
    ],
)
def test_an_arch_runs_on_just_these_chips(arch, chips):
    compile.check_arch(arch)
    assert [chip for chip in archs.MULTIPROCESSORS if archs.rank(arch, chip) is not None] == chips


def test_a_body_for_a_family_is_built_for_its_members():
    built = ["sm_100", "sm_100f", "sm_100a", "sm_101a", "sm_103a", "sm_120f"]
    assert [arch for arch in built if compile.covers(arch, "sm_100f")] == ["sm_100f", "sm_100a", "sm_103a"]
    assert not compile.covers("sm_100f", "sm_100a") and not compile.covers("sm_100f", "sm_103f")
    assert archs.own_archs(103) == ("sm_103a", "sm_103f", "sm_100f")
    assert (archs.own_archs(90), archs.own_archs(89)) == (("sm_90a",), ())


def test_arch_names_are_checked_and_own_instructions_stay_on_their_chip():
    for arch in ("sm90", "sm_99", "sm_80a", "sm_90f", "gfx942"):
        with pytest.raises(UsageError, match="unknown cuda arch"):
            compile.check_arch(arch)
    assert compile.covers("sm_90a", "sm_90") and compile.covers("sm_90a", "sm_90a")
    assert not compile.covers("sm_90", "sm_90a") and not compile.covers("sm_80", "sm_90")
