# Writes back each type of scalar that it was given. WGSL has few of these types.
name: scalars
args:
  a: i8
  b: f64
  c: u8
  d: i16
  e: u64
  f: u16
  g: f32
  h: f16
  i: i64
  j: bf16
  k: i32
  l: u32
  whole: out i64[9] = -5
  real: out f64[4]
implementations:
  - exclude: [wgpu]
    source: scalars.okl
workloads: [{a: 1, b: 1, c: 1, d: 1, e: 1, f: 1, g: 1, h: 1, i: 1, j: 1, k: 1, l: 1}]
