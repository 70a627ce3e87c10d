# Reductions over everything, and across memory.
kernels:
  - name: sum
    dtypes: [f32, f16, bf16]
    args:
      x: in T[n]
      total: out ACC[]
    compute: total = sum(x[i] for i);
    flops: n

  - name: column_sum
    dtypes: [bf16]
    args:
      x: in T[rows, cols]
      total: out T[cols]
    compute: total[c] = sum(x[r, c] for r);

  - name: channel_mean
    dtypes: [bf16]
    args:
      x: in T[batch, channels, height, width]
      mean: out T[channels]
    compute: mean[c] = sum(x[b, c, h, w] for b, h, w) / (batch * height * width);
