"""What only a device can do wrong, and the comparison that runs on it."""

import re

import pytest
from support.projects import need

SPEC = """
name: k
dtypes: [f32, f16, bf16, f64, i16]
params: {FAULT: [1, 2, 0]}
args:
  x: in T[n]
  y: out T[n]
source: k.okl
reference: references.py:same
workloads: [{n: 600001}]
"""

SOURCE = """
@kernel void k(const int n, const T *x, T *y) {
  for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) {
    if (FAULT != 1 || i != 600000) y[i] = x[i] + (FAULT == 2 && i == 599999);
  }
}
"""

CUDA = """
extern "C" __global__ void k(const float *x, float *y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (FAULT == 1) y[i - (1ll << 40)] = 0;
  if (FAULT == 2) for (const long long start = clock64(); clock64() - start < 20000000000ll;) {}
  if (i < n + (FAULT == 3)) y[i] = x[i];
}
"""


@pytest.mark.parametrize("backend", ["wgpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_one_wrong_or_unwritten_element_of_a_large_output_is_found_in_every_dtype(project, backend):
    need(backend)
    project.write("k.yaml", SPEC)
    project.write("k.okl", SOURCE)
    project.write("references.py", "def same(x): return x")
    project.build(targets=[backend], status=1)
    patterns = {1: r"y\[600000\]: got .* \(never written\)", 2: r"y\[599999\]: got", 0: "None"}
    for variant in project.manifest(backend)["kernels"]["k"]["variants"]:
        assert re.search(patterns[variant["tuning"]["FAULT"]], str(variant["reason"])), variant["debug_name"]


@pytest.mark.gpu
def test_variants_that_kill_or_hang_the_context_fail_alone(project):
    need("cuda")
    project.write("k.cu", CUDA)
    project.write("references.py", "def same(x): return x")
    project.write(
        "k.yaml",
        """
        name: k
        params: {FAULT: [1, 2, 3, 0]}
        args: {x: "in f32[n]", y: "out f32[n]", n: i32}
        source: k.cu
        grid: ["ceil_div(n + 1, INNER_X)"]
        reference: references.py:same
        workloads: [{n: 1000}]
        """,
    )
    project.build("--timeout", "2", targets=["cuda"], status=1)
    record = project.manifest("cuda")["kernels"]["k"]
    crashed, hung, strayed, right = (one["reason"] for one in record["variants"])
    assert "illegal" in crashed.lower()
    assert "hangs" in hung
    assert "out of bounds" in strayed
    assert right is None
    assert [one["entrypoint_name"] for one in record["winners"]] == ["k_f32_FAULT0"]
