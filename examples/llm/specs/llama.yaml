# Every kernel of a Llama. `m` is how many tokens a step takes: a piece of the prompt, or the last one chosen.
# `start` counts the tokens before them. It is an array, so that a recorded step can be replayed.
x-everywhere: &everywhere
  views: false
  dtypes: [f32]
  implementations: [{targets: [cuda], dtypes: [f32, bf16]}]

kernels:
  - name: embed
    <<: *everywhere
    args:
      table: in T[vocab, width]
      tokens: in i32[capacity]
      start: in i32[1]
      x: out T[m, width]
    compute: x[t, c] = table[tokens[start[0] + t], c];
    workloads: [{m: 1, width: 896, vocab: 1024, capacity: 1024}]

  - name: norm
    <<: *everywhere
    args:
      x: in T[m, width]
      gain: in T[width]
      y: out T[m, width]
      eps: f32
    compute: y[t, c] = x[t, c] * rsqrt(sum(x[t, p] * x[t, p] for p) / width + eps) * gain[c];
    workloads: [{m: 1, width: 896}, {m: 512, width: 896}]

  - name: linear
    <<: *everywhere
    args:
      x: in T[m, k]
      w: in T[n, k]
      bias: in optional T[n]
      residual: in optional T[m, n]
      y: out T[m, n]
    compute: y[t, j] = sum(x[t, p] * w[j, p] for p) + bias[j] + residual[t, j];
    workloads:
      cpu: &small [{m: 1, n: 1536, k: 576}, {m: 64, n: 576, k: 576}]
      gpu:
        - {m: 1, n: 1024, k: 896}
        - {m: 1, n: 896, k: 4864}
        - {m: 16, n: 896, k: 2048}
        - {m: 512, n: 1024, k: 896}
        - {m: 512, n: 896, k: 4864}

  # Rotates the heads of the queries and the keys, and adds the keys and the values to the cache.
  - name: rotate
    <<: *everywhere
    args:
      z: in T[m, heads + 2 * shared, 2 * half]
      turns: in f32[capacity, 2, half]
      start: in i32[1]
      cache: inout T[capacity, 2 * shared, 2 * half]
      q: out T[m, heads + 2 * shared, 2 * half]
    compute: |
      other[t, a, d] = d < half ? -z[t, a, d + half] : z[t, a, d - half] for d < 2 * half;
      q[t, a, d] = a >= heads + shared ? z[t, a, d]
        : z[t, a, d] * turns[start[0] + t, 0, d % half] + other[t, a, d] * turns[start[0] + t, 1, d % half];
      cache[start[0] + t, a - heads, d] = q[t, a, d];
    workloads:
      - {m: 1, heads: 14, shared: 2, half: 32, capacity: 1024}
      - {m: 512, heads: 14, shared: 2, half: 32, capacity: 1024}

  - name: attend
    <<: *everywhere
    args:
      q: in T[m, heads + 2 * shared, dim]
      cache: in T[capacity, 2 * shared, dim]
      start: in i32[1]
      o: out T[m, heads, dim]
    compute: |
      s[a, t, j] = sum(q[t, a, d] * cache[j, a / (heads / shared), d] for d) * rsqrt((float)dim) for a < heads;
      top[a, t] = max(s[a, t, j] for j <= start[0] + t);
      total[a, t] = sum(exp(s[a, t, j] - top[a, t]) for j <= start[0] + t);
      o[t, a, d] = sum(exp(s[a, t, j] - top[a, t]) * cache[j, shared + a / (heads / shared), d]
        for j <= start[0] + t) / total[a, t];
    workloads:
      cpu:
        - {m: 1, heads: 9, shared: 3, dim: 64, capacity: 256}
        - {m: 64, heads: 9, shared: 3, dim: 64, capacity: 256}
      gpu:
        - {m: 1, heads: 14, shared: 2, dim: 64, capacity: 1024}
        - {m: 512, heads: 14, shared: 2, dim: 64, capacity: 1024}

  - name: gated
    <<: *everywhere
    args:
      x: in T[m, k]
      gate: in T[n, k]
      up: in T[n, k]
      y: out T[m, n]
    compute: y[t, j] = silu(sum(x[t, p] * gate[j, p] for p)) * sum(x[t, p] * up[j, p] for p);
    workloads:
      cpu: *small
      gpu: [{m: 1, n: 4864, k: 896}, {m: 16, n: 4864, k: 896}, {m: 512, n: 4864, k: 896}]

  # Only the last token's logits are wanted.
  - name: head
    <<: *everywhere
    args:
      x: in T[m, k]
      w: in T[vocab, k]
      logits: out f32[vocab]
    compute: logits[j] = sum(x[m - 1, p] * w[j, p] for p);
    workloads:
      cpu: [{m: 1, vocab: 4096, k: 576}]
      gpu: [{m: 1, vocab: 65536, k: 896}]

  - name: choose
    views: false
    args:
      logits: in f32[vocab]
      tokens: inout i32[capacity]
      start: inout i32[1]
      chosen: out i32[1]
      m: i32
    compute: |
      chosen[0] = argmax(logits[j] for j);
      tokens[start[0] + m] = chosen[0];
      start[0] += m;
    workloads: [{vocab: 65536, capacity: 1024, m: 1}]
