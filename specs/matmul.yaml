name: matmul
dtypes: [f32, f16, bf16]
args:
  a: in T[m, k]
  b: in T[k, n]
  c: out T[m, n]
  m: i32
  n: i32
  k: i32
source: matmul.okl
max_inner_dims: [16, 16]
params: {TM: [4], TN: [4], DEPTH: [16]}
constraints: [k % VEC == 0, n % VEC == 0]
implementations:
  - {targets: [cpu], max_inner_dims: [4, 4], params: {TN: [16], DEPTH: [32]}}
  - {targets: [cuda]}
  - targets: [cuda]
    dtypes: [f32]
    vector_sizes: [4]
    max_inner_dims: [[16, 8], [16, 16]]
    params: {TM: [8, 16], TN: [8], DEPTH: [8, 16]}
    constraints: [INNER_Y * TM == 128]
  - {targets: [cuda], dtypes: [f16, bf16], vector_sizes: [4], params: {TM: [8], TN: [8], DEPTH: [8]}}
  # Tensor cores. `--target cuda` on an H100 or H200 builds it, and so does `--target cuda:sm_90a` anywhere.
  - name: hopper
    targets: ["cuda:sm_90a"]
    dtypes: [f16, bf16]
    source: matmul_hopper.cu.j2
    vector_sizes: [8]
    max_inner_dims: [256]
    params: {TM: [128], TN: [128, 256], DEPTH: [64], STAGES: [4]}
    grid: ["ceil_div(m, TM) * ceil_div(n, TN)"]
    shared_bytes: STAGES * (TM + TN) * DEPTH * sizeof(T) + 1024
reference: references.py:matmul
flops: 2 * m * n * k
workloads:
  cpu: [{m: 128, n: 192, k: 64}]
  gpu: [{m: 4096, n: 4096, k: 4096}]
