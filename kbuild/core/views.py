"""The values that tell a variant where the elements of views lie. The runtime's core works them out.

An element's offset is the sum of its subscripts times the strides. A first axis that stands for several of
the caller's is cut at its periods into digits. The lowest has the axis's stride, and each other one a step.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from kbuild.core import expr
from kbuild.core.records import frozen
from kbuild.core.signature import Argument, Signature

# The most parts of a first axis, when those that lie evenly in memory count as one. The core has it too.
MAX_LEVELS = 6


@frozen
class Layout:
    strides: tuple[str, ...]
    periods: tuple[str, ...] = ()
    """Each divides the next, and all divide the axis. Arrays with the same first axis share them."""
    steps: tuple[str, ...] = ()


@frozen
class Layouts:
    arrays: dict[str, Layout]
    levels: str
    """The most parts that any first axis has in this call."""
    reach: str
    """No sum of the terms of an offset is further from 0."""

    @property
    def names(self) -> tuple[str, ...]:
        """Each array's strides are next to each other here, and so are its periods and its steps."""
        own = (name for one in self.arrays.values() for name in (*one.strides, *one.periods, *one.steps))
        return (*dict.fromkeys(own), self.levels, self.reach)


@lru_cache(maxsize=256)
def layouts(signature: Signature) -> Layouts:
    """Of the `strided` arrays, and if the kernel takes views, of all that have an axis."""
    taken = [*(arg.name for arg in signature.all_args), *signature.sizes, *signature.specialize]
    prefixes = (f"view{number or ''}_" for number in itertools.count())
    prefix = next(one for one in prefixes if not any(name.startswith(one) for name in taken))
    arrays, folded = {}, _folded_axes(signature)
    for arg in signature.arrays:
        if arg.is_strided:
            arrays[arg.name] = Layout(arg.stride_names)
        elif signature.takes_views and arg.shape:
            levels = range(1, MAX_LEVELS if arg.shape[0] in folded else 0)
            arrays[arg.name] = Layout(
                tuple(f"{prefix}{arg.name}_stride{axis}" for axis in range(len(arg.shape))),
                tuple(f"{prefix}period{folded.index(arg.shape[0])}_{level}" for level in levels),
                tuple(f"{prefix}{arg.name}_step{level}" for level in levels),
            )
    return Layouts(arrays, f"{prefix}levels", f"{prefix}reach")


def contiguous_values(signature: Signature, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """What they are for contiguous arrays of these shapes. One that is not among them is empty."""
    found = layouts(signature)
    values = dict.fromkeys(found.names, 0) | {found.levels: 1}
    for name, layout in found.arrays.items():
        shape = shapes.get(name, (0,) * len(layout.strides))
        values |= {stride: math.prod(shape[axis + 1 :]) for axis, stride in enumerate(layout.strides)}
        values |= {period: max(values[period], shape[0], 1) for period in layout.periods}
        values[found.reach] = max(values[found.reach], math.prod(shape) * len(shape))
    return values


def is_flat(signature: Signature, arg: Argument) -> bool:
    """Whether it has one axis, which is not the first of an array that has more."""
    return len(arg.shape) == 1 and not any(
        one.shape[1:] and one.shape[0] == arg.shape[0] for one in signature.arrays
    )


def _folded_axes(signature: Signature) -> list[str]:
    """Leading axes, and the one axis of arrays that callers give in any rank, unlike a row of weights."""
    later = {
        name for arg in signature.arrays for axis in arg.shape[1:] for name in expr.names(expr.parse(axis))
    }
    folded = (
        arg.shape[0]
        for arg in signature.arrays
        if arg.leading_axes != "none"
        or (
            is_flat(signature, arg)
            and later.isdisjoint(names := expr.names(expr.parse(arg.shape[0])))
            and names
        )
    )
    return list(dict.fromkeys(folded))
