"""Binaries for aarch64, from a cross compiler, run under qemu."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support.exports import LIBRARIES, STRICT, run
from support.platforms import program
from support.projects import Project
from support.shipping import SPECS

import kbuild

QEMU = Path(__file__).with_name("qemu")
# Arm differs from x86-64 in the sign of `char`, in how it converts what does not fit, and in its vectors.
MORE = """
kernels:
  - name: narrow
    args: {x: "in f32[n]", shift: i8, y: "out i8[n]"}
    elementwise: y = x + shift
    workloads: [{n: 100, shift: -3}]
  - name: best
    dtypes: [f16]
    vector_sizes: [4]
    max_inner_dims: [64]
    args: {x: "in T[rows, cols]", place: "out i64[rows]"}
    compute: place[r] = argmax(x[r, c] for c);
    workloads: [{rows: 8, cols: 100}]
"""
IN_PYTHON = """
import kbuild, ml_dtypes, numpy as np
from numpy.testing import assert_array_equal

kernels, x = kbuild.load("build"), np.arange(-50, 51, dtype="f4")
for dtype in (np.float32, np.float16, ml_dtypes.bfloat16):
    assert_array_equal(kernels["axpy"](2, x.astype(dtype), x.astype(dtype)), 3 * x)
assert_array_equal(kernels["narrow"](x, -3), x - 3)
assert kernels["shifted_total"](np.full(1000, -512, "i4")) == 7 - 2000
rows = np.random.default_rng(0).integers(-9, 9, (20, 203)).astype("f2")
rows[3, 77] = np.nan
assert_array_equal(kernels["best"](rows), rows.argmax(1))
"""
IN_C = """
#include <stdio.h>
#include "k.h"
int main(void) {
  float x[] = {1, 2, -3};
  int32_t wide[] = {256, 512, -2048}, total;
  int8_t y[3];
  if (k_narrow(k_cpu(), x, -3, y, 3) || k_shifted_total(k_cpu(), wide, &total, 3))
    return puts(k_last_error()), 1;
  return printf("%d %d %d %d", y[0], y[1], y[2], total), 0;
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    program("qemu-aarch64")
    project = Project(tmp_path_factory.mktemp("arm"))
    shutil.copytree(SPECS, project.specs)
    project.write("more.yaml", MORE)
    project.env["CC"] = program("aarch64-linux-gnu-gcc")
    names = (word for name in ("axpy", "shifted_total", "narrow", "best") for word in ("-k", name))
    assert list(project.build(*names, targets=["cpu:aarch64"], probe=False)["statuses"]) == ["built"]
    return project


def test_kernels_give_what_numpy_gives(built):
    run(built.env["CC"], QEMU / "server.c", "-o", server := built.root / "server")
    folders = filter(None, [str(QEMU), os.environ.get("PYTHONPATH", "")])
    built.env |= {"QEMU_SERVER": str(server), "PYTHONPATH": os.pathsep.join(folders)}
    built.run([sys.executable, "-c", IN_PYTHON])


def test_exported_c_finds_loads_and_runs_its_kernels(built, tmp_path):
    kbuild.export(built.build_dir, "c", tmp_path, name="k")
    Path("main.c").write_text(IN_C)
    run(built.env["CC"], *STRICT, "main.c", "k.c", "-o", "main", *LIBRARIES)
    assert run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "main") == "-2 -1 -6 2"
