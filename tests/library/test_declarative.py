"""`elementwise` and `reduce` bodies, built for each backend and called at awkward sizes."""

import numpy as np
import pytest
from support.native import RUNNING
from support.projects import Project, need
from support.sampling import is_sampled

import kbuild

SPECS = """
x-matrix: &matrix
  dtypes: [f32]
  vector_sizes: [4]
  max_inner_dims: [32]

kernels:
  - name: two_outputs
    <<: *matrix
    max_inner_dims: [8, 2]
    args: {i: "in T[n]", first: "in T[]", lane: i32, tile: "out T[n]", above: "out u8[n]"}
    elementwise: |
      const ACC shifted = i - first;  // the names clash with the template's own
      if (shifted > lane) { tile = shifted; above = 1; } else tile = -shifted / n
    workloads: [{n: 1, lane: 1}]

  - name: filled
    <<: *matrix
    args: {x: "in T[n]", y: "out T[n] = -inf", sign: "out i32[n] = -1", half_y: "out f16[n] = 0.1"}
    elementwise: if (x <= 0) continue; y = x; sign = 1; half_y = x / 2

  - name: in_acc
    dtypes: [f16]
    args: {x: "in T[n]", y: "out T[n]"}
    elementwise: y = (x * 60000.0 + 0.25) / 60000.0

  - name: broadcast
    <<: *matrix
    args:
      x: in T[b, rows, cols]
      by_column: in T[cols]
      by_row: in T[b, rows]
      y: out T[b, rows, cols]
    elementwise: y = x * by_row + by_column

  - name: dot
    <<: *matrix
    args: {x: "in T[n]", y: "in T[n]", product: "out T[]"}
    reduce: {product: sum(x * y)}

  - name: spread
    <<: *matrix
    dtypes: [i32]
    args: {x: "in T[rows, cols]", width: "out T[]"}
    reduce: {low: min(x), high: max(x)}
    elementwise: width = high - low

  - name: masked_max
    <<: *matrix
    args: {top: "out i32[1]", mask: "in u32[n]", x: "in i32[n]"}
    reduce: {top: "max(mask ? x : -100)"}

  - name: standardise
    <<: *matrix
    args: {x: "in T[n]", y: "out T[n]", mean: "out T[]"}
    reduce: {total: sum(x), worst: max(fabs(x - total / n))}
    elementwise: mean = total / n; y = (x - mean) / (1 + worst)

  - &centre_rows
    name: centre_rows
    <<: *matrix
    max_inner_dims: [8, 4]
    params: {KEEP: [2]}
    args: {x: "in T[rows, cols]", y: "out T[rows, cols]", least: "out T[rows]", mean: "out T[rows, 1]"}
    reduce: {least: min(x), total: sum(x - least)}
    elementwise: mean = least + total / cols; y = x - mean

  - {<<: *centre_rows, name: centre_streamed_rows, max_inner_dims: [4, 2], params: {}}
  - {<<: *centre_rows, name: centre_split_rows, max_inner_dims: [4], params: {SPLIT: [70]}}

  - &rescale
    name: rescale_kept_rows
    <<: *matrix
    dtypes: [i32]
    max_inner_dims: [4, 2]
    params: {KEEP: [2]}
    args: {x: "inout T[b, rows, cols]", weight: "in T[cols]", shift: "in T[b, rows]"}
    reduce: {total: sum(x * weight)}
    elementwise: x = 1000 * x * weight / total + shift

  - {<<: *rescale, name: rescale_split_rows, params: {KEEP: [2], SPLIT: [20]}}

  - name: remainders
    <<: *rescale
    args: {x: "inout T[rows, cols]"}
    reduce: {total: sum(1000 / x)}
    elementwise: x = total % x

  - name: row_totals
    <<: *rescale
    max_inner_dims: [1, 4]
    args: {x: "in T[rows, cols]", divisor: "inout T[rows]"}
    reduce: {total: sum(x % divisor)}
    elementwise: divisor = total

  - name: extremes
    <<: *matrix
    params: {SPLIT: [4]}
    args: {x: "in T[rows, cols]", min: f32, max: "out T[rows]"}
    reduce: {max: "max(fmax(x, min))"}

  - name: kept_axpy
    <<: *matrix
    params: {KEEP: [3]}
    args: {x: "in T[n]", y: "inout T[n]"}
    elementwise: y += 2 * x

  - name: own_params
    <<: *matrix
    params: {KEEP: [-2], SPLIT: [0.5]}
    args: {x: "in T[n]", total: "out T[]"}
    reduce: {total: sum(x * KEEP * SPLIT)}
"""

LENGTHS = [1, 3, 127, 128, 129, 70001]

# Each kernel is a run of the compiler. These are the ones that the `representative` tests call.
REPRESENTATIVES = ["-k", "filled", "-k", "standardise"]
pytestmark = pytest.mark.slow_on("sycl", "opencl")
# SYCL meets formulas in the tests of `compute`.
representative = pytest.mark.slow_on("sycl")


@pytest.fixture(scope="module", params=RUNNING)
def kernels(request, tmp_path_factory):
    need(request.param)
    project = Project(tmp_path_factory.mktemp("declarative"))
    project.write("kernels.yaml", SPECS)
    project.write("kbuild.yaml", "defaults: {views: false}")
    project.build(*REPRESENTATIVES * is_sampled(request.param), targets=[request.param], probe=False)
    return project.load(request.param)


def values(*shape):
    return np.random.default_rng(sum(shape)).uniform(-2, 3, shape).astype(np.float32)


def assert_close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("n", [0, *LENGTHS])
def test_statements_may_branch_use_any_name_and_set_several_outputs(kernels, n):
    x = values(n)
    tile, above = kernels["two_outputs"](x, np.array(0.5, np.float32), 1)
    assert_close(tile, np.where(x - 0.5 > 1, x - 0.5, (0.5 - x) / max(n, 1)))
    assert above.tolist() == (x - 0.5 > 1).tolist()


@representative
def test_a_filled_output_starts_as_its_fill_even_when_it_is_the_input(kernels):
    x = np.array([-1, 2, 0, 4, -5], np.float32)
    _, sign, half_y = kernels["filled"](x, y=x)
    assert x.tolist() == [-np.inf, 2, -np.inf, 4, -np.inf]
    assert sign.tolist() == [-1, 1, -1, 1, -1]
    assert half_y.tolist() == np.array([0.1, 1, 0.1, 2, 0.1], np.float16).tolist()


def test_16_bit_floats_are_computed_in_f32(kernels):
    x = np.array([2, -3, 100], np.float16)
    assert kernels["in_acc"](x).tolist() == x.tolist()


@pytest.mark.parametrize("cols", [0, 1, 7, 8, 260])
def test_inputs_broadcast_along_rows_and_columns(kernels, cols):
    x, by_column, by_row = values(2, 3, cols), values(cols), values(2, 3)
    assert_close(kernels["broadcast"](x, by_column, by_row), x * by_row[..., None] + by_column)


@pytest.mark.parametrize("n", [0, *LENGTHS, 1_100_003])
def test_a_dot_product_is_right_at_any_length_and_the_same_every_time(kernels, n):
    x = values(n + 1)
    assert_close(kernels["dot"](x[:n], x[1:]), x[:n].astype(float) @ x[1:])
    assert kernels["dot"](x, x) == kernels["dot"](x, x)


def test_an_output_of_one_element_makes_a_reduction_span_every_axis(kernels):
    x = np.arange(-700, -700 + 31 * 17, dtype=np.int32).reshape(31, 17)
    assert kernels["spread"](x) == 31 * 17 - 1


def test_signed_values_keep_their_order_beside_an_unsigned_array(kernels):
    assert kernels["masked_max"](mask=np.array([1, 1, 0], np.uint32), x=np.array([-3, 5, 9], np.int32)) == [5]


@pytest.mark.parametrize("n", LENGTHS)
@representative
def test_later_reductions_and_the_last_step_see_earlier_ones(kernels, n):
    x = values(n)
    y, mean = kernels["standardise"](x)
    assert_close(mean, x.mean())
    assert_close(y, (x - x.mean()) / (1 + abs(x - x.mean()).max()))


ROW_FORMS = ["centre_rows", "centre_streamed_rows", "centre_split_rows"]


@pytest.mark.parametrize("name", ROW_FORMS)
def test_rows_shorter_and_longer_than_a_groups_part_are_right(kernels, name):
    for shape in [(0, 4), (1, 1), (5, 3), (9, 60), (4, 64), (3, 68), (2, 1001), (1, 4484), (71, 132)]:
        x = values(*shape)
        y, least, mean = kernels[name](x)
        assert_close(least, x.min(axis=1))
        assert_close(mean, x.mean(axis=1, keepdims=True))
        assert_close(y, x - x.mean(axis=1, keepdims=True))


@pytest.mark.parametrize("name", ROW_FORMS)
def test_an_empty_row_gives_the_identity(kernels, name):
    _, least, _ = kernels[name](values(3, 0))
    assert least.tolist() == [np.inf] * 3


@pytest.mark.parametrize("name", ["rescale_kept_rows", "rescale_split_rows"])
def test_rows_are_updated_in_place_once_however_few_threads_they_need(kernels, name):
    for shape in [(1, 1, 1), (1, 3, 4), (3, 3, 20), (1, 5, 33), (2, 2, 700)]:
        rng = np.random.default_rng(0)
        x, weight, shift = (rng.integers(1, 9, own, np.int32) for own in (shape, shape[-1:], shape[:-1]))
        wanted = 1000 * x * weight // (x * weight).sum(-1, keepdims=True) + shift[..., None]
        kernels[name](x, weight, shift)
        np.testing.assert_array_equal(x, wanted)


@pytest.mark.parametrize("n", [0, 383, 384, 385, 5000])
def test_a_thread_may_keep_several_vectors_of_an_elementwise_kernel(kernels, n):
    x, y = values(n), values(n)[::-1].copy()
    wanted = y + 2 * x
    kernels["kept_axpy"](x, y)
    assert_close(y, wanted)


def test_a_partly_filled_group_runs_no_code_on_values_that_are_already_overwritten(kernels):
    x = np.tile(np.array([1, 2, 5, 10], np.int32), (3, 1))
    assert kernels["remainders"](x).tolist() == [[0] * 4] * 3
    divisor = np.array([7, 2, 7], np.int32)
    assert kernels["row_totals"](np.full((3, 8), 7, np.int32), divisor).tolist() == [0, 8, 0]


def test_arguments_may_be_called_min_and_max(kernels):
    x = values(3, 9)
    assert_close(kernels["extremes"](x, 2.7), np.maximum(x.max(axis=1), 2.7))


def test_a_param_that_the_body_names_is_not_a_knob(kernels):
    assert kernels["own_params"](np.arange(5, dtype=np.float32)) == -10


@pytest.mark.parametrize(
    ("args", "body", "message"),
    [
        ('y: "out f32[n]", z: "out f32[n]"', "elementwise: y = x", "the output 'z' is never assigned"),
        ('y: "out f32[m]"', "elementwise: y = x", r"'y' has the shape \[m\], which does not fit \[n\]"),
        ('y: "out f32[n]"', "elementwise: y = x; }", "'}' cannot stand here"),
        ('y: "out f32[n]"', "elementwise: x = y", r"k\.yaml:3:\d+: error"),
        (
            'y: "out T[n]", a: T',
            "elementwise: y = a\ndtypes: [f32, i32]\nworkloads: [{n: 1, a: .inf}]",
            "'a' may be an integer, so it cannot be inf",
        ),
        ('y: "out f32[n]"', "reduce: {y: sum(x)}", "names both a reduction and an array"),
        ('y: "out f32[]"', "reduce: {y: sum(x) + max(x)}", r"'\)' cannot stand here"),
        ('y: "out f32[]"', "reduce: {y: mean(x)}", r"sum\(...\), max\(...\) or min\(...\)"),
    ],
)
def test_a_body_that_does_not_fit_its_arguments_is_a_spec_error(project, args, body, message):
    project.write("k.yaml", f'name: k\nargs: {{x: "in f32[n]", {args}}}\n{body}')
    with pytest.raises(kbuild.SpecError, match=message):
        kbuild.build(project.specs, build_dir=project.build_dir, targets="wgpu", compile=False)
