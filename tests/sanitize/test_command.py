"""`--sanitize` on small projects, whose wrong variants give right results."""

import os
import shutil

import pytest
from support.projects import REPOSITORY, need

import kbuild

SPEC = """
name: copy
dtypes: [f32]
args:
  n: i32
  x: in T[n]
  y: out T[n]
params: {FAULT: %s}
workloads: [{n: 100}]
%s
"""
PORTABLE = """
@kernel void copy(const int n, const T *x, T *y) {
  for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) {
    T next = x[i + FAULT];
    y[i] = n < 0 ? next : x[i];
  }
}
"""
C = """
void copy(int n, const T *x, T *y) {
  for (int i = 0; i < n; ++i) y[i] = x[i];
  volatile T past = x[n - 1 + (FAULT == 1)];
  volatile int large = 2147483647 - (FAULT != 2) + n / n;
}
"""
ON_GPU = """
%s void copy(int n, %s const T *x, %s T *y) {
  %s volatile T tile[64];
  const int t = %s, i = %s;
  tile[t] = i < n + (FAULT == 1) ? x[i] : 0;
  if (FAULT != 2) %s;
  const T other = tile[63 - t];
  if (i < n) y[i] = x[i] + 0 * (other > 1);
}
"""
OPENCL = ON_GPU % (
    *("kernel", "global", "global", "local"),
    *("get_local_id(0)", "get_global_id(0)", "barrier(CLK_LOCAL_MEM_FENCE)"),
)
CUDA = ON_GPU % ("__global__", "", "", "__shared__", "threadIdx.x", "blockIdx.x * 64 + t", "__syncthreads()")
GRID = 'max_inner_dims: [64]\ngrid: ["ceil_div(n, 64)"]'


def reasons(result):
    """By the value of FAULT."""
    return {int(one["entrypoint_name"][-1]): one["reason"] for one in result["failures"]}


def test_a_finding_fails_its_variant_until_a_plain_build(project):
    need("cpu")
    project.write("copy.yaml", SPEC % ([0, 1], "source: copy.okl"))
    project.write("copy.okl", PORTABLE)
    result = project.build("--sanitize", probe=True, status=1)
    assert reasons(result) == {1: "out of bounds at n=1: copy.okl:3 reads x[1], of 1 elements"}
    variants = project.manifest()["kernels"]["copy"]["variants"]
    assert [(one["status"], bool(one["timings"])) for one in variants] == [("ok", True), ("failed", False)]
    project.edit("copy.okl", "@kernel", "\n@kernel")
    again = project.ninja(status=1)
    assert "copy.okl:4 reads x[1]" in again.stdout + again.stderr
    assert project.build()["statuses"] == {"ok": 2}
    assert list(reasons(project.json("probe", "--sanitize", status=1))) == [1]


def test_portable_source_is_sanitized_for_a_device_that_is_not_here(project):
    need("cpu")
    need("cuda", to_run=False)
    project.write("copy.yaml", SPEC % ([0, 1], "source: copy.okl"))
    project.write("copy.okl", PORTABLE)
    result = kbuild.build(
        project.specs, build_dir=project.build_dir, targets="cuda:sm_80", probe=False, sanitize=True
    )
    assert (result.exit_status, result.statuses) == (1, {"built": 1, "failed": 1})
    assert "copy.okl:3 reads x[1]" in result.failures[0].reason
    assert any("compute-sanitizer" in note for note in result.notes) or shutil.which("compute-sanitizer")


def test_there_is_nothing_to_sanitize_without_compiling(project):
    project.write("copy.yaml", SPEC % ([0], "source: copy.okl"))
    assert "--no-compile" in project.kbuild("specs", "--sanitize", "--no-compile", status=2).stderr


def test_native_c_runs_under_asan_and_ubsan(project):
    need("cpu")
    project.write("copy.yaml", SPEC % ([0, 1, 2], "source: copy.c"))
    project.write("copy.c", C)
    found = reasons(project.build("--sanitize", probe=False, status=1))
    assert list(found) == [1, 2]
    assert "heap-buffer-overflow copy.c:3" in found[1]
    assert "copy.c:4:" in found[2] and "signed integer overflow" in found[2]
    assert not any(b"__asan" in path.read_bytes() for path in project.build_dir.rglob("*.so"))


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs oclgrind")
def test_native_opencl_runs_under_oclgrind(project):
    need("opencl")
    project.write("copy.yaml", SPEC % ([0, 1, 2], f"source: copy.cl\n{GRID}"))
    project.write("copy.cl", OPENCL)
    found = reasons(project.build("--sanitize", targets=["opencl"], probe=False, status=1))
    assert list(found) == [1, 2]
    assert "Invalid read of size 4" in found[1] and "line 4" in found[1]
    assert "data race" in found[2] and "line 4" in found[2] and "line 6" in found[2]


MOCK_RUNS = r"""
#include <stdio.h>
int cuMemcpyHtoD_v2(void) { return 0; }
int cuMemsetD8Async(void) { return 0; }
int cuCtxSynchronize(void) { return 0; }
int cuLaunchKernelEx(void *config, char *kernel) { return printf("launch %s\n", kernel + 8), fflush(stdout); }
"""
# Its reports have the tool's form. They come late, and end no process.
MOCK_TOOL = """#!/bin/sh
tool=$2
while [ "$1" != "${1#--}" ]; do shift 2; done
output=$("$@" 2>&1)
echo "========= COMPUTE-SANITIZER
$output"
case $tool$output in
memcheck*launch*FAULT1*) echo "========= Invalid __global__ read of size 4 bytes
=========     at copy_f32_b64_FAULT1+0x90 in copy.cu:4
=========     by thread (1,0,0) in block (0,0,0)
=========
========= ERROR SUMMARY: 1 error";;
racecheck*launch*FAULT2*) echo "========= Error: Race reported between Write access at copy+0xb0 in copy.cu:4
=========     and Read access at copy+0xd0 in copy.cu:6 [256 hazards]
=========";;
*) echo "========= ERROR SUMMARY: 0 errors";;
esac
"""


def test_a_report_in_compute_sanitizers_form_is_blamed_on_its_variant(project):
    need("cuda", to_run=False)
    project.write("copy.yaml", SPEC % ([1, 2], f"source: copy.cu\n{GRID}"))
    project.write("copy.cu", CUDA)
    project.write("mock/compute-sanitizer", MOCK_TOOL).chmod(0o755)
    mock = project.write("mock/runs.c", MOCK_RUNS).parent
    refusing = [f"-D{name}=refusing_{name}" for name in ("cuMemsetD8Async", "cuLaunchKernelEx")]
    project.run(["cc", "-c", "-fPIC", *refusing, REPOSITORY / "tests/export/mock_cuda.c", "-o", "driver.o"])
    project.run(["cc", "-shared", "-fPIC", mock / "runs.c", "driver.o", "-o", mock / "libcuda.so.1"])
    project.env = {"PATH": f"{mock}:{os.environ['PATH']}", "LD_LIBRARY_PATH": str(mock)}
    result = project.build("--sanitize", targets=["cuda:sm_90"], probe=False, status=1)
    found = reasons(result)
    assert result["notes"] == []
    assert "memcheck" in found[1] and "copy.cu:4" in found[1] and "Race" not in found[1]
    assert "racecheck" in found[2] and "copy.cu:6" in found[2] and "Invalid" not in found[2]


@pytest.mark.gpu
def test_native_cuda_runs_under_compute_sanitizer(project):
    need("cuda")
    project.write("copy.yaml", SPEC % ([0, 1, 2], f"source: copy.cu\n{GRID}"))
    project.write("copy.cu", CUDA)
    result = project.build("--sanitize", targets=["cuda"], probe=False, status=None)
    if any("there is no compute-sanitizer" in note for note in result["notes"]):
        pytest.skip("needs compute-sanitizer")
    found = reasons(result)
    assert (list(found), result["notes"]) == ([1, 2], [])
    assert "Invalid __global__ read of size 4" in found[1] and "copy.cu:4" in found[1]
    assert "Race reported" in found[2] and "copy.cu:4" in found[2] and "copy.cu:6" in found[2]
