# From f32, pass the output or name its dtype: kernels["cast"](x, U="bf16").
name: cast
args:
  x: in T[n]
  y: out U[n]
elementwise: y = x
vector_sizes: [4, 8]
implementations:
  - dtypes: {T: [f32], U: [f16, bf16]}
  - dtypes: {T: [f16, bf16], U: [f32]}
reference: references.py:cast
workloads:
  cpu: [{n: 524288}]
  gpu: [{n: 67108864}]
