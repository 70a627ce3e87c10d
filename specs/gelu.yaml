name: gelu
dtypes: [f32, f16, bf16]
args:
  x: in T[n]
  y: out T[n]
elementwise: y = 0.5 * x * (1 + erf(x * 0.7071067811865476))
vector_sizes: [4]
implementations:
  - {targets: [cuda], vector_sizes: [4, 8], max_inner_dims: [[128], [512]]}
  - {targets: [cuda], vector_sizes: [8], max_inner_dims: [128], params: {KEEP: [2]}}
  - {targets: [cpu], vector_sizes: [8]}
reference: references.py:gelu
workloads:
  cpu: [{n: 524288}]
  gpu: [{n: 4096}, {n: 67108864}]
