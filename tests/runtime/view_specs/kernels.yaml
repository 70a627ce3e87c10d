kernels:
  - name: blend
    args: {a: "in f32[n]", b: "in f32[n]", y: "out f32[n]"}
    elementwise: y = 2 * a + b
    workloads: [{n: 1000}]

  - name: total
    args: {x: "in i32[n]", s: "out i32[]"}
    reduce: {s: sum(x)}
    workloads: [{n: 1000}]

  - name: centred
    args: {x: "in f32[...rows, cols]", w: "in optional f32[cols]", y: "out f32[...rows, cols]", top: "out f32[...rows]"}
    compute: |
      top[r] = max(x[r, c] for c);
      y[r, c] = x[r, c] - top[r] + w[c];
    workloads: [{rows: 20, cols: 48}]

  - name: rope
    args:
      q: inout f32[...tokens, heads, 2 * half]
      k: inout f32[...tokens, heads, 2 * half]
      turn: in f32[...tokens, half]
    compute: |
      q[t, h, d] = q[t, h, d] - q[t, h, d + half] * turn[t, d] for d < half;
      k[t, h, d] = k[t, h, d] - k[t, h, d + half] * turn[t, d] for d < half;
    workloads: [{tokens: 6, heads: 4, half: 16}]

  - name: dense_only
    views: false
    args: {x: "in f32[n]", y: "out f32[n]"}
    elementwise: y = x + 1
    workloads: [{n: 100}]

  - name: row_sums
    args: {x: "in strided f32[rows, cols]", y: "out strided f32[rows]"}
    source: kernels.okl
    workloads: [{rows: 20, cols: 30}]
    reference: references.py:row_sums
