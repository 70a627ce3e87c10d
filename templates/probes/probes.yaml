# kbuild's own kernels. They are built for every target, so that probing needs no compiler.
x-streaming: &streaming
  dtypes: [u32]
  vector_sizes: [4]
  workloads: [{n: 1}]

x-counted: &counted
  workloads: [{groups: 1, n: 1, iterations: 1, scale: 1, shift: 1}]
  grid: [groups]

kernels:
  - name: kbuild_compare
    dtypes: [f16, bf16, f32, f64, u32]
    args:
      got: in T[n]
      wanted: in T[n]
      rtol: f32
      atol: f32
      differs: out i32[] = 0
    source: compare.okl

  - name: kbuild_read
    <<: *streaming
    args:
      x: in T[n]
      largest: out T[]
    implementations:
      - {targets: [cpu], vector_sizes: [16], max_inner_dims: [16], reduce: {largest: max(x)}}
      - {exclude: [cpu], max_inner_dims: [256], source: read.okl}

  - name: kbuild_write
    <<: *streaming
    workloads: [{n: 1, value: 1}]
    args:
      value: T
      y: out T[n]
    max_inner_dims: [256]
    elementwise: y = value

  - name: kbuild_copy
    <<: *streaming
    args:
      x: in T[n]
      y: out T[n]
    max_inner_dims: [256]
    elementwise: y = x

  - name: kbuild_update
    <<: *streaming
    workloads: [{n: 1, value: 1}]
    args:
      value: T
      y: inout T[n]
    max_inner_dims: [256]
    elementwise: y = y ^ value

  - name: kbuild_arithmetic
    <<: *counted
    args:
      groups: i32
      iterations: i32
      scale: ACC
      shift: ACC
      results: out T[n]
    # Enough independent chains to hide one FMA's latency, few enough to stay in registers.
    params: {CHAINS: [4]}
    max_inner_dims: [256]
    implementations:
      # A core has no other threads to hide behind: two pipes of latency four need eight chains, and a margin.
      - targets: [cpu]
        dtypes: [f32, f64, i32, i64]
        vector_sizes: [2, 4, 8, 16]
        constraints: [VEC * sizeof(T) >= 16, VEC * sizeof(T) <= 64]
        params: {CHAINS: [12]}
        max_inner_dims: [16]
        source: arithmetic.c
      - {exclude: [cpu], dtypes: [f32, f64, i32, i64], vector_sizes: [1, 4], source: arithmetic.okl}
      # Portable source computes 16-bit floats in f32.
      - {targets: [cuda], dtypes: [f16, bf16], vector_sizes: [4], source: packed_arithmetic.cu}

  - name: kbuild_tensor
    <<: *counted
    dtypes: [f16, bf16]
    args:
      groups: i32
      iterations: i32
      scale: f32
      shift: f32
      results: out f32[n]
    implementations:
      - {name: mma, targets: [cuda], vector_sizes: [4], params: {CHAINS: [8]}, max_inner_dims: [256], source: mma.cu}
      - {name: wgmma, targets: ["cuda:sm_90a"], vector_sizes: [4], params: {CHAINS: [32]}, max_inner_dims: [128], source: wgmma.cu.j2}
