kernels:
  affine:
    dtypes: [f32]
    args:
      x: in T[rows, cols]
      weight: in optional T[cols]
      bias: in optional T[cols]
      y: out T[rows, cols]
      has_weight: bool = weight
      scale: f32 = 1.0 / cols
    compute: "y[r, c] = x[r, c] * scale * (has_weight ? weight[c] : 1) + bias[c];"
    workloads: [{rows: 6, cols: 64}]
