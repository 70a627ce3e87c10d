name: softplus
dtypes: [f32, f16]
vector_sizes: [1, 4]
args:
  x: in T[n]
  y: out T[n]
elementwise: y = fmax(x, 0) + log1p(exp(-fabs(x)))
workloads: [{n: 1048576}]
