# Kernels that read elsewhere than they write.
kernels:
  - name: transpose
    dtypes: [f32, f16, bf16]
    args:
      a: in T[rows, cols]
      b: out T[cols, rows]
    compute: b[j, i] = a[i, j];

  - name: nchw_to_nhwc
    dtypes: [bf16]
    args:
      x: in T[batch, channels, height, width]
      y: out T[batch, height, width, channels]
    compute: y[b, h, w, c] = x[b, c, h, w];

  - name: swiglu
    dtypes: [bf16]
    args:
      x: in T[...rows, 2 * half]
      y: out T[...rows, half]
    compute: y[r, c] = silu(x[r, c]) * x[r, c + half];
    gradients: [x]

  - name: rope
    dtypes: [bf16]
    args:
      x: in T[...tokens, heads, 2 * half]
      cos: in T[...tokens, half]
      sin: in T[...tokens, half]
      y: out T[...tokens, heads, 2 * half]
    compute: |
      y[t, h, d] = x[t, h, d] * cos[t, d] - x[t, h, d + half] * sin[t, d] for d < half;
      y[t, h, d + half] = x[t, h, d + half] * cos[t, d] + x[t, h, d] * sin[t, d] for d < half;
    gradients: [x]

  - name: embedding
    dtypes: [bf16]
    args:
      table: in T[vocab, width]
      ids: in i64[...tokens]
      y: out T[...tokens, width]
    compute: y[t, c] = table[ids[t], c];
    bytes: 2 * tokens * width * sizeof(T)

  # One explicit step of the heat equation, with insulated edges.
  - name: stencil
    dtypes: [f32, f16, bf16]
    args:
      x: in T[rows, cols]
      rate: f32
      y: out T[rows, cols]
    compute: |
      left[i, j] = j > 0 ? x[i, j - 1] : x[i, j];
      right[i, j] = j + 1 < cols ? x[i, j + 1] : x[i, j];
      around[i, j] = x[max(i - 1, 0), j] + x[min(i + 1, rows - 1), j] + left[i, j] + right[i, j];
      y[i, j] = x[i, j] + rate * (around[i, j] - 4 * x[i, j]);
    flops: 7 * rows * cols

  # A matrix in compressed sparse rows, times a vector.
  - name: csr_matvec
    dtypes: [f32]
    args:
      values: in T[nonzeros]
      columns: in i32[nonzeros]
      starts: in i32[rows + 1]
      x: in T[cols]
      y: out T[rows]
    compute: y[i] = sum(values[p] * x[columns[p]] for starts[i] <= p < starts[i + 1]);
    flops: 2 * nonzeros
