"""Ordinary inputs, and keeping any inputs within their domain."""

import math
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from kbuild.core.dtypes import DTYPES, DType, Number
from kbuild.core.probing import Domain
from kbuild.probe.problems import Array, Problem

SEED = 0
# Both signs, past the bend of the usual activations, and off centre so that long sums do not cancel.
FLOAT_RANGE = (-2.0, 3.0)
# Never 0, so that kernels may divide; small, so that sums and products stay in range.
INTEGER_RANGE = (1, 11)
# Larger inputs repeat. The period is prime, so no stride or tile that a wrong index follows can match it.
RANDOM_PERIOD = 1_000_003
# A domain that holds less of the ordinary range than this is drawn from as a whole.
LEAST_OVERLAP = 0.2


def ordinary_values(rng: np.random.Generator, dtype: DType, count: int, inputs: str = "ordinary") -> Array:
    """As f64 or i64. `inputs` may ask for one sign."""
    if dtype.is_float:
        low, high = FLOAT_RANGE
        return rng.uniform(0 if inputs == "positive" else low, 0 if inputs == "negative" else high, count)
    if dtype.kind == "bool":
        return rng.choice({"negative": [0], "positive": [1]}.get(inputs, [0, 1]), size=count)
    factors = {"negative": [-1], "positive": [1]}.get(inputs, [-1, 1])
    factor = rng.choice(factors if dtype.is_signed else [1], size=count)
    return np.asarray(rng.integers(*INTEGER_RANGE, size=count) * factor)


def ordinary_inputs(problem: Problem, made: Mapping[str, Array], domain: Domain) -> dict[str, Array]:
    """All that are not `made`. The same problem always gets the same inputs."""
    rng, inputs = np.random.default_rng(SEED), dict(made)
    for arg in (one for one in problem.arrays if one.is_input and one.name not in made):
        dtype, shape = DTYPES[arg.dtype], problem.shapes[arg.name]
        values = ordinary_values(rng, dtype, min(math.prod(shape), RANDOM_PERIOD), problem.inputs)
        inputs[arg.name] = np.resize(in_domain(values, dtype, domain.get(arg.name), rng), shape)
    return inputs


def in_domain(
    values: Array,
    dtype: DType,
    bounds: tuple[Number, ...] | None,
    rng: np.random.Generator,
    *,
    with_ends: bool = False,
    whole: bool = False,
) -> Array:
    """The values in their dtype, with others for those outside the bounds.

    Those others are near the ordinary range if they can be, unless they are to span the `whole` domain.
    """
    with np.errstate(all="ignore"):
        values = values.astype(dtype.numpy())
        if bounds is None or (own := dtype.within(*bounds)) is None:
            return values
        wide = values.astype(np.float64) if dtype.is_float else values.astype(dtype.storage.numpy())
        outside = ~((wide >= own[0]) & (wide <= own[1]))
        is_finite = all(map(math.isfinite, bounds))
        low, high = own if whole and is_finite else _near_ordinary(dtype, *own, is_finite)
        if dtype.is_float:
            shares = rng.random(count := int(outside.sum()))
            others = np.clip(low * (1 - shares) + high * shares, *own)
        else:
            count = int(outside.sum())
            others = rng.integers(int(low), int(high), count, wide.dtype, endpoint=True)
        if with_ends:
            others[::4], others[2::4] = low, high
        values[outside] = others.astype(dtype.numpy())
    return values


def _near_ordinary(dtype: DType, low: Number, high: Number, is_finite: bool) -> tuple[Number, Number]:
    first, last = FLOAT_RANGE if dtype.is_float else (1 - INTEGER_RANGE[1], INTEGER_RANGE[1] - 1)
    width = last - first
    if min(high, last) - max(low, first) >= LEAST_OVERLAP * width:
        return max(low, first), min(high, last)
    if is_finite:
        return low, high
    reach = width * max(1, min(abs(low), abs(high)))
    return (low, min(high, low + reach)) if abs(low) < abs(high) else (max(low, high - reach), high)


def converted(array: Array, dtype: DType, *, copy: bool = False) -> Array:
    """The array in another dtype, in row-major order. NumPy converts narrow floats slowly, on one core."""
    if array.dtype == dtype.numpy() and array.flags.c_contiguous and not copy:
        return array
    result = np.empty(array.shape, dtype.numpy())

    def convert(to: Array, values: Array) -> None:
        with np.errstate(all="ignore"):
            np.copyto(to, values, casting="unsafe")

    if array.size <= RANDOM_PERIOD:
        convert(result, array)
        return result
    parts = os.cpu_count() or 1
    with ThreadPoolExecutor(parts) as pool:
        list(pool.map(convert, np.array_split(result, parts), np.array_split(array, parts)))
    return result
