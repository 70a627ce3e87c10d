x-shared: &shared
  dtypes: [f32]
  max_inner_dims: [32]
  source: {cpu: kernels.c, cuda: kernels.cu, hip: kernels.cu, opencl: kernels.cl}
kernels:
  filter:
    <<: *shared
    args:
      x: in T[rows, cols]
      bias: in optional T[cols]
      taps: in constant f32[3]
      y: out T[rows, cols]
      stride: i32 = cols
      scale: f32 = gain / sqrt(1.0f * cols)
      shape: {x: u32 = cols, y: u32 = rows, z: u32 = 1}
      gain: f32
    grid: ["ceil_div(stride, INNER_X)", rows]
    reference: references.py:filtered
    workloads: [{rows: 5, cols: 70}, {rows: 5, cols: 70, bias: false}]
  describe:
    <<: *shared
    args:
      y: out f64[8]
      it:
        flag: u8 = 200
        colour: {x: f32, y: f32 = 0.5, z: f32 = it_colour_x * 2, w: f32 = k}
        small: i16 = -3
        place: {x: i32 = k % 7, y: i32}
      k: i32
    steps: [{args: [y, it], grid: 1}]
    reference: references.py:described
    workloads: [{k: 10, it_place_y: 4}]
  last:
    <<: *shared
    args:
      span: {data: "in optional f64[n]", count: i64 = n}
      y: out f64[]
    source: {cpu: kernels.c, cuda: kernels.cu, hip: kernels.cu}
    grid: 1
    reference: references.py:last
    workloads: [{n: 10}]
  total:
    <<: *shared
    args:
      x: in T[n]
      partial: scratch T[groups]
      y: out T[]
      n: i32
      groups: i32 = ceil_div(n, 64)
      threads: i32 = INNER_X
      chunk: i32 = 64
    steps:
      - {entry: add_up, args: [x, partial, n, chunk, threads], grid: groups}
      - {entry: add_up, args: [partial, y, groups, groups, threads], grid: 1, max_inner_dims: [[8], [16]]}
    reference: references.py:total
    workloads: [{n: 1000}]
