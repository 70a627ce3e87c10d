"""Finds the points of some ranges at which subscripts reach a given element, so that no scatter is needed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kbuild.tensor import graph, polynomial
from kbuild.tensor.gradient.adjoints import moved
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.proofs import is_never_negative


class Solution(NamedTuple):
    values: dict[Node, Node]
    """Of the indices that the element settles."""
    ranges: tuple[Range, ...]
    """Of the others."""
    condition: Node


def solve(ranges: Sequence[Range], subscripts: Sequence[Node], places: Sequence[Range]) -> Solution | None:
    """`places` run over the tensor. None if each of its elements would have to search for its points."""
    left, values = {one.index: one for one in ranges}, dict[Node, Node]()
    tests, unsolved = list[Node](), list[Node]()
    for subscript, place in sorted(zip(subscripts, places, strict=True), key=lambda pair: len(pair[0].free)):
        subscript = moved(subscript, values)
        unknown = [one for index, one in left.items() if index in subscript.free]
        found, test = _as_digits(subscript, place, unknown) or _by_stride(subscript, place, unknown)
        (tests if found else unsolved).append(test)
        values = {index: polynomial.normal(moved(value, found)) for index, value in values.items()} | found
        left = {index: one for index, one in left.items() if index not in found}
    left = {
        index: Range(index, moved(low, values), moved(high, values)) for index, low, high in left.values()
    }
    tests, unsolved = ([moved(one, values) for one in own] for own in (tests, unsolved))
    if any(not one.free.isdisjoint(left) for one in unsolved) or not _is_in_order(left):
        return None
    known = {one.index: one for one in places}
    for index, low, high in (one for one in ranges if one.index in values):
        value, low, high = values[index], moved(low, values), moved(high, values)
        for end, slack, test in ((low, value - low, low <= value), (high, high - 1 - value, value < high)):
            if is_never_negative(slack, known | left, value):
                continue
            if end.free.isdisjoint(left):
                tests.append(test)
            elif tighter := _tightened(slack, left, known):
                left[tighter.index] = tighter
            else:
                return None
    return Solution(values, tuple(left.values()), graph.all_of([*tests, *unsolved]))


def in_range(subscripts: Sequence[Node], shape: Sequence[Node], ranges: Sequence[Range]) -> Node:
    known = {one.index: one for one in ranges}
    tests = (
        test
        for at, extent in zip(subscripts, shape, strict=True)
        for slack, test in ((at, graph.binary(">=", at, 0)), (extent - at - 1, at < extent))
        if not is_never_negative(slack, known, at)
    )
    return graph.all_of(tests)


def _is_in_order(ranges: Mapping[Node, Range]) -> bool:
    order = list(ranges)
    return all(
        (low.free | high.free).isdisjoint(order[at:]) for at, (_, low, high) in enumerate(ranges.values())
    )


def _as_digits(
    subscript: Node, place: Range, unknown: Sequence[Range]
) -> tuple[dict[Node, Node], Node] | None:
    """As in `head * width + d`, with `d < width`."""
    for slow, fast in (unknown, unknown[::-1]) if len(unknown) == 2 else ():
        rest = polynomial.normal(subscript - slow.index * fast.high - fast.index)
        if fast.is_rectangular and rest.is_uniform:
            position = polynomial.normal(place.index - rest)
            found = {slow.index: position // fast.high, fast.index: position % fast.high}
            return found, graph.TRUE if graph.is_const(rest, 0) else rest <= place.index
    return None


def _by_stride(subscript: Node, place: Range, unknown: Sequence[Range]) -> tuple[dict[Node, Node], Node]:
    """It settles the index that is likeliest to be long, and leaves that of a window."""
    steps = {one: step for one in unknown if (step := polynomial.stride(subscript, one.index))}
    if not steps or subscript.needs_device:
        return {}, graph.binary("==", subscript, place.index)
    sizes = set(graph.find("size", place.high))

    def likely_length(one: Range) -> tuple[bool, bool]:
        own = graph.find("size", polynomial.normal(one.high - one.low))
        return not sizes.isdisjoint(own), bool(own)

    longest = max(steps, key=likely_length)
    step, distance = steps[longest], place.index - (subscript - longest.index * steps[longest])
    distance = polynomial.normal(distance if step > 0 else graph.unary("-", distance))
    return {longest.index: distance // abs(step)}, graph.binary("==", distance % abs(step), 0)


def _tightened(slack: Node, left: Mapping[Node, Range], known: Mapping[Node, Range]) -> Range | None:
    """The innermost range that the slack depends on, cut to where that is not negative."""
    own = [one for index, one in left.items() if index in polynomial.normal(slack).free]
    if not own or (step := polynomial.stride(slack, own[-1].index)) not in (1, -1):
        return None
    index, low, high = own[-1]

    def extreme(name: str, old: Node, new: Node) -> Node:
        is_tighter = is_never_negative(new - old if name == "max" else old - new, {**known, **left})
        return new if is_tighter else graph.extreme(name, old, new)

    if step == 1:
        return Range(index, extreme("max", low, polynomial.normal(index - slack)), high)
    return Range(index, low, extreme("min", high, polynomial.normal(slack + index + 1)))
