"""`...rows`, and the extra leading axes that `elementwise` and `reduce` take without it."""

import json
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.exports import OK, Exported
from support.projects import Project, need

import kbuild

SPECS = """
kernels:
  - name: pick
    dtypes: [f32]
    args:
      x: in T[...rows, cols]
      place: in i32[...rows]
      picked: out T[...rows]
      doubled: out T[...rows, cols]
      flat: out T[rows, cols]
    compute: |
      picked[r] = x[r, place[r]];
      doubled[r, c] = 2 * x[r, c];
      flat[r, c] = x[r, c];
    vector_sizes: [1]
  - name: scaled_total
    dtypes: [f32]
    args:
      x: in T[rows, cols]
      by_row: in T[rows]
      by_column: in T[cols]
      total: out T[rows]
    reduce:
      total: sum(x * by_row * by_column)
    vector_sizes: [1]
  - name: shift
    dtypes: [f32]
    args:
      x: inout T[batch, rows, cols]
      by_row: in T[batch, rows, 1]
    elementwise: x += by_row
    vector_sizes: [1]
  - name: square
    dtypes: [f32]
    args:
      x: inout T[n, n]
    elementwise: x *= x
    vector_sizes: [1]
  - name: first
    dtypes: [f32]
    args:
      x: in T[... rows, cols]
      y: out T[...rows]
    source: first.okl
"""
FIRST = """
@kernel void first(const int rows, const int cols, const T *x, T *y) {
  for (int r = 0; r < rows; ++r; @tile(32, @outer, @inner)) y[r] = x[r * cols];
}
"""
LEADING = [(), (6,), (2, 3), (3, 2), (1, 2, 1, 3), (2, 0)]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    need("cpu")
    project = Project(tmp_path_factory.mktemp("leading"))
    project.write("kernels.yaml", SPECS)
    project.write("first.okl", FIRST)
    project.build(probe=False)
    kbuild.bundle([project.build_dir], project.root / "app.kbundle")
    return project


@pytest.fixture(scope="module")
def kernels(compiled):
    return kbuild.load(compiled.root / "app.kbundle")


def counted(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def arguments(leading):
    return counted(*leading, 4), np.array(counted(*leading) % 4, np.int32)


def check_pick(results, x, place):
    wanted = [np.take_along_axis(x, place[..., None], -1)[..., 0], 2 * x, x.reshape(-1, 4)]
    for got, own in zip(results, wanted, strict=True):
        assert_array_equal(np.asarray(got), own, strict=True)


@pytest.mark.parametrize("leading", LEADING)
def test_outputs_get_the_leading_axes_back(kernels, leading):
    x, place = arguments(leading)
    for _ in range(4):  # a repeated call takes a shorter way
        check_pick(kernels["pick"](x, place), x, place)
    check_pick(kernels["pick"].bind(x, place)(), x, place)
    assert kernels["pick"].select(x, place).entrypoint_name.startswith("pick_f32")
    assert_array_equal(kernels["first"](x), x[..., 0], strict=True)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"place": (3, 2)}, r"'place' has the leading axes \(3, 2\) and 'x' has \(2, 3\)"),
        ({"place": (6,)}, r"'place' has the leading axes \(6,\)"),
        ({"doubled": (6, 4)}, r"'doubled' has the leading axes \(6,\)"),
        ({"doubled": (2, 3, 5)}, r"\[\.\.\.rows, cols\] with rows=6, cols=4"),
        ({"flat": (2, 3, 4)}, r"must be \[rows, cols\]"),
        ({"x": ()}, r"'x' has the shape \(\), and must be \[\.\.\.rows, cols\]"),
    ],
)
def test_arrays_that_share_leading_axes_must_have_the_same(kernels, shapes, message):
    given = {
        name: np.zeros(shape, np.int32 if name == "place" else np.float32)
        for name, shape in ({"x": (2, 3, 4), "place": (2, 3)} | shapes).items()
    }
    with pytest.raises(kbuild.ArgumentError, match=message):
        kernels["pick"](**given)


def test_a_stated_size_is_the_product(kernels):
    assert kernels["first"](counted(2, 3, 4), rows=6).shape == (2, 3)
    with pytest.raises(kbuild.ArgumentError, match="rows=2"):
        kernels["first"](counted(2, 3, 4), rows=2)


def test_the_short_forms_take_extra_leading_axes(kernels):
    x, by_row, by_column = counted(2, 3, 4), counted(2, 3), counted(4)
    total = kernels["scaled_total"](x, by_row, by_column)
    assert_array_equal(total, (x * by_row[..., None] * by_column).sum(-1), strict=True)
    shifted = kernels["shift"](counted(5, 2, 3, 4), counted(5, 2, 3, 1))
    assert_array_equal(shifted, counted(5, 2, 3, 4) + counted(5, 2, 3, 1), strict=True)
    with pytest.raises(kbuild.ArgumentError, match="'by_row' has the leading axes"):
        kernels["scaled_total"](x, counted(3, 2), by_column)


def test_without_extra_axes_an_array_of_one_axis_still_has_any_rank(kernels):
    assert kernels["scaled_total"](counted(6, 4), counted(6, 1), counted(2, 2)).shape == (6, 1)


def test_the_short_forms_take_no_fewer_axes_and_no_more_of_a_square(kernels):
    with pytest.raises(kbuild.ArgumentError, match=r"must be \[rows, cols\]"):
        kernels["scaled_total"](counted(4), counted(1), counted(4))
    with pytest.raises(kbuild.ArgumentError, match=r"must be \[n, n\]"):
        kernels["square"](counted(2, 2, 4))


def test_torch_gets_them_back_from_calls_and_from_compiled_ops(kernels):
    torch = pytest.importorskip("torch")
    op, graphs = kernels["pick"].torch_op(), []

    def counting(graph, _inputs):
        graphs.append(graph)
        return graph

    traced = torch.compile(lambda *own: op(*own), fullgraph=True, dynamic=True, backend=counting)
    for leading in [(2, 3), (3, 2), (5, 7), ()]:
        x, place = arguments(leading)
        tensors = torch.from_numpy(x), torch.from_numpy(place)
        for function in [*[kernels["pick"]] * 4, traced]:
            check_pick(function(*tensors), x, place)
        torch.library.opcheck(op.op, tensors, test_utils=("test_faketensor",))
    assert len(graphs) == 2, "one for each rank"
    tensors = tuple(map(torch.from_numpy, (counted(2, 3, 4), counted(2, 3), counted(4))))
    torch.library.opcheck(kernels["scaled_total"].torch_op().op, tensors, test_utils=("test_faketensor",))


@pytest.mark.parametrize("leading", [(), (2, 3)])
def test_jax_gets_them_back_inside_jit_and_out(kernels, leading):
    jax = pytest.importorskip("jax")
    x, place = arguments(leading)
    with jax.default_device(jax.devices("cpu")[0]):
        for function in (kernels["pick"], jax.jit(lambda *own: kernels["pick"](*own))):
            check_pick(function(jax.numpy.asarray(x), jax.numpy.asarray(place)), x, place)


def test_exported_c_takes_their_product(compiled, tmp_path):
    exported, x, y = Exported(compiled.build_dir, tmp_path), counted(2, 3, 4), counted(2, 3)
    assert exported("first_f32", x, y, 6, 4) == OK
    assert_array_equal(y, x[..., 0])
    assert "first(x: in f32[...rows, cols], y: out f32[...rows])" in (tmp_path / "k.h").read_text()


def test_the_stored_shape_holds_plain_sizes_which_any_reader_of_the_format_takes(compiled):
    with zipfile.ZipFile(compiled.root / "app.kbundle") as archive:
        assert json.loads(archive.read("bundle.json"))["schema"] == 1
        x, _ = json.loads(archive.read("kernels/first.json"))["signature"]["args"]
    assert (x["shape"], x["leading_axes"]) == (["rows", "cols"], "any")
