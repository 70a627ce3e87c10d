"""Programs that are long, or that would grow as they are inlined, compile to source of a modest size."""

import numpy as np
import pytest
from support import formulas

from kbuild.tensor.oracle import evaluator

ARGS = '{x: "in f32[n]", at: "in i32[n]", y: "out f16[n]"}'
MAX_SOURCE_BYTES = 400_000


def chain(first, step, count, last="y[i] = t[i];"):
    return f"t[i] = {first}; " + f"{step}; " * count + last


PROGRAMS = {
    "a sum of many terms": "y[i] = " + " + ".join(f"x[i] * {k}" for k in range(1200)) + ";",
    "stencils of stencils": chain("x[i]", "t[i] = t[i - 1] + t[i + 1] for i < n", 24),
    "stencils that load nothing": chain("i for i < n", "t[i] = t[i - 1] ^ t[2 * i] for i < n", 24),
    "squares of squares": chain("x[i]", "t[i] = t[i] * t[i]", 60),
    "a subscript squared again and again": chain("at[i]", "t[i] = t[i] * t[i]", 60, "y[i] = x[t[i]];"),
    "a subscript from a long chain": chain(
        "i for i < n", "t[i] = t[i]" + " + n - i" * 8, 100, "y[i] = x[t[i]];"
    ),
    "conditions that share their parts": chain(
        "x[i] > 0", "t[i] = t[i] && (t[i] && at[i] > 1)", 60, "y[i + 1] = 1 for i < n if t[i];"
    ),
    "pointer jumping": chain("at[i]", "t[i] = t[t[i]]", 24),
    "normalising again and again": chain("x[i]", "s = sum(t[i] for i); t[i] = t[i] / s", 10),
    "scans of scans": chain("x[i]", "t[i] = sum(t[j] for j <= i) for i < n", 8),
    "windows within windows": "y[i] = sum(sum(sum(sum(x[i + a + 2 * b + 3 * c + d] "
    "for a < 20) for b < 20) for c < 20) for d < 20);",
    "many single elements": " ".join(f"y[{k}] = x[{k}] + y[{k} - 1];" for k in range(20)),
    "deep brackets": "y[i] = " + "fabs(" * 90 + "x[i]" + ")" * 90 + ";",
}


@pytest.mark.parametrize("body", PROGRAMS.values(), ids=PROGRAMS)
def test_it_is_evaluated_and_compiled(body):
    kernel = formulas.read(f"name: k\nvector_sizes: [1]\nargs: {ARGS}\ncompute: |\n  {body}")
    inputs = {"x": np.ones(3, np.float32), "at": np.arange(3, dtype=np.int32)}
    assert evaluator.evaluate(formulas.program_of(kernel), inputs, {"n": 3})["y"].shape == (3,)
    (unit,) = formulas.emit_variants(kernel, "cuda").values()
    assert len(unit.text) < MAX_SOURCE_BYTES
