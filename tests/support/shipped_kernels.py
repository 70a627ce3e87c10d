"""For each kernel of specs/: inputs at awkward sizes, and what it must give, in NumPy and float64."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kbuild.core.dtypes import DTYPES

ROWS, COLS, EPS = (2, 3), 37, 0.125
# The relative error of one rounding, and for f32 of a few.
ERROR_ALLOWED = {"float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7, "float8_e4m3fn": 2**-4}


class Expectation(NamedTuple):
    wanted: Callable
    inputs: dict
    """A shape stands for random floats."""


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def rmsnorm(x, weight, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight


def silu(x):
    return x / (1 + np.exp(-x))


def rope(x, cos, sin):
    turned = (x[..., :9] + 1j * x[..., 9:]) * (cos + 1j * sin)[..., None, :]
    return np.concatenate([turned.real, turned.imag], -1)


def stencil(x, rate):
    padded = np.pad(x, 1, mode="edge")
    return x + rate * (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] - 4 * x)


def quantise_rows(x):
    scale = np.abs(x).max(-1) / 448
    return x / scale[..., None], scale


def csr_matvec(values, columns, starts, x):
    return np.array([part.sum() for part in np.split(values * x[columns], starts[1:-1])])


X, IMAGES, PICKED = (*ROWS, COLS), (2, 5, 3, 7), np.int64([[0, 36, 7], [7, 7, 20]])
EXPECTATIONS = {
    "add_rmsnorm": Expectation(
        lambda x, residual, weight, eps: (rmsnorm(x + residual, weight, eps), x + residual),
        {"x": X, "residual": X, "weight": (COLS,), "eps": EPS},
    ),
    "argmax": Expectation(lambda x: x.argmax(-1), {"x": X}),
    "axpy": Expectation(lambda alpha, x, y: alpha * x + y, {"alpha": 1.5, "x": X, "y": X}),
    "cast": Expectation(lambda x: x, {"x": X}),
    "channel_mean": Expectation(lambda x: x.mean((0, 2, 3)), {"x": IMAGES}),
    "column_sum": Expectation(lambda x: x.sum(0), {"x": (70, COLS)}),
    "cross_entropy": Expectation(
        lambda logits, target: -np.log(np.take_along_axis(softmax(logits), target[..., None], -1)[..., 0]),
        {"logits": X, "target": PICKED},
    ),
    "csr_matvec": Expectation(
        csr_matvec,
        {
            "values": (50,),
            "columns": np.arange(50, dtype=np.int32) * 7 % 11,
            "starts": np.int32([0, 3, 3, 4, 50]),
            "x": (11,),
        },
    ),
    "cumsum": Expectation(lambda x: x.cumsum(-1), {"x": X}),
    "embedding": Expectation(lambda table, ids: table[ids], {"table": (COLS, 19), "ids": PICKED}),
    "gelu": Expectation(lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2, {"x": X}),
    "histogram": Expectation(
        lambda x, low, scale, bins: np.array([(np.floor((x - low) * scale) == i).sum() for i in range(bins)]),
        {"x": X, "low": -1.0, "scale": 2.0, "bins": 5},
    ),
    "layernorm": Expectation(
        lambda x, weight, bias, eps: rmsnorm(x - x.mean(-1, keepdims=True), weight, eps) + bias,
        {"x": X, "weight": (COLS,), "bias": (COLS,), "eps": EPS},
    ),
    "matmul": Expectation(lambda a, b: a @ b, {"a": (5, COLS), "b": (COLS, 19)}),
    "nchw_to_nhwc": Expectation(lambda x: x.transpose(0, 2, 3, 1), {"x": IMAGES}),
    "quantise_rows": Expectation(quantise_rows, {"x": X}),
    "rmsnorm": Expectation(rmsnorm, {"x": X, "weight": (COLS,), "eps": EPS}),
    "rope": Expectation(rope, {"x": (*ROWS, 5, 18), "cos": (*ROWS, 9), "sin": (*ROWS, 9)}),
    "scale": Expectation(lambda x, factor: x * factor, {"x": X, "factor": 3.0}),
    "silu_mul": Expectation(lambda gate, up: silu(gate) * up, {"gate": X, "up": X}),
    "softmax": Expectation(softmax, {"x": X}),
    "stencil": Expectation(stencil, {"x": (5, COLS), "rate": 0.125}),
    "sum": Expectation(lambda x: x.sum(), {"x": X}),
    "swiglu": Expectation(lambda x: silu(x[..., :COLS]) * x[..., COLS:], {"x": (*ROWS, 2 * COLS)}),
    "transpose": Expectation(lambda a: a.T, {"a": (5, COLS)}),
}


def check_kernel(kernel):
    """In each of its dtypes."""
    expectation, rng = EXPECTATIONS[kernel.name], np.random.default_rng(0)
    for types in {str(one.dtypes): one.dtypes for one in kernel.variants}.values():
        given, wide = dict(expectation.inputs), dict(expectation.inputs)
        for name, shape in expectation.inputs.items():
            if isinstance(shape, tuple):
                # Sixteenths, so that every dtype holds them and their sums exactly.
                wide[name] = rng.integers(-32, 48, shape) / 16
                given[name] = wide[name].astype(DTYPES[types["T"]].numpy())
        results, wanted = kernel(**given, **types), expectation.wanted(**wide)
        pairs = zip(results, wanted, strict=True) if isinstance(wanted, tuple) else [(results, wanted)]
        for got, own in pairs:
            assert got.shape == own.shape
            assert (got.dtype.kind in "iu") == (own.dtype.kind in "iu")
            rtol = ERROR_ALLOWED.get(got.dtype.name, 0)
            np.testing.assert_allclose(got.astype(float), own, rtol, atol=2e-6, err_msg=str(types))
