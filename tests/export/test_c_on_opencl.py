"""Exported C in a program that has its own OpenCL queue and buffers, compiled with OpenCL's headers."""

import re
from pathlib import Path

import pytest
from support.exports import BAD_ARGUMENT, LIBRARIES, compile_export, run
from support.native import device
from support.shipping import made_up_manifest, write_bundle

from kbuild.runtime.bundling import make_bundle
from kbuild.runtime.library import open_catalog

MAIN = """
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <string.h>
#include "k.h"
static void show(int status) { printf("%d %s%s\\n", status, k_last_error(), k_last_match()); }
int main(int count, char **words) {
  cl_platform_id platforms[8];
  cl_device_id device = NULL;
  cl_uint found;
  char name[256] = "";
  int numbers[300], total;
  float reals[300];
  clGetPlatformIDs(8, platforms, &found);
  while (found && strcmp(name, words[1]))
    if (!clGetDeviceIDs(platforms[--found], CL_DEVICE_TYPE_ALL, 1, &device, NULL))
      clGetDeviceInfo(device, CL_DEVICE_NAME, 256, name, NULL);
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
  for (int i = 0; i < 300; ++i) numbers[i] = i << 8, reals[i] = i;
#define BUFFER(host) (void *)clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof host, &host, NULL)
#define READ(buffer, host) clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof host, &host, 0, NULL, NULL)
  void *x = BUFFER(reals), *y = BUFFER(reals), *counts = BUFFER(numbers), *sum = BUFFER(total);
  show(k_axpy_f32(k_opencl(queue), 2, x, y, 300));
  show(k_shifted_total(k_opencl(queue), counts, sum, 300));
  READ(y, reals), READ(sum, total);
  printf("%g %d\\n", reals[299], total);
  show(k_axpy_f32(k_opencl(queue), 2, x, y, 301));
  show(k_shifted_total(k_opencl(queue), counts, counts, 300));
  show(k_axpy_f32(k_opencl(NULL), 2, x, y, 300));
  if (!k_load_bundle(words[2])) show(k_axpy_f32(k_opencl(queue), 2, x, y, 300));
}
"""


def test_kernels_run_on_the_programs_queue(built, tmp_path):
    if not Path("/usr/include/CL/cl.h").exists():
        pytest.skip("there are no OpenCL headers; install ocl-icd-opencl-dev")
    build_dir, own = built("opencl", kernels=["axpy", "shifted_total"]).build_dir, device("opencl")
    exported = compile_export(build_dir, tmp_path)
    constants = re.findall(r"KB_(CL_\w+) = (\w+)", exported.with_suffix(".c").read_text())
    checks = "".join(f'_Static_assert({name} == {value}, "");\n' for name, value in constants)
    (tmp_path / "main.c").write_text(MAIN + checks)
    run("cc", tmp_path / "main.c", exported, "-o", tmp_path / "main", "-lOpenCL", *LIBRARIES)
    manifest = made_up_manifest(open_catalog(build_dir).record("axpy"), own.info.hardware, lambda _: {1: 1})
    tuned = write_bundle(tmp_path / "k.kbundle", build_dir, "axpy", [manifest])
    tuned.write_bytes(make_bundle([open_catalog(tuned)]))
    assert len(constants) > 10
    assert run(tmp_path / "main", own._device.name, tuned).splitlines() == [
        *["0 untuned"] * 2,
        f"897 {7 + sum(range(300))}",
        f"{BAD_ARGUMENT} k_axpy_f32: 'x' holds 1200 bytes, and needs 1204",
        f"{BAD_ARGUMENT} k_shifted_total: 'x' and 'total' overlap in memory, "
        "and the kernel writes one of them",
        f"{BAD_ARGUMENT} k_axpy_f32: the command queue is NULL",
        "0 exact",
    ]
