kernels:
  norm:
    dtypes: [f32, bf16]
    args:
      x: in T[...rows, cols]
      weight: in T[cols]
      eps: f32
      y: out T[...rows, cols]
    compute: y[r, c] = x[r, c] * rsqrt(sum(x[r, j] * x[r, j] for j) / cols + eps) * weight[c];
    gradients: [x, weight]

  loss:
    args:
      logits: in T[...rows, cols]
      target: in i32[...rows]
      each: out T[...rows]
    compute: |
      top[r] = max(logits[r, c] for c);
      each[r] = log(sum(exp(logits[r, c] - top[r]) for c)) + top[r] - logits[r, target[r]];
    gradients: [logits]

  # Linear in x, so the backward kernel never reads that.
  turn:
    views: true
    args:
      x: in T[...rows, cols]
      angle: in T[...rows]
      y: out T[...rows, cols]
    compute: y[r, c] = x[r, c] * cos(angle[r]);
    gradients: [x]

  # In place, with a scalar that learns and an array that may be left out.
  blend:
    args:
      rate: f32
      x: in T[n]
      bias: in optional T[n]
      y: inout T[n]
    elementwise: y = y * y + rate * x + bias
    gradients: [rate, x, bias, y]
    workloads: [{n: 64}]

  # It knows each row's number, so a batch cannot be joined. One output has no gradient.
  ramp:
    args:
      x: in T[rows, cols]
      y: out T[rows, cols]
      total: out T[]
      best: out i32[rows]
    compute: |
      y[r, c] = x[r, c] * x[r, c] * r;
      total = sum(x[r, c] for r, c);
      best[r] = argmax(x[r, c] for c);
    gradients: [x]

  grow:
    args:
      x: in T[...rows, cols]
      y: out T[...rows, cols]
    elementwise: y = exp(x)
    backward: grow_slope

  grow_slope:
    args:
      y: in T[n]
      grad_y: in T[n]
      grad_x: out T[n]
      n: i32
    source: grow_slope.okl
    max_inner_dims: [64]
    workloads: [{n: 128}]

  step:
    args:
      rate: f32
      x: in T[n]
      y: inout T[n]
    elementwise: y = y - rate * x
    workloads: [{n: 64}]
