# Native CUDA and WGSL, as a project may already have them. Every other backend takes the portable source.
name: scale
dtypes: [f32]
max_inner_dims: [[128], [256]]
args:
  x: inout T[n]
  factor: f32
  n: i32
source:
  portable: scale.okl
  cuda: scale.cu
  wgpu: scale.wgsl.j2
grid: ["ceil_div(n, INNER_X)"]
workloads: [{n: 1000000, factor: 3}]
