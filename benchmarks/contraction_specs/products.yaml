kernels:
  - name: matmul
    dtypes: [bf16]
    args:
      a: in T[m, k]
      b: in T[k, n]
      c: out T[m, n]
    compute: c[i, j] = sum(a[i, p] * b[p, j] for p);
    workloads:
      cpu: [{m: 256, n: 384, k: 128}]
      gpu:
        - {m: 4096, n: 4096, k: 4096}
        - {m: 1024, n: 1024, k: 1024}
        - {m: 16, n: 4096, k: 4096}
        - {m: 1, n: 14336, k: 4096}
        - {m: 1024, n: 12563, k: 768}

  - name: matmul_f32
    args:
      a: in f32[m, k]
      b: in f32[k, n]
      c: out f32[m, n]
    compute: c[i, j] = sum(a[i, p] * b[p, j] for p);
    workloads:
      cpu: [{m: 1024, n: 1024, k: 512}]
      gpu: [{m: 4096, n: 4096, k: 4096}]

  - name: matmul_fp8
    args:
      a: in f8e4m3[m, k]
      b: in f8e4m3[n, k]
      c: out bf16[m, n]
    compute: c[i, j] = sum(a[i, p] * b[j, p] for p);
    workloads: &large
      cpu: [{m: 256, n: 384, k: 128}]
      gpu: [{m: 4096, n: 4096, k: 4096}]

  - name: linear_gelu
    dtypes: [bf16]
    args:
      x: in T[m, k]
      w: in T[n, k]
      bias: in T[n]
      y: out T[m, n]
    compute: |
      z[i, j] = sum(x[i, p] * w[j, p] for p) + bias[j];
      y[i, j] = 0.5 * z[i, j] * (1 + erf(z[i, j] * 0.70710678));
    workloads: *large

  - name: gated
    dtypes: [bf16]
    args:
      x: in T[m, k]
      gate: in T[n, k]
      up: in T[n, k]
      y: out T[m, n]
    compute: y[i, j] = silu(sum(x[i, p] * gate[j, p] for p)) * sum(x[i, p] * up[j, p] for p);
    workloads: *large

  - name: four_bits
    dtypes: [bf16]
    args:
      x: in T[m, 128 * groups]
      w: in u8[n, 64 * groups]
      scales: in T[n, groups]
      y: out T[m, n]
    compute: y[i, j] = sum(x[i, p] * (((w[j, p / 2] >> 4 * (p % 2)) & 15) - 8) * scales[j, p / 128] for p);
    workloads:
      cpu: [{m: 1, n: 512, groups: 4}]
      gpu:
        - {m: 1, n: 28672, groups: 64}
        - {m: 16, n: 14336, groups: 32}
        - {m: 512, n: 4096, groups: 32}
