name: sum
dtypes: [f32, f16, bf16]
args:
  x: in T[n]
  total: out ACC[]
reduce:
  total: sum(x)
vector_sizes: [4]
implementations:
  - targets: [cuda]
    vector_sizes: [4, 8]
    max_inner_dims: [[256], [512]]
    params: {SPLIT: [512, 1024]}
    constraints: [VEC * sizeof(T) == 16]
    evict_inputs: first
  - {targets: [cpu], vector_sizes: [16], max_inner_dims: [1]}
reference: references.py:total
flops: n
workloads:
  cpu: [{n: 524288}]
  gpu: [{n: 67108864}]
