# Kernels that reduce or scan each row.
kernels:
  - name: softmax
    dtypes: [f32, f16, bf16]
    args:
      x: in T[...rows, cols]
      y: out T[...rows, cols]
    compute: |
      top[r] = max(x[r, c] for c);
      total[r] = sum(exp(x[r, c] - top[r]) for c);
      y[r, c] = exp(x[r, c] - top[r]) * (1 / total[r]);
    gradients: [x]

  - name: rmsnorm
    dtypes: [f32, f16, bf16]
    args:
      x: in T[...rows, cols]
      weight: in T[cols]
      eps: f32
      y: out T[...rows, cols]
    compute: |
      squares[r] = sum(x[r, c] * x[r, c] for c);
      y[r, c] = x[r, c] * rsqrt(squares[r] / cols + eps) * weight[c];
    gradients: [x, weight]

  - name: layernorm
    dtypes: [f32, f16, bf16]
    args:
      x: in T[...rows, cols]
      weight: in T[cols]
      bias: in T[cols]
      eps: f32
      y: out T[...rows, cols]
    compute: |
      centred[r, c] = x[r, c] - sum(x[r, k] for k) / cols;
      variance[r] = sum(centred[r, c] * centred[r, c] for c) / cols;
      y[r, c] = centred[r, c] * rsqrt(variance[r] + eps) * weight[c] + bias[c];
    gradients: [x, weight, bias]

  - name: add_rmsnorm
    dtypes: [bf16]
    args:
      x: in T[...rows, cols]
      residual: in T[...rows, cols]
      weight: in T[cols]
      eps: f32
      y: out T[...rows, cols]
      added: out T[...rows, cols]
    compute: |
      added[r, c] = x[r, c] + residual[r, c];
      squares[r] = sum(added[r, c] * added[r, c] for c);
      y[r, c] = added[r, c] * rsqrt(squares[r] / cols + eps) * weight[c];

  - name: cross_entropy
    dtypes: [bf16]
    args:
      logits: in T[...rows, vocab]
      target: in i64[...rows]
      loss: out ACC[...rows]
    compute: |
      top[r] = max(logits[r, c] for c);
      total[r] = sum(exp(logits[r, c] - top[r]) for c);
      loss[r] = log(total[r]) + top[r] - logits[r, target[r]];
    gradients: [logits]

  - name: argmax
    dtypes: [bf16]
    args:
      x: in T[...rows, cols]
      best: out i64[...rows]
    compute: best[r] = argmax(x[r, c] for c);

  - name: cumsum
    dtypes: [f32]
    args:
      x: in T[...rows, cols]
      y: out T[...rows, cols]
    compute: y[r, c] = sum(x[r, j] for j <= c);

  # 448 is the largest f8e4m3.
  - name: quantise_rows
    dtypes: [bf16]
    args:
      x: in T[...rows, cols]
      y: out f8e4m3[...rows, cols]
      scale: out f32[...rows]
    compute: |
      scale[r] = fmax(max(fabs(x[r, c]) for c), 1e-12) / 448;
      y[r, c] = x[r, c] / scale[r];
