"""Bools and 8-bit floats from a spec, through the probe, to each kind of caller."""

from ctypes import c_bool

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.exports import OK, Exported
from support.floats import assert_same, converted, every_value, rounding_cases
from support.projects import Project, need
from support.shipping import RUNNING

import kbuild
from kbuild.core.dtypes import DTYPES

FP8 = ["f8e4m3", "f8e5m2"]
SPEC = """
kernels:
  - name: quantise
    dtypes: [float8_e4m3fn, float8_e5m2]
    vector_sizes: [1, 8]
    args:
      x: in f32[n]
      keep: in bool[n]
      fill: T
      negate: bool
      y: out T[n]
    elementwise: "y = keep ? (negate ? -x : x) : fill"
    reference: references.py:quantise
    workloads: [{n: 1000, fill: 0.3, negate: true}]
  - name: positive
    dtypes: [f8e4m3, f8e5m2]
    vector_sizes: [1, 8]
    args:
      x: in T[n]
      wide: out f32[n]
      mask: out bool[n]
    elementwise: wide = x; mask = x > 0
    workloads: [{n: 1000}]
  - name: masked_max
    dtypes: [f8e4m3]
    vector_sizes: [4]
    args:
      x: in T[rows, cols]
      keep: in bool[rows, cols]
      top: out T[rows]
      some: out bool[rows]
    reduce:
      top: "max(keep ? x : -8)"
      some: max(keep)
    reference: references.py:masked_max
    workloads: [{rows: 8, cols: 64}]
"""
REFERENCES = """
import numpy as np

def quantise(x, keep, fill, negate):
    return np.where(keep, -x if negate else x, fill)

def masked_max(x, keep):
    return np.where(keep, x, -8).max(axis=1), keep.any(axis=1)
"""


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    made = {}

    def build(backend):
        need(backend)
        if backend not in made:
            made[backend] = project = Project(tmp_path_factory.mktemp(backend))
            project.write("k.yaml", SPEC)
            project.write("references.py", REFERENCES)
            project.build(targets=(backend,))
        return made[backend]

    return build


def case(dtype):
    """The arguments `x` and `keep`, and the result with `fill=0.3, negate=True`."""
    x = rounding_cases(dtype)
    keep = np.arange(x.size) % 7 > 0
    return x, keep, converted(np.where(keep, -x, 0.3), dtype)


@pytest.mark.parametrize("backend", RUNNING)
def test_every_variant_passes_its_check(projects, backend):
    kernels = projects(backend).manifest(backend)["kernels"]
    statuses = {name: {one["status"] for one in kernel["variants"]} for name, kernel in kernels.items()}
    assert statuses == {"quantise": {"ok"}, "positive": {"ok"}, "masked_max": {"ok"}}


@pytest.mark.parametrize("dtype", FP8)
@pytest.mark.parametrize("backend", RUNNING)
def test_numpy_arrays_and_scalars(projects, backend, dtype):
    kernels, (x, keep, wanted) = projects(backend).load(backend), case(dtype)
    assert_same(kernels["quantise"](x, keep, wanted.dtype.type(0.3), np.True_, T=wanted.dtype), wanted)
    assert_same(kernels["quantise"](x, keep | True, 0, False, T=dtype), converted(x, dtype))
    wide, mask = kernels["positive"](every_value(dtype))
    assert_same(wide, converted(every_value(dtype), "f32"))
    assert_array_equal(mask, wide > 0, strict=True)
    with pytest.raises(kbuild.ArgumentError, match="'negate' is 2, which overflows bool"):
        kernels["quantise"](x, keep, 0, 2, T=dtype)


@pytest.mark.parametrize("dtype", FP8)
@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_torch_tensors(projects, place, dtype):
    torch = pytest.importorskip("torch")
    kernels, (x, keep, wanted) = projects(place).load(), case(dtype)
    element = getattr(torch, DTYPES[dtype].numpy_name)
    arrays = [torch.from_numpy(array).to(place) for array in (x, keep)]
    for quantise in (kernels["quantise"], kernels["quantise"].torch_op()):
        y = quantise(*arrays, 0.3, True, T=element)
        assert y.dtype == element
        assert_same(y.view(torch.uint8).cpu().numpy().view(wanted.dtype), wanted)
    assert torch.equal(kernels["positive"](y)[1], y.float() > 0)


@pytest.mark.parametrize("dtype", FP8)
def test_jax_arrays_by_dlpack_and_under_jit(projects, dtype):
    jax = pytest.importorskip("jax")
    kernels, (x, keep, wanted) = projects("cpu").load(), case(dtype)

    def both(x, keep):
        y = kernels["quantise"](x, keep, 0.3, True, T=dtype)
        return y, kernels["positive"](y)[1]

    with jax.default_device(jax.devices("cpu")[0]):
        for function in (both, jax.jit(both)):
            y, mask = map(np.asarray, function(jax.numpy.asarray(x), jax.numpy.asarray(keep)))
            assert_same(y, wanted)
            assert_array_equal(mask, converted(wanted, "f32") > 0, strict=True)


@pytest.mark.gpu
def test_cupy_masks(projects):
    kernels, (x, keep, wanted) = projects("cuda").load(), case("f8e4m3")
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    y = torch.empty(x.size, dtype=torch.float8_e4m3fn, device="cuda")
    kernels["quantise"](cupy.asarray(x), cupy.asarray(keep), 0.3, True, y)
    assert_same(y.view(torch.uint8).cpu().numpy().view(wanted.dtype), wanted)


def test_exported_c_rounds_scalars_as_python_does(projects, tmp_path):
    c = Exported(projects("cpu").build_dir, tmp_path)
    for dtype in FP8:
        x, keep, wanted = case(dtype)
        y = np.zeros_like(wanted)
        assert c(f"quantise_{dtype}", x, keep, 0.3, c_bool(True), y, x.size) == OK
        assert_same(y, wanted)
        for at, fill in enumerate(x.tolist()):
            assert c(f"quantise_{dtype}", x, keep, fill, c_bool(False), y[at:], 1) == OK
        assert_same(y, converted(x, dtype))


def test_the_probe_finds_a_mask_that_is_never_written_and_a_result_a_few_places_off(project):
    need("cpu")
    project.write("references.py", "def k(x): return x, x > -9")
    project.write(
        "k.c",
        """void k(const float *x, T *y, _Bool *mask, int n) {
          for (int i = 0; i < n; ++i) {
            y[i] = kb_f32_to_f8e4m3(x[i]) + (FAULT == 1 ? 4 : 0);
            if (FAULT != 2) mask[i] = 1;
          }
        }""",
    )
    project.write(
        "k.yaml",
        """
        name: k
        dtypes: [f8e4m3]
        params: {FAULT: [0, 1, 2]}
        args: {x: "in f32[n]", y: "out T[n]", mask: "out bool[n]", n: i32}
        source: k.c
        reference: references.py:k
        workloads: [{n: 100}]
        """,
    )
    project.build(status=1)
    right, rounded, unwritten = project.manifest()["kernels"]["k"]["variants"]
    assert right["status"] == "ok"
    assert "y[" in rounded["reason"] and "mask[0]: got True (never written)" in unwritten["reason"]
