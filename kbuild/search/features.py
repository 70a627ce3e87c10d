"""Points as the model sees them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kbuild.search.model import Floats
from kbuild.search.space import Points, Space


class Features:
    def __init__(self, space: Space) -> None:
        self._tables = [
            np.column_stack([*_columns(axis), np.empty((size, 0))]) for axis, size in _sized(space)
        ]
        self._oddness = [np.sum(list(map(_is_odd, axis.values())), 0) for axis in space.axes]

    def of(self, points: Points) -> Floats:
        return np.asarray(np.hstack([table[own] for table, own in zip(self._tables, points.T, strict=True)]))

    def oddness(self, points: Points) -> Floats:
        """How many of a point's whole values are no power of two. Hardware mostly likes those less."""
        return np.asarray(sum(odd[own] for odd, own in zip(self._oddness, points.T, strict=True)))


def _sized(space: Space) -> Iterator[tuple[Mapping[str, Any], int]]:
    return zip(space.axes, space.shape, strict=True)


def _is_odd(values: Any) -> Any:
    if values.dtype.kind != "i":
        return np.zeros(len(values))
    return ((values > 0) & (values & (values - 1) != 0)).astype(float)


def _columns(axis: Mapping[str, Any]) -> Iterator[Floats]:
    """Each value's size, and whether it is a power of two. A launch bound's product counts too."""
    varying = [values for values in axis.values() if np.ptp(values)]
    for values in [*varying, *[np.prod(varying, 0)] * (len(varying) > 1)]:
        size = np.log(values) if values.min() > 0 else np.searchsorted(np.unique(values), values)
        for column in (size, *[_is_odd(values)] * (len(np.unique(values)) > 2)):
            if np.ptp(column):
                yield (column - column.min()) / np.ptp(column)
