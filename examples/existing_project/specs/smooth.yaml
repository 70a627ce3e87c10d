name: smooth_rows
source: {cuda: ../src/smooth.cu, cpu: ../src/smooth.c}
args:
  out: out f32[height, width]
  image: in f32[height, width]
  offsets: in optional f32[height]
  extent: {width: i32 = width, height: i32 = height, pitch: i32 = width}
  taps: in constant f32[5]
grid: ["ceil_div(width, INNER_X)", height]
implementations:
  - {targets: [cuda], max_inner_dims: [[64], [128], [256]]}
reference: references.py:smooth_rows
workloads: [{height: 480, width: 640}]
