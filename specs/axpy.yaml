name: axpy
dtypes: [f32, f16, bf16]
args:
  alpha: f32
  x: in T[n]
  y: inout T[n]
elementwise: y = alpha * x + y
vector_sizes: [4]
implementations:
  - {targets: [cuda], vector_sizes: [4, 8], max_inner_dims: [[128], [512]]}
  - {targets: [cpu], vector_sizes: [8]}
reference: references.py:axpy
flops: 2 * n
workloads:
  cpu: [{n: 524288, alpha: 2.5}]
  gpu: [{n: 4096, alpha: 2.5}, {n: 67108864, alpha: 2.5}]
