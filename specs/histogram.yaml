# Bin i counts the values with i <= (x - low) * scale < i + 1. Other values are ignored.
name: histogram
dtypes: [f32, f16, bf16]
args:
  x: in T[n]
  low: f32
  scale: f32
  counts: out u32[bins] = 0
source: histogram.okl
vector_sizes: [1, 4]
max_inner_dims: [256]
implementations:
  - {targets: [cuda], vector_sizes: [1, 4, 8], max_inner_dims: [512]}
  - {targets: [cpu], vector_sizes: [1], max_inner_dims: [1024]}
reference: references.py:histogram
checks: [{n: 100003, bins: 5000, scale: 1000}]
workloads:
  cpu: [{n: 524288, bins: 256, low: -2, scale: 50}]
  gpu: [{n: 67108864, bins: 256, low: -2, scale: 50}]
