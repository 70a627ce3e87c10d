# One line for every backend: kbuild writes the loop, the vector loads and the tail.
name: axpy
dtypes: [f32, f16]                  # the caller's arrays choose T
vector_sizes: [1, 4]                # the tuner chooses among these...
max_inner_dims: [[128], [256]]      # ...and these group sizes
args:
  alpha: f32
  x: in T[n]
  y: inout T[n]
elementwise: y = alpha * x + y
reference: references.py:axpy       # every variant is checked against this
flops: 2 * n
workloads:
  cpu: [{n: 2**18, alpha: 2.5}]
  gpu: [{n: 2**12, alpha: 2.5}, {n: 2**24, alpha: 2.5}]
