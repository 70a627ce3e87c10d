kernels:
  - name: gelu
    dtypes: [f32]
    args: {x: "in T[n]", y: "out T[n]"}
    elementwise: y = 0.5 * x * (1 + erf(x * 0.7071067811865476))

  - name: rmsnorm
    dtypes: [f32]
    args: {x: "in T[...rows, cols]", weight: "in T[cols]", eps: f32, y: "out T[...rows, cols]"}
    compute: |
      scale[r] = rsqrt(sum(x[r, c] * x[r, c] for c) / cols + eps);
      y[r, c] = x[r, c] * scale[r] * weight[c];
