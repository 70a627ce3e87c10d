"""Each rule of differentiation against finite differences, and what the derived kernels cost."""

import numpy as np
import pytest
from support import formulas, slopes

from kbuild import SpecError
from kbuild.ir import maths
from kbuild.tensor import graph
from kbuild.tensor.oracle import evaluator
from kbuild.tensor.schedules import mixed

SIZES = {"m": 4, "n": 6, "k": 3, "p": 0.375, "seed": 5}
LINE = "x: in f64[n]; y: out f64[n]"
PAIR = "x: in f64[n]; w: in f64[n]; y: out f64[n]"
ROWS = "x: in f64[m, n]; y: out f64[m, n]"
TO_ROWS = "x: in f64[m, n]; y: out f64[m]"
TOP = "top[r] = max(x[r, c] for c);"
NORM = "x: in f64[m, n]; w: in f64[n]; b: in f64[n]; y: out f64[m, n]"

PROGRAMS = {
    "broadcasts": (
        "x: in f64[m, n]; w: in f64[n]; b: in f64[m]; s: in f64[]; p: f64; y: out f64[m, n]",
        "y[r, c] = x[r, c] * w[c] / (2.5 + b[r]) + s * p + b[r];",
    ),
    "softmax": (ROWS, TOP + "y[r, c] = exp(x[r, c] - top[r]) / sum(exp(x[r, j] - top[r]) for j);"),
    "cross entropy": (
        "x: in f64[m, n]; t: in i32[m]; y: out f64[m]",
        TOP + "y[r] = log(sum(exp(x[r, c] - top[r]) for c)) + top[r] - x[r, t[r]];",
    ),
    "a temperature": (
        TO_ROWS + "; p: f64",
        TOP + "y[r] = p * log(sum(exp((x[r, c] - top[r]) / p) for c)) + top[r];",
    ),
    "a maximum that counts": (ROWS, TOP + "y[r, c] = exp(x[r, c] - top[r]);"),
    "layernorm": (
        NORM,
        "d[r, c] = x[r, c] - sum(x[r, j] for j) / n;"
        "y[r, c] = d[r, c] * rsqrt(sum(d[r, j] * d[r, j] for j) / n) * w[c] + b[c];",
    ),
    "batch norm": (
        NORM,
        "mean[c] = sum(x[r, c] for r) / m; v[c] = sum(pow(x[r, c] - mean[c], 2) for r);"
        "y[r, c] = (x[r, c] - mean[c]) * rsqrt(v[c]) * w[c] + b[c];",
    ),
    "extremes": (
        TO_ROWS,
        "y[r] = max(x[r, c] * x[r, c] for c) - min(x[r, c] for c if c != r) + max(x[a, c] for a, c);",
    ),
    "a product": (TO_ROWS, "y[r] = prod(x[r, c] for c);"),
    "scans": (
        ROWS,
        "y[r, c] = sum(exp(x[r, j]) for j <= c) + sum(x[r, j] for j > c) * sum(x[a, c] for a < r);",
    ),
    "a running product": (ROWS, "y[r, c] = prod(x[r, j] for j <= c);"),
    "running extremes": (ROWS, "y[r, c] = max(x[r, j] for j <= c) * min(x[r, j] for j >= c);"),
    "a table of sums": (ROWS, "y[r, c] = sum(x[a, j] for a <= r, j <= c);"),
    "a gather": ("x: in f64[m, n]; t: in i32[k]; y: out f64[k, n]", "y[i, c] = x[t[i], c];"),
    "a scatter": ("x: in f64[m, n]; t: in i32[m]; y: inout f64[k, n]", "y[t[r], c] -= sin(x[r, c]);"),
    "a scatter of products": (
        "x: in f64[n]; t: in i32[n]; y: inout f64[k]",
        "y[t[i]] *= x[i]; y[i / 2] /= 3 + x[i];",
    ),
    "a part that is overwritten": (PAIR, "y[i] = x[i] * w[i]; y[2 * i] = y[i] * w[i] for i < n / 2;"),
    "sparse rows": (
        "v: in f64[n]; t: in i32[n]; s: in i32[m + 1]; x: in f64[k]; y: out f64[m]",
        "y[i] = sum(v[j] * x[t[j]] for s[i] <= j < s[i + 1]);",
    ),
    "a convolution": (
        "x: in f64[m, n]; w: in f64[3, 3]; y: out f64[m, n]",
        "y[i, j] = sum(x[i + a - 1, j + b - 1] * w[a, b] for a, b);",
    ),
    "a strided convolution": (
        "x: in f64[2 * n]; w: in f64[k]; y: out f64[n]",
        "y[i] = sum(x[2 * i + a] * w[a] for a);",
    ),
    "pooling": (
        "x: in f64[2 * m, 2 * n]; y: out f64[m, n]",
        "y[i, j] = max(x[2 * i + a, 2 * j + b] for a < 2, b < 2);",
    ),
    "a window": (LINE, "y[i] = sum(x[j] * x[i] for i - 2 <= j <= i + 1);"),
    "heads": ("x: in f64[m * n]; y: out f64[m, n]", "y[h, d] = x[h * n + d] * sum(x[h * n + j] for j < n);"),
    "a matrix product": (
        "a: in f64[m, k]; b: in f64[k, n]; w: in f64[n]; y: out f64[m, n]",
        "y[i, j] = tanh(sum(a[i, l] * b[l, j] for l) + w[j]);",
    ),
    "attention": (
        "q: in f64[n, k]; u: in f64[n, k]; v: in f64[n, k]; y: out f64[n, k]",
        "s[i, j] = sum(q[i, d] * u[j, d] for d); top[i] = max(s[i, j] for j <= i);"
        "y[i, d] = sum(exp(s[i, j] - top[i]) * v[j, d] for j <= i) / sum(exp(s[i, j] - top[i]) for j <= i);",
    ),
    "halves": ("x: in f64[m, 2 * n]; y: out f64[m, n]", "y[r, c] = silu(x[r, c]) * x[r, c + n];"),
    "pairs": (
        "x: in f64[m, 2 * n]; w: in f64[n]; y: out f64[m, 2 * n]",
        "y[r, 2 * c] = x[r, 2 * c] - x[r, 2 * c + 1] * w[c] for c < n;"
        "y[r, 2 * c + 1] = x[r, 2 * c + 1] + x[r, 2 * c] * w[c] for c < n;",
    ),
    "dropout": (LINE + "; p: f64; seed: u64", "y[i] = random(seed, i) < 0.3 ? 0 : x[i] / (1 - p);"),
    "an arm that is not chosen": (LINE, "t[i] = sqrt(x[i]); y[i] = x[i] > 0 ? t[i] + log(x[i]) : x[i];"),
    "rounding on the way": (
        "x: in f64[n]; h: out bf16[n]; y: out f64[n]",
        "h[i] = x[i] * 3; y[i] = h[i] * h[i] + (f8e4m3)x[i] * x[i];",
    ),
    "two ends of a line": (LINE, "y[i] = x[n - 1 - i] * x[0] + x[max(i - 1, 0)];"),
}
# Where each function is smooth and finite, if not from 0.1 to 0.9.
DOMAINS = {"acosh": (1.1, 3), "lgamma": (-1.9, 3), "tgamma": (-1.9, 3), "copysign": (-2, 2), "fabs": (-2, 2)}


def kernels_of(args, body, gradients=None, key="compute"):
    declared = dict(one.split(": ") for one in args.split("; "))
    floats = [
        name for name, kind in declared.items() if "f" in kind.split("[")[0] and not kind.startswith("out")
    ]
    lines = "".join(f"  {name}: {kind}\n" for name, kind in declared.items())
    return formulas.read_all(
        f"name: own\nargs:\n{lines}{key}: |\n  {body}\ngradients: [{gradients or ', '.join(floats)}]"
    )


def assert_right(kernels, low=-2, high=2, given=None):
    rng = np.random.default_rng(1)
    inputs = slopes.random_inputs(formulas.program_of(kernels[0]), SIZES, rng, given, low, high)
    assert slopes.assert_agree(kernels, SIZES, inputs, rng) == slopes.DIRECTIONS * len(kernels[0].gradients)


def stages_of(name, place=1):
    return formulas.plan_of(kernels_of(*PROGRAMS[name])[place]).stages


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_gradient_agrees_with_finite_differences(name):
    assert_right(kernels_of(*PROGRAMS[name]))


@pytest.mark.parametrize("name", sorted(maths.BUILTINS - maths.PREDICATES))
def test_every_function_has_its_slope_in_both_forms(name):
    operands = ["x", "w", "x"][: maths.ARITIES[name]]
    for key, at in (("compute", "[i]"), ("elementwise", "")):
        body = f"y{at} = w{at} * {name}({', '.join(one + at for one in operands)});"
        assert_right(kernels_of(PAIR, body, key=key), *DOMAINS.get(name, (0.1, 0.9)))


@pytest.mark.parametrize("name", ["a product", "a running product"])
def test_a_product_has_a_gradient_at_zeros(name):
    x = np.arange(1.0, 25).reshape(4, 6) / 9
    x[1, 2] = x[2, 1] = x[2, 4] = 0
    assert_right(kernels_of(*PROGRAMS[name]), given={"x": x})


@pytest.mark.parametrize("body", ["y[i] = sigmoid(x[i]);", "e[i] = exp(-x[i]); y[i] = x[i] / (1 + e[i]);"])
def test_a_sigmoid_has_a_finite_slope_where_its_exponential_overflows(body):
    program, x = formulas.program_of(kernels_of(LINE, body)[1]), np.array([-1e4, -800, 0, 800, 1e4, -1e300])
    assert np.isfinite(evaluator.evaluate(program, {"x": x, "grad_y": np.ones(6)}, SIZES)["grad_x"]).all()


@pytest.mark.parametrize("name", ["softmax", "cross entropy", "a temperature", "attention"])
def test_a_maximum_that_cancels_takes_no_gradient(name):
    assert "argmax" not in [
        one.data.op for stage in stages_of(name) for one in graph.find("reduce", *stage.nodes)
    ]


@pytest.mark.parametrize("name", ["scans", "a running product", "running extremes", "a table of sums"])
def test_the_gradient_of_a_scan_takes_linear_time(name):
    reductions = graph.find("reduce", *(one for stage in stages_of(name) for one in stage.nodes))
    assert all(each.is_rectangular for one in reductions for each in one.ranges)


@pytest.mark.parametrize("name", ["softmax", "cross entropy", "halves", "dropout"])
def test_it_is_one_launch_with_no_atomics(name):
    (stage,) = stages_of(name)
    assert not any(store.is_atomic for store in stage.stores)


def test_a_norms_rows_and_columns_are_summed_together():
    stages = stages_of("layernorm")
    assert len(stages) == 2 and mixed.find(stages)


def test_statistics_are_saved_just_where_that_saves_a_pass():
    assert [len(kernels_of(*PROGRAMS[name])) for name in ("softmax", "layernorm", "halves")] == [2, 2, 2]
    saving = kernels_of(*PROGRAMS["cross entropy"])[2].signature
    assert [arg.shape for arg in saving.args if arg.name.startswith("saved_")] == [("m",), ("m",)]
    assert [one.kind for one in stages_of("cross entropy", 3)] == ["map"]


@pytest.mark.parametrize(
    ("args", "key", "body", "gradients", "message", "line"),
    [
        (LINE, "compute", "y[i] = x[i];", "z", "'z' is not one of the kernel's `args`", 7),
        (LINE, "compute", "y[i] = x[i];", "y", "'y' is not a float input", 7),
        ("x: in i32[n]; y: out f32[n]", "compute", "y[i] = x[i];", "x", "'x' is not a float input", 7),
        ("x: in f32[n]; y: out i32[]", "compute", "y = argmax(x[i] for i);", "x", "no output is a float", 7),
        (
            LINE,
            "compute",
            "y[i] = (int)x[i] + (x[i] > 0);",
            "x",
            "no float output varies smoothly with 'x'",
            7,
        ),
        (
            LINE,
            "compute",
            "y[i] = as_f64(as_i64(x[i]) >> 1);",
            "x",
            "a float's bits cannot be differentiated",
            6,
        ),
        (LINE, "elementwise", "y = x; while (y > 1) y /= 2;", "x", "a loop or a local array cannot be", 6),
        (LINE + "; grad_y: f32", "compute", "y[i] = x[i];", "x", "needs the name 'grad_y'", 8),
        (LINE + "; p: f32; q: f32 = 2 * p", "compute", "y[i] = x[i] * q;", "p", "derived scalar 'q'", 9),
    ],
)
def test_what_cannot_be_differentiated_is_a_located_error(args, key, body, gradients, message, line):
    with pytest.raises(SpecError, match=message) as caught:
        kernels_of(args, body, gradients, key)
    assert [one.span.line for one in caught.value.diagnostics] == [line]
