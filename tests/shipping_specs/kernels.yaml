# Kernels that between them use every part of a call and of a launch plan.
kernels:
  - name: axpy
    dtypes: [f32, f16, bf16]
    vector_sizes: [1, 4]
    args: {alpha: f32, x: "in T[n]", y: "inout T[n]"}
    elementwise: y = alpha * x + y
    workloads: [{n: 1000, alpha: 2.5}]

  - name: add_one
    dtypes: [f32, u8]
    vector_sizes: [1, 4]
    max_inner_dims: [[64], [128]]
    args: {x: "in T[n]", y: "out T[n]"}
    elementwise: y = x + 1
    workloads: [{n: 100}, {n: 10000}]

  - name: transpose
    dtypes: [f32]
    args: {a: "in T[rows, cols]", b: "out T[cols, rows]"}
    source: kernels.okl
    workloads: [{rows: 20, cols: 30}]

  - name: lengths
    args: {offsets: "in i32[rows + 1]", result: "out i32[rows]"}
    source: kernels.okl
    workloads: [{rows: 100}]

  - name: group_ends
    args: {x: "in f32[24 * groups]", first: "out f32[groups]", last: "out f32[groups]"}
    source: kernels.okl
    workloads: [{groups: 10}]

  - name: powers
    specialize: {ORDER: [2, 3]}
    args: {x: "in f32[n]", y: "out f32[n, ORDER]"}
    source: kernels.okl
    workloads: [{n: 100}]

  - name: ramp
    args: {start: i32, y: "out i32[n]"}
    source: kernels.okl
    workloads: [{n: 100, start: 3}]

  - name: shifted_total
    args: {x: "in i32[n]", shifted: "scratch i32[n]", total: "out i32[] = 7"}
    source: kernels.okl
    workloads: [{n: 100}]

  - name: repeat
    args: {turns: i32, step: f32, x: "inout f32[n]"}
    source: kernels.okl
    workloads: [{n: 100, turns: 3, step: 0.5}]

  - name: evens
    dtypes: [f32]
    constraints: [n % 2 == 0]
    args: {x: "in T[n]", y: "out T[n]"}
    elementwise: y = 2 * x
    workloads: [{n: 100}]
