"""What an oracle wants of one problem, and what else honest rounding may give."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy

import numpy as np

from kbuild.core.dtypes import DTYPES, F64, DType, canonical_dtype
from kbuild.core.manifest import Oracle
from kbuild.probe.inputs import SEED
from kbuild.probe.problems import Array, Problem
from kbuild.probe.tolerance import Tolerance, reduction_length, wrong_places

Arrays = Mapping[str, Array]

# A few other runs only sample what rounding can give, so a result may lie this many spreads beyond them.
SPREADS = 4
NUDGED_RUNS = 10
NUDGE_ULPS = 4
# Ordinary inputs may be large, so they get fewer nudges. Each is made both ways, to cross any near threshold.
ORDINARY_NUDGES = 4
# So much of a nudge takes an input off a threshold that it is exactly on, and across no other.
SLIGHT = 2**-16
# It stands in for zeros and infinities, and keeps a long product where its other factors take it.
NEUTRAL = 0.99
# The roundings of a sum of so many terms are within one nudge.
TERMS_IN_A_NUDGE = 1024
# So many of a reference's own errors are taken as typical of its formula. The rest may be jumps.
TYPICAL_ERRORS = 0.9


def is_not_finite(values: Array) -> Array:
    return np.asarray(~np.isfinite(values))


class Wanted:
    def __init__(
        self,
        oracle: Oracle,
        outputs: Arrays,
        others: Iterable[Arrays] = (),
        most_excused: float = math.inf,
        grids: Mapping[str, tuple[Array, ...]] = {},
    ) -> None:
        """`others` are as right as `outputs`. They are asked for only where a result differs, and in no more
        than `most_excused` elements. An output in `grids` is known only at those places along each axis."""
        self.grids = grids
        self.oracle, self.outputs, self._most_excused = oracle, outputs, most_excused
        self._pending = iter(others)
        self._extremes = {name: (one, one, one) for name, one in outputs.items()}
        """Over all that is known: the least number, the greatest, and NaN where there was one."""
        self._is_undefined: Callable[[Array], Array] | None = None

    def beside(self, others: Iterable[Arrays]) -> "Wanted":
        """The same outputs, with other results that are as right."""
        return Wanted(self.oracle, self.outputs, others, grids=self.grids)

    def undefined_where(self, is_undefined: Callable[[Array], Array] | None) -> "Wanted":
        """The same, but with any result right where the oracle may give such a value."""
        lenient = copy(self)
        lenient._is_undefined = is_undefined
        return lenient

    def wrong_places(self, name: str, got: Array, tolerance: Tolerance) -> Array:
        """The flat indices whose values do not lie between those that rounding can give, or near them."""
        places = wrong_places(got, self.outputs[name], tolerance)
        while 0 < places.size <= self._most_excused:
            places = self._outside(name, got, places, tolerance, 0)
            if places.size and (further := next(self._pending, None)) is not None:
                self._admit(further)
            elif places.size:
                return self._outside(name, got, places, tolerance, SPREADS)
        return places

    def _admit(self, others: Arrays) -> None:
        with np.errstate(all="ignore"):
            for name, (low, high, nan) in self._extremes.items():
                one = others[name]
                self._extremes[name] = np.fmin(low, one), np.fmax(high, one), np.minimum(nan, one)

    def _outside(self, name: str, got: Array, places: Array, tolerance: Tolerance, spreads: int) -> Array:
        known = (self.outputs[name], *self._extremes[name])
        own, others = got[places], np.stack([one.reshape(-1)[places] for one in known])
        with np.errstate(all="ignore"):
            low, high = np.fmin.reduce(others), np.fmax.reduce(others)
            nearest = np.minimum(np.maximum(own, low), high)
            nearest = np.where((own != own) & ~(others != others).any(axis=0), others[0], nearest)
            room = spreads * np.nan_to_num(high.astype(float) - low.astype(float), posinf=0)
            is_excused = np.abs(own.astype(float) - nearest.astype(float)) < room
            is_excused &= own.dtype != np.bool_
            if self._is_undefined:
                is_excused |= self._is_undefined(others.astype(float)).any(axis=0)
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
    is_finer: bool,
) -> Iterator[Arrays]:
    """`outputs` as they would be if the inputs were a few roundings off, which is all that a stable algorithm
    adds. `held_as` is the dtype whose last place a nudge moves, and `function` `is_finer` if it sees less.

    Inputs that are exactly on a threshold would cross it. If it `keeps_ties`, the change that counts is that
    from a first step, which has crossed already, to one nudge further.
    """
    if not (floats := _float_inputs(problem)):
        return
    step = max(held_as(dtype).epsilon for dtype in floats.values())
    terms = max(reduction_length(problem, arg) for arg in problem.arrays if arg.is_output)
    rounding = max(dtype.accumulator.epsilon for dtype in floats.values())
    scale = max(1.0, math.sqrt(terms / TERMS_IN_A_NUDGE)) * rounding / step
    rng = np.random.default_rng(SEED)

    def run(ulps: Arrays, times: float) -> Arrays:
        with np.errstate(all="ignore"):
            moved = {
                name: np.asarray(inputs[name].astype(float) * (1 + times * step * ulps[name]))
                for name in floats
            }
        return function({**inputs, **moved})

    first = 0 if not keeps_ties else SLIGHT if is_finer and F64 not in floats.values() else 1
    for _ in range(NUDGED_RUNS if problem.is_hard else ORDINARY_NUDGES):
        ulps = {name: rng.uniform(-NUDGE_ULPS, NUDGE_ULPS, inputs[name].shape) for name in floats}
        ulps = {name: np.rint(one) if first == 1 else one for name, one in ulps.items()}
        for sign in (1, -1) if first == SLIGHT else (1,):
            near, far = run(ulps, sign * first) if first else outputs, run(ulps, sign * (first + 1))
            yield from either_side(outputs, {name: scale * _distance(near[name], far[name]) for name in far})


def reordered(
    problem: Problem, function: Callable[[Arrays], Arrays], inputs: Arrays, outputs: Arrays
) -> Iterator[Arrays]:
    """In another order, a product may overflow before it meets a zero, or vanish before it meets an infinity.

    That gives NaN. It shows as a result that goes from the one end to the other without such factors.
    """
    extreme = {name: (inputs[name] == 0) | np.isinf(inputs[name]) for name in _float_inputs(problem)}
    if not any(one.any() for one in extreme.values()):
        return
    neutral = {
        name: np.where(at, NEUTRAL, inputs[name]).astype(inputs[name].dtype) for name, at in extreme.items()
    }
    results = dict(outputs)
    for name, other in function({**inputs, **neutral}).items():
        if other.dtype.kind not in "iub":
            own = outputs[name]
            is_flipped = ((own == 0) & np.isinf(other)) | (np.isinf(own) & (other == 0))
            results[name] = np.where(is_flipped, np.nan, own).astype(own.dtype)
    yield results


def _float_inputs(problem: Problem) -> dict[str, DType]:
    dtypes = {arg.name: DTYPES[arg.dtype] for arg in problem.arrays if arg.is_input}
    return {name: dtype for name, dtype in dtypes.items() if dtype.is_float}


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
