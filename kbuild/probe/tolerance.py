"""How close is right."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kbuild.core.dtypes import DTYPES, F32, F64, DType
from kbuild.core.probing import ProbeSpec
from kbuild.core.signature import Argument
from kbuild.probe.problems import Array, Problem

# Room for a GPU's maths functions and for a reference that rounds too. Narrower floats get one unit in the
# last place.
ARITHMETIC_RTOL = {F32: 2e-5, F64: 1e-12}
# A GPU may flush an f32 below this to zero.
SMALLEST_NORMAL_F32 = 2**-126
# The typical value is read from this many elements.
SAMPLE = 1 << 14
# Fewer results than this may all be near zero by chance, so they do not show what is typical.
FEW = 32


class Tolerance(NamedTuple):
    rtol: float
    atol: float


DIFFERENCES = Tolerance(2**-10, 2**-15)


def _typical(array: Array, quantile: float = 0.5) -> float:
    """A magnitude that neither a few huge values nor many zeros distort."""
    with np.errstate(invalid="ignore"):
        sample = np.abs(array.reshape(-1)[:: array.size // SAMPLE | 1].astype(np.float64))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    rank = int(quantile * (sample.size - 1))
    return float(np.partition(sample, rank)[rank]) if sample.size else 0.0


def reduction_length(problem: Problem, output: Argument) -> int:
    """The most terms that an output is likely to sum: a row, a size it lacks, or its share of an input."""
    count = max(1, math.prod(problem.shapes[output.name]))
    inputs = [problem.shapes[arg.name] for arg in problem.arrays if arg.is_input]
    rows = [max(shape) for shape in inputs if len(shape) > 1]
    return max([1, *rows, *(math.prod(shape) // count for shape in inputs)])


def _default_rtol(problem: Problem, output: Argument, rounding: float) -> float:
    dtype = DTYPES[output.dtype]
    if not dtype.is_float:
        return 0.0
    inputs = [DTYPES[arg.dtype] for arg in problem.arrays if arg.is_input and DTYPES[arg.dtype].is_float]
    coarsest = min((one.accumulator for one in (dtype, *inputs)), key=lambda one: one.bits)
    growth = coarsest.epsilon * math.sqrt(reduction_length(problem, output))
    return max(dtype.epsilon, ARITHMETIC_RTOL[coarsest]) + growth + rounding


class Tolerances:
    """The tolerances of one case. Its edge sizes come first, and show how large each output tends to be."""

    def __init__(self, testing: ProbeSpec) -> None:
        self._testing = testing
        self._largest_at_edges: dict[str, float] = {}

    def of(
        self, problem: Problem, wanted: Mapping[str, Array], *, is_rough: bool, rounding: float = 0.0
    ) -> dict[str, Tolerance]:
        """`rounding` is a matrix unit's. It adds to kbuild's own tolerance, and never to a spec's."""
        if problem.is_differenced:
            return {name: self._on_differences(problem, one, rounding) for name, one in wanted.items()}
        return {
            arg.name: self._on_hard_input(problem, arg, wanted[arg.name], is_rough, rounding)
            if problem.is_hard and DTYPES[arg.dtype].is_float
            else self._on_ordinary_input(problem, arg, wanted[arg.name], rounding)
            for arg in problem.arrays
            if arg.name in wanted
        }

    def _on_differences(self, problem: Problem, wanted: Array, rounding: float) -> Tolerance:
        """It is to tell a wrong formula. The kernel may start from results that the forward pass rounded."""
        roundings = (DTYPES[arg.dtype].epsilon for arg in problem.arrays if DTYPES[arg.dtype].is_float)
        rtol = max(DIFFERENCES.rtol, 2 * max(roundings) + rounding, self._testing.rtol or 0)
        return Tolerance(rtol, max(DIFFERENCES.atol, rtol * _typical(wanted, 1), self._testing.atol or 0))

    def _on_ordinary_input(
        self, problem: Problem, output: Argument, wanted: Array, rounding: float
    ) -> Tolerance:
        rtol = _default_rtol(problem, output, rounding) if self._testing.rtol is None else self._testing.rtol
        if self._testing.atol is not None:
            return Tolerance(rtol, self._testing.atol)
        return Tolerance(
            rtol, rtol * self._magnitude(problem, output, wanted) + _smallest(DTYPES[output.dtype])
        )

    def _on_hard_input(
        self, problem: Problem, output: Argument, wanted: Array, is_rough: bool, rounding: float
    ) -> Tolerance:
        """A spec's tolerance is for ordinary magnitudes, so here it can only add to the default.

        A result counts on the scale of ordinary ones, unless all are smaller. Even then it does where the
        arithmetic `is_rough`, or the spec has a tolerance: approximations are right only on that scale.
        """
        given = Tolerance(self._testing.rtol or 0, self._testing.atol or 0)
        rtol, floor = (
            max(_default_rtol(problem, output, rounding), given.rtol),
            self._largest_at_edges.get(output.name),
        )
        floor = min(floor or 1.0, 1.0)
        if not (is_rough or given.rtol):
            floor = min(floor, _typical(wanted, 1) or floor)
        magnitude = max(_typical(wanted), floor)
        return Tolerance(rtol, max(given.atol, rtol * magnitude + _smallest(DTYPES[output.dtype])))

    def _magnitude(self, problem: Problem, output: Argument, wanted: Array) -> float:
        typical, seen = _typical(wanted), self._largest_at_edges.get(output.name, 0.0)
        if problem.is_edge:
            self._largest_at_edges[output.name] = max(seen, typical)
        if wanted.size >= FEW:
            return typical
        is_always_small = not problem.is_edge and 0 < seen < 1
        return max(typical, seen if is_always_small else 1.0)


def _smallest(dtype: DType) -> float:
    """Results so near zero that the type, or a GPU that flushes them, cannot tell them from it."""
    return max(dtype.format.decode(1), SMALLEST_NORMAL_F32) if dtype.format and dtype != F64 else 0.0


def wrong_places(got: Array, wanted: Array, tolerance: Tolerance) -> Array:
    """The flat indices at which two arrays differ by too much. NaN is right only where NaN is wanted."""
    got, wanted = got.reshape(-1), wanted.reshape(-1)
    if got.dtype == np.bool_:  # NumPy takes any byte but 0 for true, the poison included
        got, wanted = got.view(np.uint8), wanted.view(np.uint8)
    with np.errstate(all="ignore"):
        unequal = np.flatnonzero(got != wanted)
        if not (tolerance.rtol or tolerance.atol) and got.dtype.kind in "iu":
            return unequal
        ours, theirs = got[unequal].astype(np.float64), wanted[unequal].astype(np.float64)
        is_close = np.isfinite(theirs) & (
            np.abs(ours - theirs) <= tolerance.atol + tolerance.rtol * np.abs(theirs)
        )
    return unequal[~(is_close | (np.isnan(ours) & np.isnan(theirs)))]
