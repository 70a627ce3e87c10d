name: transpose
dtypes: [f32, f16, bf16]
params: {TILE: [32, 64]}
args:
  a: in T[rows, cols]
  b: out T[cols, rows]
source: transpose.okl
reference: references.py:transpose
workloads:
  cpu: [{rows: 1024, cols: 768}]
  gpu: [{rows: 16384, cols: 4096}]
