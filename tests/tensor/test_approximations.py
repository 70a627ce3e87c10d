"""The cheaper arithmetic that schedules choose keeps its bounds, and its special values."""

import math

import numpy as np
import pytest
from support import formulas
from support.native import RUNNING

from kbuild.core.dtypes import DTYPES

BF16 = DTYPES["bf16"].numpy()


def results(backend, args, body, arrays, sizes, keys=""):
    """Of each variant that takes the sizes."""
    kernel = formulas.read(f"name: k\nargs: {{{args}}}\ncompute: |\n  {body}\n{keys}")
    units = {
        name: one
        for name, one in formulas.emit_variants(kernel, backend).items()
        if formulas.takes(one, sizes)
    }
    assert units
    return [formulas.run(one, arrays, sizes) for one in formulas.compile_variants(backend, units).values()]


@pytest.mark.parametrize("sign", [0, 1, -1])
def test_erf_on_its_way_to_any_bf16_is_within_an_ulp(sign):
    x = np.arange(2**16, dtype=np.uint16).view(BF16)
    body = {0: "erf(x[i])", 1: "1 + erf(x[i])", -1: "1 - erf(x[i])"}[sign]
    arrays = {"x": x, "y": np.zeros_like(x)}
    with np.errstate(invalid="ignore"):
        wanted = np.array([math.erfc(-sign * one) if sign else math.erf(one) for one in x.astype(float)])
    for got in results("cpu", 'x: "in bf16[n]", y: "out bf16[n]"', f"y[i] = {body};", arrays, {"n": x.size}):
        y = got["y"].astype(float)
        # A difference from 1 in f32 has an error of its own.
        np.testing.assert_allclose(y, wanted, rtol=2**-8 + 2**-10, atol=2**-24 if sign else 2**-133)
        assert (np.signbit(y) == np.signbit(wanted))[~np.isnan(wanted)].all()


@pytest.mark.parametrize("backend", RUNNING)
@pytest.mark.parametrize("cols", [pytest.param(4, marks=pytest.mark.slow_on("sycl")), 200])
def test_extremes_that_go_by_whole_vectors_find_the_first_tie_and_the_first_nan(backend, cols):
    rng = np.random.default_rng(cols)
    x = rng.choice([-3, -0.0, 0, 1, 2.5], (40, cols)).astype(np.float32)
    x[:10] = rng.normal(size=(10, cols))
    for row in x[10:30]:
        row[rng.integers(cols, size=2)] = rng.choice([np.nan, -np.nan, np.inf, -np.inf], 2)
    x[30], x[31], x[32, -1] = -np.inf, np.inf, 9
    args = 'x: "in f32[m, n]", at: "out i32[m]", least: "out f32[m]"'
    body = "at[r] = argmax(x[r, c] for c); least[r] = min(x[r, c] for c);"
    keys = "vector_sizes: [4]\nmax_inner_dims: [[8, 4]]"
    arrays = {"x": x, "at": np.zeros(40, np.int32), "least": np.zeros(40, np.float32)}
    for got in results(backend, args, body, arrays, {"m": 40, "n": cols}, keys):
        np.testing.assert_array_equal(got["at"], x.argmax(1))
        np.testing.assert_array_equal(got["least"], x.min(1))
