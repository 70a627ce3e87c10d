"""8-bit floats and bools in native source, and CUDA's use of the hardware's conversions."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support import emulation, native, portable
from support.floats import QUANTISE, QUANTISE_ARGS, assert_same, converted, every_value, rounding_cases

from kbuild import backends
from kbuild.backends.compiling import Options
from kbuild.core.errors import CompileError

FP8 = ["f8e4m3", "f8e5m2"]
ARGS = "x: in f32[n]; y: out T[n]; back: out f32[n]; keep: in bool[n]; fill: T; negate: bool; n: i32"
BODY = """{
  if (i >= n) return;
  const unsigned char bits = keep[i] ? NARROW(negate ? -x[i] : x[i]) : fill;
  y[i] = bits;
  back[i] = WIDEN(bits);
}"""
PARAMETERS = "const float *x, T *y, float *back, const bool *keep, T fill, bool negate, int n"
ON_THREADS = f"__global__ void k({PARAMETERS}) {{ int i = blockIdx.x * INNER_X + threadIdx.x; {BODY} }}"
SOURCES = {
    "cpu": f"""#include <stdbool.h>
      static void one({PARAMETERS}, int i) {BODY}
      void k({PARAMETERS}) {{ for (int i = 0; i < n; ++i) one(x, y, back, keep, fill, negate, n, i); }}""",
    "cuda": ON_THREADS,
    "hip": ON_THREADS,
    "sycl": f"void k(sycl::nd_item<1> item, {PARAMETERS}) {{ int i = item.get_global_id(0); {BODY} }}",
    "opencl": f"""__kernel void k(__global const float *x, __global T *y, __global float *back,
      __global const uchar *keep, T fill, uchar negate, int n) {{ int i = get_global_id(0); {BODY} }}""",
    "metal": f"""kernel void k(device const float *x, device T *y, device float *back,
      device const bool *keep, constant T &fill, constant bool &negate, constant int &n,
      uint3 lane [[thread_position_in_threadgroup]], uint3 group [[threadgroup_position_in_grid]]) {{
      int i = group.x * INNER_X + lane.x; {BODY} }}""",
    "wgpu": """
      struct Scalars { fill: f32, negate: u32, n: u32 }
      @group(0) @binding(0) var<storage, read> x: array<f32>;
      @group(0) @binding(1) var<storage, read_write> y: array<u32>;
      @group(0) @binding(2) var<storage, read_write> back: array<f32>;
      @group(0) @binding(3) var<storage, read> keep: array<u32>;
      @group(0) @binding(4) var<uniform> scalars: Scalars;
      @compute @workgroup_size(INNER_X) fn k(@builtin(global_invocation_id) id: vec3u) {
        if (4u * id.x >= scalars.n) { return; }
        var word = 0u;
        for (var lane = 0u; lane < 4u; lane++) {
          let i = 4u * id.x + lane;
          let value = select(x[i], -x[i], scalars.negate != 0u);
          let bits = NARROW(select(scalars.fill, value, extractBits(keep[id.x], 8u * lane, 8u) != 0u));
          word |= bits << (8u * lane);
          back[i] = WIDEN(bits);
        }
        y[id.x] = word;
      }""",
}


@pytest.mark.parametrize("dtype", [FP8[0], pytest.param(FP8[1], marks=pytest.mark.slow_on("sycl"))])
@pytest.mark.parametrize("backend", portable.RUNNING)
def test_native_source_converts_with_kbuilds_functions(backend, dtype):
    text = SOURCES[backend].replace("NARROW", f"kb_f32_to_{dtype}").replace("WIDEN", f"kb_{dtype}_to_f32")
    if backend == "cuda":
        text = text.replace(": fill;", ": fill.__x;").replace("y[i] =", "y[i].__x =")
    inst = native.instance(ARGS, dtype)
    if backend in emulation.LANGUAGES:
        (built,) = emulation.compile_units(backend, [native.emit(backend, text, inst)])
    else:
        built = native.build(backend, text, inst)
    x = np.tile(rounding_cases(dtype), 2)
    keep, y = np.arange(x.size) % (x.size // 2 + 1) % 5 > 0, converted(np.zeros_like(x), dtype)
    result = built.run(x=x, y=y, back=x, keep=keep, fill=1.5, negate=1, n=x.size)
    wanted = converted(np.where(keep, -x, 1.5), dtype)
    assert_same(result["y"], wanted)
    assert_same(result["back"], converted(wanted, "f32"))


@pytest.mark.parametrize("dtype", FP8)
def test_native_cuda_gets_the_toolkits_own_type(dtype):
    inst = native.instance(native.SCALE_ARGS, dtype)
    assert native.build("cuda", native.SCALE["cuda"], inst).info.registers
    other = {"f8e4m3": "__nv_fp8_e5m2", "f8e5m2": "__nv_fp8_e4m3"}[dtype]
    with pytest.raises(CompileError, match="no suitable"):
        native.build("cuda", f"__global__ void k({other} *x, T *y, float factor, int n) {{}}", inst)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FP8)
def test_native_cuda_reads_every_value_through_the_toolkits_type(dtype):
    built = native.build("cuda", native.SCALE["cuda"], native.instance(native.SCALE_ARGS, dtype))
    x = every_value(dtype)
    x = x[np.isfinite(x)]
    assert_same(built.run(x=x, y=np.zeros_like(x), factor=1, n=x.size)["y"], x)


def quantiser(dtype, arch="sm_90"):
    return portable.emit("cuda", QUANTISE, portable.variant(QUANTISE_ARGS, dtype=dtype), arch=arch)


@pytest.mark.parametrize("dtype", FP8)
@pytest.mark.parametrize(("arch", "pairs"), [("sm_86", False), ("sm_89", True), ("sm_90", True)])
def test_cuda_converts_in_hardware_from_ada_on(dtype, arch, pairs):
    compiled = (
        backends.get("cuda")
        .compiler()
        .compile(native.toolchain("cuda"), [quantiser(dtype, arch)], Options(arch))
    )
    assert compiled.reports["ptx"].count(f"cvt.rn.satfinite.{dtype[2:]}x2.f32") == 4 * pairs


# PTX's two instructions, from a table of the format's values: the nearest finite one, and ties to even.
CVT_MODEL = """
#define __nv_half2float half_to_float
extern "C" float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
static const float values[] = {%s};
static unsigned saturate(float x) {
  if (x != x) return 0x7f;
  const double size = fmin(fabs(x), 1e6);
  unsigned best = 0;
  for (unsigned at = 1; at < 128 && isfinite(values[at]); ++at) {
    const double gain = fabs(size - values[best]) - fabs(size - values[at]);
    if (gain > 0 || (gain == 0 && at %% 2 == 0)) best = at;
  }
  return best | (signbit(x) ? 0x80 : 0);
}
static unsigned to_half(unsigned char bits) {
  return __builtin_bit_cast(unsigned short, (_Float16)values[bits]);
}
"""


@pytest.mark.parametrize("dtype", FP8)
def test_cudas_software_conversion_serves_older_archs(dtype):
    (built,), x = emulation.compile_units("hip", [quantiser(dtype, "sm_80")]), rounding_cases(dtype)
    result = built.run(n=x.size, x=x, y=converted(np.zeros_like(x), dtype), back=x)
    assert_same(result["y"], converted(x, dtype))
    assert_same(result["back"], converted(result["y"], "f32"))


@pytest.mark.parametrize("dtype", FP8)
def test_the_code_around_cudas_saturating_conversion_overflows_as_ml_dtypes_does(dtype):
    unit = quantiser(dtype)
    text, narrowings = re.subn(
        r'asm\("cvt.rn.satfinite.*%0, %1, %2;" : "=h"\((\w+)\) : "f"\((\w+)\), "f"\((\w+)\)\)',
        r"\1 = saturate(\2) << 8 | saturate(\3)",
        unit.text,
    )
    text, widenings = re.subn(
        r'asm\("cvt.rn.f16x2.e.*"=r"\((\w+)\) : "h"\((.*)\)\)', r"\1 = to_half(\2)", text
    )
    assert (narrowings, widenings) == (1, 1)
    table = ", ".join(map(repr, converted(every_value(dtype), "f64").tolist()))
    model = CVT_MODEL % table.replace("inf", "INFINITY").replace("nan", "NAN")
    (built,) = emulation.compile_units("hip", [replace(unit, text=model + text)])
    x = rounding_cases(dtype)
    for cases in (x, np.roll(x, 1)):  # each value as the low and as the high one of a pair
        result = built.run(n=x.size, x=cases, y=converted(np.zeros_like(x), dtype), back=x)
        assert_same(result["y"], converted(cases, dtype))
        assert_same(result["back"], converted(result["y"], "f32"))
