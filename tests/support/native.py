"""Builds and runs native source with one backend's modules alone."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from kbuild import backends
from kbuild.backends.compiling import Compiled, Options
from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import Unavailable
from kbuild.core.info import Info
from kbuild.core.instance import Instance, NativeStep
from kbuild.core.manifest import EntryPoint, Variant
from kbuild.core.signature import Argument
from kbuild.core.sources import Sources
from kbuild.runtime.schedules import resolve

RUNNING = ["cpu", "wgpu", "opencl", "sycl", pytest.param("cuda", marks=pytest.mark.gpu)]


@cache
def toolchain(backend):
    try:
        return backends.get(backend).compiler().find()
    except Unavailable as error:
        pytest.skip(str(error))


@cache
def device(backend):
    try:
        return backends.get(backend).driver().open_device()
    except Unavailable as error:
        pytest.skip(str(error))


def instance(args, dtype="f32", group=None, name=None, constants=None, **fields):
    """`args` is written as in a spec, with `;` between them."""
    types = {"T": dtype, "ACC": DTYPES[dtype].accumulator.name}
    arguments = []
    for text in args.split(";"):
        arg, role, kind, shape = re.fullmatch(r" *(\w+): (?:(\w+) )?(\w+)(?:\[(.*)\])?", text).groups()
        axes = tuple(shape.split(", ")) if shape else ()
        arguments.append(Argument(arg, role or "scalar", types.get(kind, kind), axes))
    inner = dict(zip(("INNER_X", "INNER_Y", "INNER_Z"), (*(group or (256,)), 1, 1), strict=False))
    return Instance(
        name or f"k_{dtype}",
        f"k.yaml::k<T={dtype}>",
        tuple(arguments),
        sizes=tuple({axis for arg in arguments for axis in arg.shape if axis.isidentifier()}),
        types=types,
        constants={"VEC": 1, **inner, **(constants or {})},
        max_inner_dims=group,
        **fields,
    )


def emit(backend, text, inst, steps=None, path=None, sources=None):
    path = path or f"k{backends.get(backend).source_suffix}"
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    steps = steps or [NativeStep("k", ("ceil_div(n, INNER_X)",))]
    return backends.get(backend).native().emit(NativeSource(path, text, inst, sources or Sources()), steps)


@dataclass
class Built:
    backend: str
    unit: Emitted
    compiled: Compiled
    infos: dict[str, Info]
    variant: Variant

    @property
    def info(self):
        return next(iter(self.infos.values()))

    def run(self, **values):
        """Runs the plan on copies of the NumPy arrays among the values, and returns them by name."""
        dev = device(self.backend)
        arrays = {name: value.copy() for name, value in values.items() if isinstance(value, np.ndarray)}
        buffers = {name: to_device(dev, array) for name, array in arrays.items()}
        for launch in self.launches(buffers, **{n: v for n, v in values.items() if n not in arrays}):
            launch()
        for name, buffer in buffers.items():
            dev.download(buffer, memoryview(arrays[name].reshape(-1).view(np.uint8)))
            dev.free(buffer)
        return arrays

    def launches(self, buffers, **scalars):
        dev = device(self.backend)
        module = dev.load(self.variant, self.compiled.binary)
        launches = []
        for dispatch in resolve(self.unit.plan, scalars).dispatches:
            named = dispatch.scalars | {name: dev.argument(buffer) for name, buffer in buffers.items()}
            values = [named[param.name] for param in self.unit.plan.params]
            launcher = dev.launcher(module, self.variant, dispatch)
            launches.append(lambda stream=0, launcher=launcher, values=values: launcher(values, stream))
        return launches


def build(backend, text, inst, steps=None, arch=None, path=None, flags=()):
    compiler, inspector = backends.get(backend).compiler(), backends.get(backend).inspector()
    arch = arch or local_arch(backend)
    unit = emit(backend, text, inst, steps, path)
    inspector.check_limits(unit, [entry.info for entry in unit.entries], arch)
    compiled = compiler.compile(toolchain(backend), [unit], Options(arch, flags, inst.include_dirs))
    infos = inspector.inspect(compiled, [unit], arch)
    inspector.check_limits(unit, list(infos.values()), arch)
    variant = Variant(
        inst.name,
        inst.debug_name,
        f"{backend}:{arch}".rstrip(":"),
        {},
        {},
        {},
        "built",
        features=unit.features,
        plan=unit.plan,
        entry_points=tuple(EntryPoint(name, info) for name, info in infos.items()),
    )
    return Built(backend, unit, compiled, infos, variant)


@cache
def local_arch(backend):
    try:
        return backends.get(backend).driver().devices()[0].arch
    except Unavailable:
        return backends.get(backend).compiler().DEFAULT_ARCH


def to_device(dev, array):
    buffer = dev.allocate(array.nbytes)
    dev.upload(buffer, memoryview(array.reshape(-1).view(np.uint8)).toreadonly())
    return buffer


def to_host(dev, buffer, dtype=np.uint8):
    array = np.empty(buffer.nbytes, np.uint8)
    dev.download(buffer, memoryview(array))
    return array.view(dtype)


SCALE_ARGS = "x: in T[n]; y: out T[n]; factor: f32; n: i32"
SCALE = {
    "cpu": """
void k(const T *x, T *y, float factor, int n) {
#pragma omp parallel for
  for (int i = 0; i < n; ++i) y[i] = (T)((ACC)x[i] * factor);
}""",
    "cuda": """
extern "C" __global__ void k(const T *x, T *y, float factor, int n) {
  int i = blockIdx.x * INNER_X + threadIdx.x;
  if (i < n) y[i] = (T)((ACC)x[i] * factor);
}""",
    "hip": """
#include <hip/hip_runtime.h>
__global__ void k(const T *x, T *y, float factor, int n) {
  int i = blockIdx.x * INNER_X + threadIdx.x;
  if (i < n) y[i] = (T)((ACC)x[i] * factor);
}""",
    "opencl": """
__kernel void k(__global const T *x, __global T *y, float factor, int n) {
  int k = get_global_id(0);
  if (k < n) y[k] = (T)((ACC)x[k] * factor);
}""",
    "sycl": """
#include <sycl/sycl.hpp>
void k(sycl::nd_item<1> item, const T *x, T *y, float factor, int n) {
  int i = item.get_global_id(0);
  if (i < n) y[i] = (T)((ACC)x[i] * factor);
}""",
    "metal": """
#include <metal_stdlib>
using namespace metal;
kernel void k(device const T *x [[buffer(0)]], device T *y [[buffer(1)]],
              constant float &factor [[buffer(2)]], constant int &n [[buffer(3)]],
              uint3 lane [[thread_position_in_threadgroup]], uint3 group [[threadgroup_position_in_grid]]) {
  int i = group.x * INNER_X + lane.x;
  if (i < n) y[i] = (T)((ACC)x[i] * factor);
}""",
    "wgpu": """
struct Scalars { factor: f32, n: u32 }
@group(0) @binding(0) var<storage, read> x: array<T>;
@group(0) @binding(1) var<storage, read_write> y: array<T>;
@group(0) @binding(2) var<uniform> scalars: Scalars;
@compute @workgroup_size(INNER_X)
fn k(@builtin(global_invocation_id) id: vec3u) {
  if (id.x < scalars.n) { y[id.x] = T(ACC(x[id.x]) * ACC(scalars.factor)); }
}""",
}
