# Kernels that reduce each row. A thread keeps KEEP vectors in registers, so a row of up to
# INNER_X * KEEP * VEC elements is read once. A longer one is right too, and is read again from the cache.
x-rows: &rows
  dtypes: [f32, f16, bf16]
  vector_sizes: [4]
  params: {KEEP: [4]}
  implementations:
    - {targets: [cpu], vector_sizes: [16], max_inner_dims: [1], params: {KEEP: [0]}}
    # A group to a row.
    - targets: [cuda]
      vector_sizes: [1, 4, 8]
      max_inner_dims: [[128], [256], [512], [1024]]
      params: {KEEP: [1, 2, 4, 8]}
      constraints:
        - INNER_X * KEEP * VEC == 4096
        - VEC * sizeof(T) == 16 or VEC == 1 and KEEP == 8
    # Half a warp to a row.
    - targets: [cuda]
      vector_sizes: [4, 8]
      max_inner_dims: [[16, 16]]
      params: {KEEP: [2]}
      constraints: [VEC * sizeof(T) == 16]
  workloads:
    cpu: [{rows: 128, cols: 4096}]
    gpu: [{rows: 131072, cols: 128}, {rows: 16384, cols: 4096}]

kernels:
  - name: softmax
    <<: *rows
    args:
      x: in T[rows, cols]
      y: out T[rows, cols]
    reduce:
      largest: max(x)
      total: sum(exp(x - largest))
    elementwise: y = exp(x - largest) * (1 / total)
    reference: references.py:softmax

  - name: rmsnorm
    <<: *rows
    args:
      x: in T[rows, cols]
      weight: in T[cols]
      eps: f32
      y: out T[rows, cols]
    reduce:
      squares: sum(x * x)
    elementwise: y = x * rsqrt(squares / cols + eps) * weight
    reference: references.py:rmsnorm

  - name: layernorm
    <<: *rows
    args:
      x: in T[rows, cols]
      weight: in T[cols]
      bias: in T[cols]
      eps: f32
      y: out T[rows, cols]
    reduce:
      total: sum(x)
      squares: sum((x - total / cols) * (x - total / cols))
    elementwise: y = (x - total / cols) * rsqrt(squares / cols + eps) * weight + bias
    reference: references.py:layernorm
