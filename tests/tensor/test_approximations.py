"""The cheaper arithmetic that schedules choose keeps its bounds, and its special values."""

import math

import numpy as np
import pytest
from support import formulas

from kbuild.core.dtypes import DTYPES

BF16 = DTYPES["bf16"].numpy()


def results(backend, args, body, arrays, sizes):
    """Of each variant that takes the sizes."""
    kernel = formulas.read(f"name: k\nargs: {{{args}}}\ncompute: |\n  {body}")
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
