# Portable source: C whose @outer and @inner loops become groups and threads.
name: smooth
dtypes: [f32]
params: {TILE: [64, 256]}           # the tuner chooses
args:
  x: in T[n + 2]
  y: out T[n]
source: smooth.okl
reference: references.py:smooth
flops: 3 * n
workloads:
  cpu: [{n: 2**18}]
  gpu: [{n: 2**24}]
