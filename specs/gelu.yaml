name: gelu
dtypes: [f32, f16, bf16]
vector_sizes: [1, 4, 8]
max_inner_dims: [[128], [256]]
args:
  x: in T[n]
  y: out T[n]
elementwise: y = 0.5 * x * (1 + erf(x * 0.7071067811865476))
reference: references.py:gelu
workloads:
  cpu: [{n: 1048576}]
  gpu: [{n: 4096}, {n: 67108864}]
