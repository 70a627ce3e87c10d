x-heads: &heads
  dtypes: [bf16]
  args:
    q: in T[batch, heads, n, dim]
    k: in T[batch, heads, n, dim]
    v: in T[batch, heads, n, dim]
    o: out T[batch, heads, n, dim]
    scale: f32
  workloads:
    cpu: [{batch: 1, heads: 2, n: 256, dim: 64, scale: 0.125}]
    gpu:
      - {batch: 1, heads: 16, n: 4096, dim: 128, scale: 0.088}
      - {batch: 1, heads: 16, n: 4096, dim: 64, scale: 0.125}

kernels:
  - name: attention
    <<: *heads
    compute: |
      s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d) * scale;
      top[b, h, i] = max(s[b, h, i, j] for j);
      total[b, h, i] = sum(exp(s[b, h, i, j] - top[b, h, i]) for j);
      o[b, h, i, d] = sum(exp(s[b, h, i, j] - top[b, h, i]) * v[b, h, j, d] for j) / total[b, h, i];

  - name: causal
    <<: *heads
    compute: &causal |
      s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d) * scale;
      top[b, h, i] = max(s[b, h, i, j] for j <= i);
      total[b, h, i] = sum(exp(s[b, h, i, j] - top[b, h, i]) for j <= i);
      o[b, h, i, d] = sum(exp(s[b, h, i, j] - top[b, h, i]) * v[b, h, j, d] for j <= i) / total[b, h, i];

  - name: trained
    <<: *heads
    compute: *causal
    gradients: [q, k, v]
    views: false
    workloads:
      cpu: [{batch: 1, heads: 2, n: 128, dim: 64, scale: 0.125}]
      gpu: [{batch: 1, heads: 4, n: 1024, dim: 128, scale: 0.088}]

  - name: decode
    dtypes: [bf16]
    args:
      q: in T[batch, heads, 128]
      k: in T[pages, 16, shared, 128]
      v: in T[pages, 16, shared, 128]
      table: in i32[batch, most]
      lengths: in i32[batch]
      o: out T[batch, heads, 128]
      scale: f32
    compute: |
      s[b, h, j] = sum(q[b, h, d] * k[table[b, j / 16], j % 16, h / (heads / shared), d] for d) * scale
        for j < 16 * most;
      top[b, h] = max(s[b, h, j] for j < lengths[b]);
      total[b, h] = sum(exp(s[b, h, j] - top[b, h]) for j < lengths[b]);
      o[b, h, d] = sum(exp(s[b, h, j] - top[b, h]) * v[table[b, j / 16], j % 16, h / (heads / shared), d]
        for j < lengths[b]) / total[b, h];
    workloads:
      cpu: [{batch: 2, heads: 4, shared: 2, pages: 32, most: 16, scale: 0.088}]
      gpu: [{batch: 16, heads: 32, shared: 8, pages: 4096, most: 256, scale: 0.088}]
