"""CUDA on a real GPU: our figures against the driver's, contexts, streams and graphs."""

from ctypes import byref, c_int, c_size_t, c_void_p
from dataclasses import replace

import numpy as np
import pytest
from support.native import SCALE, SCALE_ARGS, build, device, instance, local_arch, to_device, to_host

from kbuild.backends.shared.devices import driver_api
from kbuild.core.errors import ArgumentError
from kbuild.core.instance import NativeStep

pytestmark = pytest.mark.gpu

FUNCTION_LOCAL_BYTES = 3
MAX_THREADS_PER_MULTIPROCESSOR = 39
STREAM_NON_BLOCKING = 1
HUNGRY = """
__device__ __noinline__ int fib(int n) { return n < 2 ? n : fib(n - 1) * fib(n - 2) + 1; }
__global__ void k(T *x, int n) {
  __shared__ T tile[STATIC];
  extern __shared__ T rest[];
  T live[LIVE];
  volatile T stack[STACK];
#pragma unroll
  for (int i = 0; i < LIVE; ++i) live[i] = x[i * n + threadIdx.x];
  stack[n] = tile[threadIdx.x] = rest[threadIdx.x] = x[n];
  __syncthreads();
  for (int turn = 0; turn < n; ++turn) {
#pragma unroll
    for (int i = 0; i < LIVE; ++i) live[i] = live[i] * live[(i + 1) % LIVE] + tile[turn] + stack[turn];
  }
#pragma unroll
  for (int i = 0; i < LIVE; ++i) x[i * n + threadIdx.x] = live[i] + (RECURSE ? fib(n) : 0);
}"""


@pytest.mark.parametrize(
    ("threads", "live", "static", "dynamic", "stack", "recurse"),
    [
        (32, 2, 1, 0, 1, 0),
        (100, 40, 33, 0, 1, 0),
        (256, 2, 9000, 0, 50, 0),
        (256, 100, 1, 16, 1, 0),
        (128, 2, 1000, 60000, 1, 0),
        (1024, 100, 1, 0, 1, 0),
        (768, 30, 1, 0, 4, 1),
    ],
)
def test_our_figures_are_the_drivers(threads, live, static, dynamic, stack, recurse):
    dev = device("cuda")
    constants = {"LIVE": live, "STATIC": static, "STACK": stack, "RECURSE": recurse}
    inst = instance("x: inout T[n]; n: i32", group=(threads,), constants=constants)
    built = build("cuda", HUNGRY, inst, [NativeStep("k", ("1",), str(dynamic))])
    info, module = built.info, dev.load(built.variant, built.compiled.binary)
    function = dev.function(module, "k_f32").handle
    with dev.current():
        query = "OccupancyMaxActiveBlocksPerMultiprocessor"
        groups = dev.api.get(c_int, query, function, threads, c_size_t(dynamic))
        warps = dev.api.get(c_int, "DeviceGetAttribute", MAX_THREADS_PER_MULTIPROCESSOR, 0) // 32
        assert info.registers == dev.attribute(function, driver_api.FUNCTION_REGISTERS)
        assert (
            info.shared_memory.total_bytes
            == dev.attribute(function, driver_api.FUNCTION_SHARED_BYTES) + dynamic
        )
        assert info.functions[0].local_memory_bytes == dev.attribute(function, FUNCTION_LOCAL_BYTES)
    assert info.occupancy == groups * -(-threads // 32) / warps
    completed = dev.complete_info(module, "k_f32", info, dynamic)
    assert completed.min_group_size == info.min_group_size
    assert completed.min_grid_size % dev.info.hardware.parallelism == 0


def test_dynamic_shared_memory_goes_beyond_48_kib_and_up_to_the_limit():
    text = """__global__ void k(T *x, int n) {
      extern __shared__ T copy[];
      for (int i = threadIdx.x; i < n; i += INNER_X) copy[i] = x[i];
      __syncthreads();
      for (int i = threadIdx.x; i < n; i += INNER_X) x[i] = copy[n - 1 - i];
    }"""
    built = build("cuda", text, instance("x: inout T[n]; n: i32"), [NativeStep("k", ("1",), "n * sizeof(T)")])
    x = np.arange(device("cuda").limits.shared_bytes // 4, dtype=np.float32)
    assert np.array_equal(built.run(x=x, n=x.size)["x"], x[::-1])
    with pytest.raises(ArgumentError, match="bytes of shared memory"):
        built.run(x=x, n=x.size + 1)


def test_each_scalar_type_arrives_intact():
    args = "a: i8; out: out f64[8]; b: f64; c: bf16; d: f16; e: i64; f: u8; g: f32; h: u32"
    text = """__global__ void k(signed char a, double *out, double b, __nv_bfloat16 c, half d, long e,
                                unsigned char f, float g, unsigned h) {
      double all[] = {(double)a, b, (float)c, (float)d, (double)e, (double)f, g, (double)h};
      for (int i = 0; i < 8; ++i) out[i] = all[i];
    }"""
    built = build("cuda", text, instance(args), [NativeStep("k")])
    values = {"a": -3, "b": 0.1, "c": 3.0, "d": 1.5, "e": -(2**40), "f": 255, "g": 0.25, "h": 2**32 - 1}
    assert built.run(out=np.zeros(8), **values)["out"].tolist() == list(values.values())


def test_ptx_runs_even_when_a_newer_compiler_labelled_it():
    built = build(
        "cuda", SCALE["cuda"], instance(SCALE_ARGS), arch=local_arch("cuda").replace("sm", "compute")
    )
    version = next(line for line in built.compiled.binary.split(b"\n") if line.startswith(b".version"))
    newer = built.compiled.binary.replace(version, b".version 99.0")
    built.compiled = replace(built.compiled, binary=newer)
    x = np.arange(9, dtype=np.float32)
    assert np.array_equal(built.run(x=x, y=x, factor=2, n=9)["y"], 2 * x)


def test_another_current_context_is_left_as_it_was():
    dev = device("cuda")
    built = build("cuda", SCALE["cuda"], instance(SCALE_ARGS))
    other = c_void_p(dev.api.get(c_void_p, "CtxCreate_v2", 0, 0))
    try:
        x = np.arange(9, dtype=np.float32)
        assert np.array_equal(built.run(x=x, y=x, factor=2, n=9)["y"], 2 * x)
        assert dev.api.get(c_void_p, "CtxGetCurrent") == other.value
    finally:
        dev.api("CtxDestroy_v2", other)


def test_a_first_call_with_scratch_can_be_captured_in_a_graph():
    dev = device("cuda")
    built = build("cuda", SCALE["cuda"], instance(SCALE_ARGS))
    y, graph = to_device(dev, np.zeros(100, np.float32)), c_void_p()
    with dev.current():
        stream = c_void_p(dev.api.get(c_void_p, "StreamCreate", STREAM_NON_BLOCKING))
        dev.api("StreamBeginCapture_v2", stream, 0)
        try:
            scratch = type(dev)(0).allocate(400, stream.value)
            dev.fill(scratch, np.float32(1.5).tobytes(), stream.value)
            built.launches({"x": scratch, "y": y}, factor=2, n=100)[0](stream.value)
            dev.free(scratch, stream.value)
        finally:
            dev.api("StreamEndCapture", stream, byref(graph))
        assert not to_host(dev, y, np.float32).any()
        runnable = c_void_p(dev.api.get(c_void_p, "GraphInstantiateWithFlags", graph, c_size_t(0)))
        dev.api("GraphLaunch", runnable, stream)
        dev.synchronize()
    assert (to_host(dev, y, np.float32) == 3).all()
