# benchmarks/contraction_specs has more: epilogues, 4-bit weights and attention.
name: matmul
dtypes: [f32, f16, bf16]
args:
  a: in T[m, k]
  b: in T[k, n]
  c: out T[m, n]
compute: c[i, j] = sum(a[i, p] * b[p, j] for p);
workloads:
  # A software adapter takes these too, and would spend minutes on larger ones.
  cpu: [{m: 192, n: 256, k: 128}, {m: 1, n: 512, k: 512}]
  gpu:
    - {m: 4096, n: 4096, k: 2048}
    - {m: 1024, n: 1024, k: 1024}
    - {m: 16, n: 4096, k: 4096}
    - {m: 1, n: 4096, k: 8192}
