"""Whether assignments to parts of a tensor lie apart, and whether together they cover it."""

import itertools
from collections.abc import Sequence

from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Node
from kbuild.tensor.program import Assign


def tiling(updates: Sequence[Assign]) -> tuple[bool, bool]:
    """Whether they lie side by side or interleaved, and whether they then set every element."""
    shape = updates[0].tensor.shape
    pieces = [[_piece(one, at) for at in one.subscripts] for one in updates]
    if not all(one.is_injective for one in updates) or any(None in own for own in pieces):
        return False, False
    axes = [list(dict.fromkeys(filter(None, axis))) for axis in zip(*pieces, strict=True)]
    ends = [_end(axis) for axis in axes]
    if None in ends or len({tuple(own) for own in pieces}) < len(updates):
        return False, False
    is_whole = all(end and polynomial.are_equal(end, extent) for end, extent in zip(ends, shape, strict=True))
    is_plain = all(one.op == "=" and one.condition is graph.TRUE for one in updates)
    is_grid = len(updates) == len(list(itertools.product(*axes)))
    is_box = all(
        sum(one.index in at.free for at in each.subscripts) == 1 for each in updates for one in each.ranges
    )
    return True, is_whole and is_plain and is_grid and is_box


def _piece(assign: Assign, subscript: Node) -> tuple[Node, int, Node] | None:
    """The first value of a subscript, its step, and how many values it has."""
    if subscript.is_uniform:
        return polynomial.normal(subscript), 1, graph.const(1, subscript.type)
    for index, low, high in assign.ranges:
        step = polynomial.stride(subscript, index) if subscript.free == {index} else None
        first = graph.substitute(subscript, {index: low})
        if step and step > 0 and first.is_uniform:
            return polynomial.normal(first), step, polynomial.normal(high - low)
    return None


def _end(pieces: list[tuple[Node, int, Node]]) -> Node | None:
    """Where pieces end that follow on from 0 with no gap and no overlap."""
    first, step, count = pieces[0]
    end = graph.const(0, first.type)
    if step > 1:
        wanted = {
            (graph.const(offset, first.type), step, count) for offset in range(min(step, len(pieces) + 1))
        }
        return count * step if set(pieces) == wanted else None
    left = {
        first: count
        for first, step, count in pieces
        if step == 1 and polynomial.at_least_zero(count) is count
    }
    for _ in pieces:
        if end not in left:
            return None
        end = polynomial.normal(end + left.pop(end))
    return end
