# One explicit step of the heat equation, with insulated edges.
name: stencil
dtypes: [f32, f16, bf16]
args:
  x: in T[rows, cols]
  rate: f32
  y: out T[rows, cols]
source: stencil.okl
vector_sizes: [1, 4]
max_inner_dims: [128]
params: {ROWS: [4]}
constraints: [cols % VEC == 0]
implementations:
  - {targets: [cuda], vector_sizes: [1, 4, 8]}
  - {targets: [cpu], vector_sizes: [1, 8], params: {ROWS: [2]}}
reference: references.py:stencil
flops: 7 * rows * cols
workloads:
  cpu: [{rows: 512, cols: 1024, rate: 0.2}]
  gpu: [{rows: 16384, cols: 4096, rate: 0.2}]
