"""What is stored, how many launches there are, and which accesses are guarded."""

import numpy as np
import pytest
from support import formulas, stage_runner

from kbuild.tensor import graph
from kbuild.tensor.oracle import evaluator

ROWS = "x: in f32[m, n]; y: out f32[m, n]"
UPDATED = "z: inout f32[m, n]"
SOFTMAX = "top[r] = max(x[r, c] for c); total[r] = sum(exp(x[r, c] - top[r]) for c);"


def kernel(args, body):
    lines = "".join(f"\n  {one.strip()}" for one in args.split(";"))
    return formulas.read(f"name: k\nargs:{lines}\ncompute: |\n  {body}")


def assert_right(spec):
    """Point by point, which fails on a stray access or a race."""
    program = formulas.program_of(spec)
    for sizes in ({"m": 3, "n": 4}, {"m": 2, "n": 0}, {"m": 1, "n": 1}):
        rng = np.random.default_rng(0)
        inputs = {
            name: rng.integers(1, 4, [evaluator.number(program, one, sizes) for one in tensor.shape]).astype(
                tensor.type.numpy()
            )
            for name, tensor in program.inputs.items()
        }
        wanted = evaluator.evaluate(program, inputs, sizes)
        arrays = {name: formulas.poisoned(one.shape, one.dtype) for name, one in wanted.items()} | inputs
        got = stage_runner.run(formulas.plan_of(spec), arrays, sizes)
        for name, array in wanted.items():
            np.testing.assert_allclose(got[name], array, rtol=1e-5, atol=1e-6)


DECISIONS = {
    "a chain of maps": (
        ROWS,
        "a[r, c] = x[r, c] + 1; b[r, c] = a[r, c] * a[r, c]; y[r, c] = b[r, c];",
        "map",
        "",
    ),
    "softmax": (ROWS, SOFTMAX + "y[r, c] = exp(x[r, c] - top[r]) / total[r];", "row", ""),
    "a row's result beside its elements": (
        ROWS + "; s: out f32[m]",
        "s[r] = sum(x[r, c] for c); y[r, c] = x[r, c] / s[r];",
        "row",
        "",
    ),
    "two column sums": (
        "x: in f32[m, n]; a: out f32[n]; b: out f32[n]",
        "a[c] = sum(x[r, c] for r); b[c] = max(x[r, c] for r);",
        "column",
        "",
    ),
    "a column's result, used by each row": (
        ROWS,
        "mean[c] = sum(x[r, c] for r) / m; y[r, c] = x[r, c] - mean[c];",
        "column map",
        "mean",
    ),
    "a scan of a normalised row": (
        ROWS,
        "total[r] = sum(x[r, c] for c); cdf[r, c] = sum(x[r, j] for j <= c); y[r, c] = cdf[r, c] / total[r];",
        "scan",
        "",
    ),
    "a scan that is read elsewhere": (
        ROWS,
        "t[r, c] = sum(x[r, j] for j <= c); y[r, c] = t[r, c] - t[r, c - 2];",
        "scan map",
        "t",
    ),
    "a table of sums": (ROWS, "y[r, c] = sum(x[a, b] for a <= r, b <= c);", "scan scan", "y"),
    "a scan of rows' totals": (
        "x: in f32[m, n]; y: out f32[m]",
        "y[r] = sum(x[a, b] for b, a >= r);",
        "row scan",
        "y",
    ),
    "a pixel's channels, moved to the front": (
        "x: in f32[m, n, 3]; y: out f32[3, m, n]",
        "y[k, r, c] = x[r, c, k] * k;",
        "map",
        "",
    ),
    "arrays called in and out": ("in: in f32[n]; out: out f32[n]", "out[i] = in[i];", "map", ""),
    "a transpose": ("x: in f32[m, n]; y: out f32[n, m]", "y[c, r] = x[r, c];", "transpose", ""),
    "a temporary that nothing reads": (ROWS, "t[c] = sum(x[r, c] for r); y[r, c] = x[r, c];", "map", ""),
    "two halves": (
        "x: in f32[m, 2 * n]; w: in f32[n]; y: out f32[m, 2 * n]",
        "y[r, c] = x[r, c + n] * w[c] for c < n; y[r, c + n] = x[r, c] * w[c] for c < n;",
        "map",
        "",
    ),
    "a scatter in place": ("z: inout f32[m]; at: in i32[n]", "z[at[i]] += 1;", "map", ""),
    "a scatter of 16-bit floats": ("z: inout f16[m]; at: in i32[n]", "z[at[i]] += 1;", "map map map", "z"),
    "a row updated in place": (UPDATED, "z[r, c] /= sum(z[r, j] for j);", "row", ""),
    "a reversal in place": (UPDATED, "z[r, c] = z[r, n - 1 - c];", "map map", "z"),
    "each element of a row from all of it, in place": (
        UPDATED,
        "z[r, c] = sum(z[r, j] * c for j < n if j != c) / sum(z[r, j] for j);",
        None,
        None,
    ),
    "a softmax times a square matrix": (
        ROWS + "; w: in f32[n, n]",
        SOFTMAX + "y[r, c] = sum(exp(x[r, j] - top[r]) * w[j, c] for j) / total[r];",
        None,
        None,
    ),
    "copies of a reduction that differ in range": (
        ROWS,
        "y[r, c] = sum(sum(x[r, j] for 1 - a <= j < n + 1 - a) for a < 2);",
        None,
        None,
    ),
    "a scan within a triangle": (
        ROWS,
        "y[r, c] = sum(sum(x[a, j] for j <= c) for a < r);",
        None,
        None,
    ),
    "an index that cancels": (
        ROWS + "; s: out f32[m]",
        "y[r, c] = 0; s[r] = sum(x[r, j - j] for j < n);",
        None,
        None,
    ),
}


@pytest.mark.parametrize("name", [name for name, one in DECISIONS.items() if one[2]])
def test_its_launches_and_what_it_stores(name):
    args, body, kinds, stored = DECISIONS[name]
    plan = formulas.plan_of(kernel(args, body))
    assert [stage.kind for stage in plan.stages] == kinds.split()
    assert [one.name.removesuffix("_stored") for one in plan.scratch] == stored.split()


@pytest.mark.parametrize("name", DECISIONS)
def test_its_stages_give_what_the_evaluator_gives(name):
    assert_right(kernel(*DECISIONS[name][:2]))


def test_elements_that_share_an_input_share_its_load():
    spec = kernel("q: in u8[m, n]; y: out f32[m, 2 * n]", "y[r, c] = q[r, c / 2] >> c % 2 * 4 & 15;")
    (stage,) = formulas.plan_of(spec).stages
    assert (len(stage.stores), len(graph.find("load", *stage.nodes))) == (2, 1)
    assert_right(spec)


def test_a_convolution_loops_over_its_channels_and_not_its_window():
    spec = kernel(
        "x: in f32[m, n]; w: in f32[m, 3]; y: out f32[n]", "y[i] = sum(x[c, i + a - 1] * w[c, a] for c, a);"
    )
    (reduction,) = formulas.plan_of(spec).stages[0].reductions
    assert len(reduction.ranges) == 1
    assert_right(spec)


def is_guarded(subscript):
    spec = kernel("x: in f32[n]; at: in i32[n]; y: out f32[n]", f"y[i] = x[{subscript}];")
    loads = graph.find("load", *formulas.plan_of(spec).stages[0].nodes)
    return any(load.args[0] is not graph.TRUE for load in loads if load.data == "x")


@pytest.mark.parametrize(
    "subscript", ["i", "n - 1 - i", "i / 2", "i >> 1", "(i + 1) % n", "min(i + 1, n - 1)", "max(i - 1, 0)"]
)
def test_a_subscript_that_is_always_in_range_has_no_guard(subscript):
    assert not is_guarded(subscript)


@pytest.mark.parametrize(
    "subscript",
    [
        "i + 1",
        "n - i",
        "2 * i",
        "(i - 1) % n",
        "at[i]",
        "at[i] % n",
        "i * 6364136223846793005 % n",
        "i * i * i * i * i % n",
    ],
)
def test_a_subscript_that_may_stray_or_wrap_has_one(subscript):
    assert is_guarded(subscript)
