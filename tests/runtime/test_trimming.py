"""A shipped binary holds only the variants that its bundle keeps."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.projects import DOUBLE, need

import kbuild
from kbuild.runtime.library import open_catalog

MANY = DOUBLE.replace("[1, 4]", "[1]\nmax_inner_dims: [[32], [64], [128]]\nviews: false")
NATIVE = """
name: double_it
args: {x: "in f32[n]", y: "out f32[n]", n: i32}
source: double.cu
max_inner_dims: [[32], [64], [128]]
grid: ["ceil_div(n, INNER_X)"]
"""
SOURCE = """
#include "factor.h"
__global__ void double_it(const float *x, float *y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = FACTOR * x[i];
}
"""


def names_in_binaries(project, bundle="app.kbundle"):
    catalog = open_catalog(project.root / bundle)
    shipped = catalog.record("double_it").variants
    code = b"".join(map(catalog.binary, shipped))
    built = [f"_b{threads}" for threads in (32, 64, 128)]
    return [name for name in built if name.encode() in code], [one.entrypoint_name for one in shipped]


@pytest.mark.parametrize("target", ["cpu", "opencl", "cuda:sm_90", "cuda:compute_80", "hip:gfx90a"])
def test_a_binary_is_shipped_without_the_variants_that_lost(project, target):
    runs = ":" not in target
    need(target.partition(":")[0], to_run=runs)
    project.write("double.yaml", MANY)
    project.build("-j", "1", targets=[target], probe=False)
    shutil.rmtree(project.specs)
    assert project.json("bundle", "build", "-o", "app.kbundle")["notes"] == []
    (held,), (shipped,) = names_in_binaries(project)
    assert shipped.endswith(held)
    if runs:
        x = np.arange(100, dtype=np.float32)
        assert_array_equal(kbuild.load(project.root / "app.kbundle")["double_it"](x), 2 * x)


def test_variants_that_the_spec_no_longer_makes_are_left_out(project):
    need("cpu")
    project.write("double.yaml", MANY)
    project.build(probe=False)
    project.edit("double.yaml", "[[32], [64], [128]]", "[[64]]")
    assert project.build(probe=False)["compiled"] == 0
    project.kbuild("bundle", "build", "-o", "app.kbundle")
    assert names_in_binaries(project)[0] == ["_b64"]


def test_a_binary_stays_whole_if_its_source_has_changed_since_it_was_checked(project):
    need("cuda", to_run=False)
    for name, text in {"double.yaml": NATIVE, "double.cu": SOURCE, "factor.h": "#define FACTOR 2"}.items():
        project.write(name, text)
    project.build(targets=["cuda:sm_90"], probe=False)
    project.edit("factor.h", "2", "3")
    said = project.kbuild("bundle", "build", "-o", "whole.kbundle").stdout
    assert "unused variants left in its binaries: 2 (factor.h has changed since the build)" in said
    assert len(names_in_binaries(project, "whole.kbundle")[0]) == 3

    project.edit("factor.h", "3", "2")
    project.kbuild("bundle", "build", "-o", "app.kbundle")
    assert len(names_in_binaries(project)[0]) == 1
