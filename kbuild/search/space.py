"""A space of variants: axes of values, and the constraints on them. A point is an index along each axis."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbuild.core import expr
from kbuild.core.dtypes import Number
from kbuild.search.conditions import holds

Points = NDArray[np.intp]
Axis = Mapping[str, Sequence[Number]]
"""The names that it gives values to, each with one for every index. A launch bound has three."""

# The combinations that constraints may be asked about: about a second.
EFFORT = 2**28
# As many as stay in a processor's cache.
AT_ONCE = 2**16
ENOUGH_SOLUTIONS = 2**16
PAIRS_CHANGED = 2048


class Space:
    def __init__(
        self, axes: Mapping[str, Axis], conditions: Sequence[expr.Expr], effort: int = EFFORT
    ) -> None:
        self.names, self._effort = list(axes), effort
        self.axes = [{name: np.array(values) for name, values in axis.items()} for axis in axes.values()]
        self.shape = [len(next(iter(axis.values()))) for axis in self.axes]
        places = {name: place for place, axis in enumerate(self.axes) for name in axis}
        self._conditions = [(one, {places[name] for name in expr.names(one)}) for one in conditions]

    def allowed(self, points: Points) -> Points:
        values = self._values(range(len(self.axes)), points.T)
        for condition, _ in self._conditions:
            kept = np.broadcast_to(holds(condition, values), len(points))
            points, values = points[kept], {name: one[kept] for name, one in values.items()}
        return points

    def sample(self, rng: np.random.Generator, count: int) -> Points:
        """Up to so many different points, in a random order. A space with no more gives them all."""
        sizes = [len(solutions) for _, solutions in self._groups]
        if (total := math.prod(sizes)) < 2**62:
            chosen = np.unravel_index(rng.choice(total, min(total, count), replace=False), [*sizes, 1])
        else:
            chosen = tuple(rng.integers(size, size=count) for size in sizes)
        points = np.empty((len(chosen[0]), len(self.axes)), np.intp)
        for (places, solutions), own in zip(self._groups, chosen, strict=False):
            points[:, places] = solutions[own]
        return self.allowed(points)

    def neighbours(self, point: Points, rng: np.random.Generator) -> Points:
        """All that differ along one axis, and some that differ along two, as tight constraints demand."""
        axes = np.repeat(np.arange(len(self.shape)), self.shape)
        indices = np.concatenate([np.arange(size) for size in self.shape])
        every = np.arange(len(axes))
        points = np.tile(point, (len(every) + PAIRS_CHANGED, 1))
        for drawn in rng.integers(len(every), size=(2, PAIRS_CHANGED)):
            changes = np.concatenate([every, drawn])
            points[np.arange(len(points)), axes[changes]] = indices[changes]
        return self.allowed(points)

    @cached_property
    def _groups(self) -> list[tuple[list[int], Points]]:
        """The axes that constraints link, each set with its solutions. The sets are independent."""
        groups = [[place] for place in range(len(self.axes))]
        # The axes of the narrowest constraints come first, so that those prune early.
        for places in sorted((places for _, places in self._conditions if places), key=len):
            linked = sorted((one for one in groups if places.intersection(one)), key=len, reverse=True)
            groups = [*(one for one in groups if one not in linked), [at for one in linked for at in one]]
        return [(places, self._solutions(places)) for places in groups]

    def _solutions(self, places: list[int]) -> Points:
        found, count, spent = [np.empty((0, len(places)), np.intp)], 0, 0
        for asked, points in self._extended(np.empty((1, 0), np.intp), places, np.random.default_rng(0)):
            if points.shape[1] == len(places):
                found.append(points)
                count += len(points)
            if count >= ENOUGH_SOLUTIONS or (spent := spent + asked) >= self._effort:
                break
        return np.concatenate(found)

    def _extended(
        self, starts: Points, places: list[int], rng: np.random.Generator
    ) -> Iterator[tuple[int, Points]]:
        """Backtracking, with many partial points at a time. Each step gives its cost and what passed."""
        if (depth := starts.shape[1]) == len(places):
            return
        known, size = places[: depth + 1], self.shape[places[depth]]
        due = [one for one, own in self._conditions if known[-1] in own and own.issubset(known)]
        starts, step = rng.permutation(starts), max(1, AT_ONCE // size)
        for some in (starts[at : at + step] for at in range(0, len(starts), step)):
            values = self._values(known, [*some.T[:, :, None], np.arange(size)])
            passed = np.ones((len(some), size), bool)
            for condition in due:
                passed &= holds(condition, values)
            rows, last = np.divmod(np.flatnonzero(passed), size)
            yield passed.size, (points := np.column_stack([some[rows], last]))
            yield from self._extended(points, places, rng)

    def _values(self, places: Sequence[int], indices: Any) -> dict[str, Any]:
        pairs = zip(places, indices, strict=True)
        return {name: values[own] for place, own in pairs for name, values in self.axes[place].items()}
