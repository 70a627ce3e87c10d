# For retime.py: calls that take a GPU under 10 us, where a timer's jitter is larger than the variants' gaps.
x-flat: &flat
  dtypes: [f32, bf16]
  views: false
  workloads: [{n: 4096}, {n: 131072}, {n: 1048576}]
x-rows: &rows
  dtypes: [f32, bf16]
  views: false
  args: {x: "in T[rows, cols]", y: "out T[rows, cols]"}
  workloads: [{rows: 32, cols: 1024}, {rows: 2048, cols: 128}, {rows: 256, cols: 2048}]

kernels:
  - name: silu
    <<: *flat
    args: {x: "in T[n]", y: "out T[n]"}
    compute: y[i] = silu(x[i]);
  - name: sum
    <<: *flat
    args: {x: "in T[n]", total: "out f32[1]"}
    compute: total[0] = sum(x[i] for i);
  - name: normalise
    <<: *rows
    compute: y[r, c] = x[r, c] * rsqrt(sum(x[r, j] * x[r, j] for j) / cols + 0.00001);
  - name: softmax
    <<: *rows
    compute: |
      top[r] = max(x[r, c] for c);
      y[r, c] = exp(x[r, c] - top[r]) / sum(exp(x[r, j] - top[r]) for j);
