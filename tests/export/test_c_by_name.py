"""Exported C that calls kernels by name, with views, and loads bundles as it runs."""

import ctypes
import shutil
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_void_p

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.exports import BAD_ARGUMENT, OK, UNAVAILABLE, Exported
from support.projects import Project, need
from support.shipping import FIRST_FORMAT

import kbuild

SPEC = """
kernels:
  - {name: scaled, args: {a: f32, x: "in f32[m, n]", y: "out f32[m, n]"}, elementwise: y = a * x}
  - {name: total, args: {x: "in strided i32[n]", s: "out i32[] = 0"}, source: k.okl}
"""
SOURCE = """
@kernel void total(const int n, const int x_stride0, const int *x, int *s) {
  for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) @atomic s[0] += x[i * x_stride0];
}
"""


class Argument(ctypes.Structure):
    _fields_ = (
        *(("name", c_char_p), ("dtype", c_char_p), ("data", c_void_p), ("rank", c_int)),
        *(
            ("shape", POINTER(c_int64)),
            ("strides", POINTER(c_int64)),
            ("integer", c_int64),
            ("real", c_double),
        ),
    )


def argument(name, value):
    if not isinstance(value, np.ndarray):
        return Argument(name.encode(), **{"real" if isinstance(value, float) else "integer": value})
    axes = c_int64 * value.ndim
    strides = axes(*(one // value.itemsize for one in value.strides))
    dtype = f"{value.dtype.kind}{8 * value.itemsize}".encode()
    return Argument(name.encode(), dtype, value.ctypes.data, value.ndim, axes(*value.shape), strides)


def call(c, kernel, **given):
    arguments = (Argument * len(given))(*(argument(*item) for item in given.items()))
    return c.library.k_call_kernel(c.queue("cpu"), kernel.encode(), arguments, len(given))


def load(c, path):
    return c.library.k_load_bundle(bytes(path))


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    """A first one, one with other maths, and one with other arguments."""
    need("cpu")
    project, paths = Project(tmp_path_factory.mktemp("bundles")), []
    project.write("k.okl", SOURCE)
    for old, new in (("", ""), ("a * x", "a + x"), ("a: f32", "a: f64")):
        project.write("k.yaml", SPEC.replace(old, new))
        project.build(probe=False)
        paths.append(project.root / f"{len(paths)}.kbundle")
        kbuild.bundle(project.build_dir, paths[-1])
    return paths


@pytest.fixture(scope="module")
def embedded(bundles, tmp_path_factory):
    return Exported(bundles[0], tmp_path_factory.mktemp("embedded"))


@pytest.fixture(scope="module")
def bare(bundles, tmp_path_factory):
    return Exported(bundles[0], tmp_path_factory.mktemp("bare"), embed=False)


X = np.arange(48, dtype=np.float32).reshape(2, 4, 6)


def test_a_call_by_name_takes_views_and_solves_sizes(embedded):
    y, counts, total = np.zeros((6, 2), "f4"), np.arange(100, dtype="i4"), np.ones((), "i4")
    assert call(embedded, "scaled", a=3, x=X[:, 1, ::-1], y=y.T) == OK
    assert_array_equal(y.T, 3 * X[:, 1, ::-1])
    assert call(embedded, "total", x=counts[::-3], s=total) == OK
    assert total == counts[::-3].sum()
    assert embedded("total", counts, total, 10, 7) == OK
    assert total == counts[:70:7].sum()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"a": 1.5, "x": X}, "'y' is missing"),
        ({"x": X, "y": X.copy()}, "'a' is missing"),
        ({"a": 1, "x": X, "y": X[0].copy()}, "'y' has the leading axes"),
        ({"a": 1, "x": X, "y": X.astype("f8")}, "'y' has the dtype f64"),
        ({"a": 1, "x": X[:, :2], "y": X[:, 1:3]}, "'x' and 'y' overlap"),
        ({"a": 1, "x": X, "y": X.copy(), "n": 0.5}, "'n' takes a whole number"),
        ({"b": 1}, "there is no argument 'b'"),
    ],
)
def test_a_mistake_in_a_call_by_name_is_named(embedded, given, message):
    assert call(embedded, "scaled", **given) == BAD_ARGUMENT
    assert embedded.last("error").startswith(f"scaled: {message}")


def test_bundles_are_loaded_and_replaced_as_the_program_runs(bare, bundles, tmp_path):
    y = np.zeros_like(X)
    assert bare("scaled", 2.0, X, y, 8, 6) == UNAVAILABLE and "none has been loaded" in bare.last("error")
    assert load(bare, shutil.copy(bundles[0], tmp_path / "gone")) == OK
    (tmp_path / "gone").unlink()
    assert bare("scaled", 2.0, X, y, 8, 6) == OK
    assert_array_equal(y, 2 * X)
    assert load(bare, bundles[1]) == bare("scaled", 2.0, X, y, 8, 6) == OK
    assert_array_equal(y, 2 + X)
    assert call(bare, "nothing") == UNAVAILABLE
    assert load(bare, bundles[2]) == call(bare, "scaled", a=5, x=X, y=y) == OK
    assert bare("scaled", 2.0, X, y, 8, 6) == UNAVAILABLE and "other arguments" in bare.last("error")


def test_a_bundle_that_cannot_be_used_says_why_and_changes_nothing(embedded, bundles, tmp_path):
    whole = bundles[1].read_bytes()
    (tmp_path / "short").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "flipped").write_bytes(
        whole.replace(part := whole[whole.index(b"tables.bin") + 40 :][:20], part[::-1])
    )
    data = bytearray(bundles[1].read_bytes())
    data[data.index(b".so") + 100] ^= 1
    (tmp_path / "bad_binary").write_bytes(data)
    for path, message in [
        (tmp_path / "bad_binary", "damaged"),
        (tmp_path / "absent", "No such file"),
        (tmp_path, "cannot be read"),
        (tmp_path / "short", "cut short"),
        (tmp_path / "flipped", "damaged"),
        (FIRST_FORMAT, "kbuild bundle OLD"),
    ]:
        assert load(embedded, path) == UNAVAILABLE
        assert embedded.last("error").startswith(f"{path}: ") and message in embedded.last("error")
    y = X.copy()
    assert embedded("scaled", 2.0, X, y, 8, 6) == OK
    assert_array_equal(y, 2 * X)


def test_a_bundle_of_the_first_format_loads_once_it_is_bundled_again(bare, tmp_path):
    kbuild.bundle(FIRST_FORMAT, tmp_path / "k.kbundle")
    y = X.copy()
    assert load(bare, tmp_path / "k.kbundle") == call(bare, "axpy", alpha=2, x=X, y=y) == OK
    assert_array_equal(y, 3 * X)
