# benchmarks/contraction_specs has more: epilogues, 4-bit weights and attention.
name: matmul
dtypes: [f32, f16, bf16]
args:
  a: in T[m, k]
  b: in T[k, n]
  c: out T[m, n]
compute: c[i, j] = sum(a[i, p] * b[p, j] for p);
