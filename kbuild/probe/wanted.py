"""What an oracle wants of one problem, and what else honest rounding may give."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy

import numpy as np

from kbuild.core.dtypes import DTYPES, DType, canonical_dtype
from kbuild.core.manifest import Oracle
from kbuild.probe.inputs import SEED
from kbuild.probe.problems import Array, Problem
from kbuild.probe.tolerance import Tolerance, reduction_length, wrong_places

Arrays = Mapping[str, Array]

# A few other runs only sample what rounding can give, so a result may lie this many spreads beyond them.
SPREADS = 4
NUDGED_RUNS = 10
NUDGE_ULPS = 4
# The roundings of a sum of so many terms are within one nudge.
TERMS_IN_A_NUDGE = 1024
# So many of a reference's own errors are taken as typical of its formula. The rest may be jumps.
TYPICAL_ERRORS = 0.9


class Wanted:
    def __init__(self, oracle: Oracle, outputs: Arrays, others: Iterable[Arrays] = ()) -> None:
        """`others` are as right as `outputs`. They are asked for only where a result differs."""
        self.oracle, self.outputs = oracle, outputs
        self._pending, self._known = iter(others), [outputs]
        self._is_finite_only = False

    def finite_only(self) -> "Wanted":
        """The same, but with any result right where the oracle may give an infinity or a NaN."""
        lenient = copy(self)
        lenient._is_finite_only = True
        return lenient

    def wrong_places(self, name: str, got: Array, tolerance: Tolerance) -> Array:
        """The flat indices whose values do not lie between those that rounding can give, or near them."""
        places = wrong_places(got, self.outputs[name], tolerance)
        while places.size:
            places = self._outside(name, got, places, tolerance, 0)
            if places.size and (further := next(self._pending, None)) is not None:
                self._known.append(further)
            elif places.size:
                return self._outside(name, got, places, tolerance, SPREADS)
        return places

    def _outside(self, name: str, got: Array, places: Array, tolerance: Tolerance, spreads: int) -> Array:
        own, others = got[places], np.stack([one[name].reshape(-1)[places] for one in self._known])
        with np.errstate(all="ignore"):
            low, high = np.fmin.reduce(others), np.fmax.reduce(others)
            nearest = np.minimum(np.maximum(own, low), high)
            nearest = np.where((own != own) & ~(others != others).any(axis=0), others[0], nearest)
            room = spreads * np.nan_to_num(high.astype(float) - low.astype(float), posinf=0)
            is_excused = np.abs(own.astype(float) - nearest.astype(float)) < room
            is_excused &= own.dtype != np.bool_
            if self._is_finite_only:
                is_excused |= ~np.isfinite(others.astype(float)).all(axis=0)
        wrong = wrong_places(own, nearest, tolerance)
        return np.asarray(places[wrong[~is_excused[wrong]]])


def nudged(
    problem: Problem,
    function: Callable[[Arrays], Arrays],
    inputs: Arrays,
    outputs: Arrays,
    *,
    held_as: Callable[[DType], DType],
    keeps_ties: bool,
) -> Iterator[Arrays]:
    """`outputs` as they would be if the inputs were a few roundings off, which is all that a stable algorithm
    adds. `held_as` says how finely `function` takes each dtype.

    Inputs that are exactly on a threshold would cross it. If it `keeps_ties`, the change that counts is that
    between one nudge and twice the nudge, which have both crossed.
    """
    floats = {
        arg.name: DTYPES[arg.dtype] for arg in problem.arrays if arg.is_input and DTYPES[arg.dtype].is_float
    }
    if not floats:
        return
    step = max(held_as(dtype).epsilon for dtype in floats.values())
    terms = max(reduction_length(problem, arg) for arg in problem.arrays if arg.is_output)
    rounding = max(dtype.accumulator.epsilon for dtype in floats.values())
    scale = max(1.0, math.sqrt(terms / TERMS_IN_A_NUDGE)) * rounding / step
    rng = np.random.default_rng(SEED)

    def run(ulps: Arrays, times: int) -> Arrays:
        with np.errstate(all="ignore"):
            moved = {
                name: np.asarray(inputs[name].astype(float) * (1 + times * step * ulps[name]))
                for name in floats
            }
        return function({**inputs, **moved})

    for _ in range(NUDGED_RUNS):
        ulps = {name: rng.uniform(-NUDGE_ULPS, NUDGE_ULPS, inputs[name].shape) for name in floats}
        ulps = {name: np.rint(one) if keeps_ties else one for name, one in ulps.items()}
        near, far = run(ulps, 1) if keeps_ties else outputs, run(ulps, 1 + keeps_ties)
        yield from either_side(outputs, {name: scale * _distance(near[name], far[name]) for name in outputs})


def rounded_elsewhere(outputs: Arrays, precise: Arrays) -> Iterator[Arrays]:
    """The errors that a formula makes in one element, it may make in any, with another maths library."""
    floats = (name for name, one in outputs.items() if one.size and one.dtype.kind not in "iub")
    errors = {name: np.quantile(_distance(outputs[name], precise[name]), TYPICAL_ERRORS) for name in floats}
    return either_side(precise, errors)


def either_side(outputs: Arrays, distances: Mapping[str, Array | np.floating]) -> Iterator[Arrays]:
    for sign in (-1, 1):
        yield {name: _moved(one, sign * distances.get(name, 0.0)) for name, one in outputs.items()}


def _distance(first: Array, second: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(np.abs(first.astype(float) - second.astype(float)), posinf=0))


def _moved(values: Array, by: Array | np.floating | float) -> Array:
    with np.errstate(all="ignore"):
        moved = values.astype(float) + by
        if values.dtype.kind not in "iub":
            return np.asarray(moved).astype(values.dtype)
        low, high = DTYPES[canonical_dtype(values.dtype.name) or ""].limits
        return np.where(np.abs(by) < 0.5, values, np.clip(np.rint(moved), low, high).astype(values.dtype))
