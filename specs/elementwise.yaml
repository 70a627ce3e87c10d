# One statement for each element. In this form an output may be the very array that is an input.
kernels:
  - name: axpy
    dtypes: [f32, f16, bf16]
    args:
      alpha: f32
      x: in T[n]
      y: inout T[n]
    elementwise: y = alpha * x + y
    flops: 2 * n

  - name: gelu
    dtypes: [f32, f16, bf16]
    args:
      x: in T[n]
      y: out T[n]
    elementwise: y = 0.5 * x * (1 + erf(x * 0.7071067811865476))

  - name: silu_mul
    dtypes: [f32, f16, bf16]
    args:
      gate: in T[n]
      up: in T[n]
      y: out T[n]
    elementwise: y = gate / (1 + exp(-gate)) * up

  # From f32, pass the output or name its dtype: kernels["cast"](x, U="bf16").
  - name: cast
    args:
      x: in T[n]
      y: out U[n]
    elementwise: y = x
    implementations:
      - dtypes: {T: [f32], U: [f16, bf16]}
      - dtypes: {T: [f16, bf16], U: [f32]}
