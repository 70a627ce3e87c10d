# Kernels that reduce each row. A thread keeps KEEP vectors in registers, so a row of up to
# INNER_X * KEEP * VEC elements is read once. A longer one is right too, and is read again from the cache.
x-cuda: &cuda
  targets: [cuda]
  vector_sizes: [4, 8]
  constraints: [VEC * sizeof(T) == 16]
  evict_inputs: last

x-rows: &rows
  dtypes: [f32, f16, bf16]
  vector_sizes: [4]
  params: {KEEP: [4]}
  implementations:
    - {targets: [cpu], vector_sizes: [16], max_inner_dims: [1], params: {KEEP: [0]}}
    # Widths that are not whole vectors.
    - {targets: [cuda], vector_sizes: [1], max_inner_dims: [[32], [256]], params: {KEEP: [16]}}
    - {targets: [cuda], vector_sizes: [1], max_inner_dims: [1024], params: {KEEP: [0]}}
    # Several short rows to a group.
    - <<: *cuda
      max_inner_dims: [[4, 64], [16, 16], [32, 8]]
      params: {KEEP: [2, 4]}
      constraints: [VEC * sizeof(T) == 16, cols <= 2048]
    # A group to a row.
    - {<<: *cuda, max_inner_dims: [[64], [128], [256]]}
    - {<<: *cuda, max_inner_dims: [512], params: {KEEP: [0, 2]}}
    - {<<: *cuda, max_inner_dims: [1024], params: {KEEP: [0, 4, 8]}}
    # Many groups to a row.
    - targets: [cuda]
      vector_sizes: [4, 8]
      params: {KEEP: [0], SPLIT: [4096]}
      constraints: [VEC * sizeof(T) == 16, cols >= 65536]
  workloads:
    cpu: [{rows: 128, cols: 4096}]
    gpu:
      - {rows: 262144, cols: 32}
      - {rows: 65536, cols: 128}
      - {rows: 8192, cols: 1024}
      - {rows: 16384, cols: 4096}
      - {rows: 512, cols: 32768}
      - {rows: 32, cols: 4096}
      - {rows: 16, cols: 524288}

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
