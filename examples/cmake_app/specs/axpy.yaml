name: axpy
dtypes: [f32]
vector_sizes: [1, 4]
args:
  alpha: f32
  x: in T[n]
  y: inout T[n]
elementwise: y = alpha * x + y
workloads: [{n: 1048576, alpha: 2.5}]
