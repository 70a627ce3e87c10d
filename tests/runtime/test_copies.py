"""What was loaded stays as it was: when its files change, and when it is copied or pickled."""

import copy
import pickle
import shutil
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.native import device
from support.projects import DOUBLE, need
from support.shipping import FIRST_FORMAT, made_up_manifest, write_bundle

import kbuild
from kbuild.runtime.library import open_catalog

X = np.arange(8, dtype=np.float32)


def test_a_folder_or_bundle_that_changes_before_the_first_call_runs_as_loaded(project):
    need("cpu")
    project.write("double.yaml", DOUBLE)
    project.build(probe=False)
    bundle = kbuild.bundle(project.build_dir, project.root / "app.kbundle").bundle
    rebuilt, replaced, deleted = project.load(), kbuild.load(bundle), project.load()
    project.edit("double.yaml", "2 * x", "3 * x")
    project.build(probe=False)
    kbuild.bundle(project.build_dir, bundle)
    for library in (rebuilt, replaced):
        assert_array_equal(library["double_it"](X), 2 * X)
    assert_array_equal(project.load()["double_it"](X), 3 * X)
    shutil.rmtree(project.build_dir)
    (project.root / "kept").write_bytes(pickle.dumps(deleted))
    assert_array_equal(deleted["double_it"](X), 2 * X)
    script = "import pickle, numpy; print(pickle.load(open('kept', 'rb'))['double_it'](numpy.ones(1, 'f4')))"
    assert project.run([sys.executable, "-c", script]).stdout == "[2.]\n"


def test_a_missing_binary_stops_only_its_own_kernel(built, tmp_path):
    folder = shutil.copytree(built("cpu").build_dir, tmp_path / "build")
    (folder / open_catalog(folder).record("transpose").variants[0].binary).unlink()
    kernels = kbuild.load(folder)
    assert_array_equal(kernels["add_one"](X), X + 1)
    with pytest.raises(kbuild.FormatError, match="cannot read"):
        kernels["transpose"](X[None])


def test_a_pickle_keeps_the_tuning_and_the_backend(built, tmp_path):
    folder = built("cpu").build_dir
    record, hardware = open_catalog(folder).record("add_one"), device("cpu").info.hardware
    manifest = made_up_manifest(record, hardware, lambda one: {8: 1 + ("v1_b128" not in one.entrypoint_name)})
    tuned = kbuild.load(write_bundle(tmp_path / "tuned", folder, "add_one", [manifest]))["add_one"]
    device("wgpu")
    data = pickle.dumps([tuned, kbuild.load(FIRST_FORMAT, "wgpu")["axpy"]])
    (tmp_path / "kept").write_bytes(data)
    script = """
import pickle, sys, numpy
(tuned, axpy), x = pickle.load(open(sys.argv[1], "rb")), numpy.ones(8, "f4")
print(tuned.select(x).entrypoint_name, tuned.select(x).match, axpy.select(1, x, x + 1).target)
"""
    printed = built("cpu").run([sys.executable, "-c", script, tmp_path / "kept"]).stdout
    assert printed.split() == ["add_one_f32_v1_b128", "exact", "wgpu"]
    assert pickle.loads(data)[0] is pickle.loads(data)[0]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_libraries_kernels_and_bound_calls_are_copied(built, duplicate):
    kernels, y = built("cpu").load(), np.zeros(8, np.float32)
    bound = kernels["axpy"].bind(2, X, y)
    bound()
    assert_array_equal(duplicate(kernels)["add_one"](X), X + 1)
    assert_array_equal(duplicate(kernels["axpy"])(2, X, X.copy()), 3 * X)
    assert duplicate(kernels["axpy"].jax_function()).__name__ == "axpy"
    other_y, other_bound = duplicate((y, bound))
    assert other_bound() is other_y
    assert_array_equal([y, other_y], [(4 if duplicate is copy.copy else 2) * X, 4 * X])


def test_kernels_on_a_callers_device_are_copied_but_not_pickled(built):
    kernels = kbuild.load(built("wgpu").build_dir, "wgpu", device=device("wgpu").handle)
    assert copy.deepcopy(kernels)["add_one"] is kernels["add_one"]
    with pytest.raises(kbuild.Error, match="cannot be pickled"):
        pickle.dumps(kernels)
