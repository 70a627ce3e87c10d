"""Reads specs in this process, as `kbuild check` does."""

import pytest

from kbuild.core.errors import SpecError
from kbuild.graph.check import check_bodies, read_specs
from kbuild.graph.python_files import PythonFiles
from kbuild.spec import variants

AXPY = """\
# 1. One line, for every backend. kbuild writes the loop, the vector loads and the tail.
name: axpy
dtypes: [f32, f16, bf16]
vector_sizes: [1, 2, 4, 8]
max_inner_dims: [[128], [256], [512]]
args:
  alpha: f32
  x: in T[n]
  y: inout T[n]
elementwise: y = alpha * x + y
reference: references.py:axpy
workloads:
  cpu: [{n: 4096, alpha: 2.5}, {n: 4194304, alpha: 2.5}]
  gpu: [{n: 4096, alpha: 2.5}, {n: 67108864, alpha: 2.5}]
"""

TRANSPOSE = """\
# 2. Portable source in OKL (C with @outer and @inner loops), for every backend.
name: transpose
dtypes: [f32, i32]
params: {TILE: [16, 32]}
args:
  a: in T[rows, cols]
  b: out T[cols, rows]
source: transpose.okl        # @kernel void transpose(const int rows, const int cols, const T *a, T *b)
workloads: [{rows: 1024, cols: 768}]
"""

SCALE = """\
# 3. A backend's own source, as the user already has it. It may stand alone or override the portable source.
name: scale
dtypes: [f32]
max_inner_dims: [256]
args:
  x: inout T[n]
  factor: f32
  n: i32
source:
  portable: scale.okl
  cuda: scale.cu             # extern "C" __global__ void scale(T *x, float factor, int n)
  wgpu: scale.wgsl.j2        # a name ending in .j2 is rendered by Jinja first
grid: ["ceil_div(n, INNER_X)"]
workloads: [{n: 100000, factor: 3}]
"""

EVERY_KEY = """\
name: scan
description: Every key at once.
views: false
dtypes: {T: [f16], U: [f32, i32]}
vector_sizes: [1, 4]
max_inner_dims: [16, 32]
params: {TILE: [8, 16]}
specialize: {ORDER: [3, 5]}
defines: {WIDTH: 24, "TWICE(a)": (2 * (a))}
constraints: [TILE >= 2 * VEC, n % VEC == 0]
args:
  x: in T[n, ORDER]
  offsets: in i32[rows + 1, WIDTH]
  total: out U[] = 0
  partial: scratch ACC[ceil_div(n, TILE)]
  gain: U
source: scale.okl
entry: scan_kernel
implementations:
  - name: hopper
    targets: [cuda:sm_90a]
    source: scale.cu
    dtypes: {U: [f32]}
    params: {TILE: [64]}
    constraints: n >= TILE
    shared_bytes: TILE * sizeof(T)
    steps:
      - {entry: "ns::scan<T, TILE>", grid: ["ceil_div(n, TILE)", rows]}
      - {entry: finish, grid: 1, shared_bytes: 0}
    flags: {cuda: [-DB]}
    budget: {registers: 64}
  - exclude: [cuda]
    source: scale.okl
    max_variants: 4
max_variants: 100
fast_math: true
evict_inputs: last
include: common.h
include_dirs: [.]
flags: {cuda: -DA}
reference: references.py:axpy
inputs: references.py:axpy
workloads: [{n: 64, rows: 3, gain: 2}]
checks: [{n: 4, rows: 0}]
domain: {gain: [0, 4]}
tolerance: {rtol: 1e-3, atol: 1e-6}
flops: 2 * n * ORDER
bytes: n * sizeof(T)
"""

SOFTMAX = """\
name: softmax
dtypes: f32
args:
  x: in T[rows, cols]
  y: out T[rows, cols]
reduce:
  top: max(x)
  total: sum(exp(x - top))
elementwise: |
  y = exp(x - top);
  y /= total;
tolerance: 1e-4
"""

ROW_SUMS = """\
name: row_sums
dtypes: [f32]
args:
  x: in T[rows, cols]
  y: out T[rows]
compute: |
  y[r] = sum(x[r, c] for c if x[r, c] > 0);
"""

EXAMPLES = (AXPY, TRANSPOSE, SCALE, EVERY_KEY, SOFTMAX, ROW_SUMS)


def write_neighbours(project):
    """The files that the examples name. Checking opens only the Python."""
    for name in ("transpose.okl", "scale.okl", "scale.cu", "scale.wgsl.j2", "common.h"):
        project.write(name, "")
    project.write("references.py", "def axpy(alpha, x, y):\n    return alpha * x + y\n")


def read(project, text=None, name="k.yaml", patterns=()):
    """The kernels of the project's specs/, once `text` is among them."""
    write_neighbours(project)
    if text is not None:
        project.write(name, text)
    found = read_specs([project.specs], patterns, PythonFiles())
    found.raise_errors(*check_bodies(found.kernels))
    return found.kernels


def mistakes(project, text=None, name="k.yaml"):
    with pytest.raises(SpecError) as caught:
        read(project, text, name)
    return caught.value.diagnostics


def choices(kernel):
    return variants.expand(kernel, range(len(kernel.implementations)))


def names(kernel):
    return [choice.name for choice in choices(kernel)]


def changed(text, old, new):
    assert old in text
    return text.replace(old, new, 1)
