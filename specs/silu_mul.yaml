name: silu_mul
dtypes: [f32, f16, bf16]
args:
  gate: in T[n]
  up: in T[n]
  y: out T[n]
elementwise: y = gate / (1 + exp(-gate)) * up
vector_sizes: [4]
implementations:
  - {targets: [cuda], vector_sizes: [4, 8], max_inner_dims: [[128], [512]]}
  - {targets: [cpu], vector_sizes: [8]}
evict_inputs: last
reference: references.py:silu_mul
workloads:
  cpu: [{n: 524288}]
  gpu: [{n: 67108864}]
