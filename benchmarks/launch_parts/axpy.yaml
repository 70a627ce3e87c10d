name: axpy
dtypes: [f32]
vector_sizes: [1, 4]
max_inner_dims: [[128], [256]]
args:
  alpha: f32
  x: in T[n]
  y: inout T[n]
elementwise: y = alpha * x + y
workloads: [{n: 4096, alpha: 2.5}, {n: 4194304, alpha: 2.5}]
