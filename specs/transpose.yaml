name: transpose
dtypes: [f32, f16, bf16]
args:
  a: in T[rows, cols]
  b: out T[cols, rows]
source: transpose.okl
vector_sizes: [1, 4]
max_inner_dims: [[8, 8], [16, 16]]
constraints: [rows % VEC == 0, cols % VEC == 0, VEC > 1 or INNER_X >= 16]
implementations:
  - {targets: [cuda], vector_sizes: [1], max_inner_dims: [64, 4]}
  - {targets: [cuda], vector_sizes: [4, 8], max_inner_dims: [[8, 8], [16, 8], [16, 16]], constraints: [VEC * sizeof(T) <= 16]}
  - {targets: [cpu], vector_sizes: [1], max_inner_dims: [32, 32]}
  - {targets: [cpu], vector_sizes: [4], max_inner_dims: [16, 16]}
evict_inputs: last
reference: references.py:transpose
workloads:
  cpu: [{rows: 1024, cols: 512}]
  gpu: [{rows: 16384, cols: 4096}]
