name: axpy
dtypes: [f32, f16, bf16]
args:
  alpha: f32
  x: in T[n]
  y: inout T[n]
implementations:
  - exclude: [cpu]
    elementwise: &axpy y = alpha * x + y
    vector_sizes: [1, 4, 8]
    max_inner_dims: [[128], [512]]
  - targets: [cpu]
    elementwise: *axpy
    vector_sizes: [1, 8]
reference: references.py:axpy
flops: 2 * n
workloads:
  cpu: [{n: 1048576, alpha: 2.5}]
  gpu: [{n: 4096, alpha: 2.5}, {n: 67108864, alpha: 2.5}]
