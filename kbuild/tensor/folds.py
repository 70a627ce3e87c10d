"""Other ways to write one reduction."""

from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Node
from kbuild.tensor.program import whole


def is_scan(reduction: Node) -> bool:
    """Whether one end of its range moves and its terms stay, so that one running total serves every range."""
    (term, condition), (one, *others) = reduction.args[:2], reduction.ranges
    moving = one.low.free | one.high.free
    is_fixed = one.low.is_uniform != one.high.is_uniform and moving.isdisjoint(term.free | condition.free)
    return is_fixed and not others and not reduction.data.op.startswith("arg")


def flattened(reduction: Node) -> Node:
    """Over the row-major position in its ranges, which are whole axes."""
    flat = whole("position", polynomial.volume(reduction.ranges))
    places = polynomial.unravel(flat.index, reduction.ranges)
    term, condition = (graph.substitute(one, places) for one in reduction.args[:2])
    return graph.reduce(reduction.data, term, condition, [flat])


def one_scan_at_a_time(reduction: Node) -> Node:
    """A range that an outer index ends gets a reduction of its own, so that a table of sums is linear."""
    ranges, body = reduction.ranges, reduction.args[0].free | reduction.args[1].free
    for one in ranges if len(ranges) > 1 else ():
        moving = one.low.free | one.high.free
        others = {index for each in ranges if each is not one for end in each[1:] for index in end.free}
        is_apart = moving <= reduction.free and moving.isdisjoint(body | others)
        if len(moving) == 1 and is_apart and one.low.is_uniform != one.high.is_uniform:
            return graph.nested(reduction, [one], one_scan_at_a_time)
    return reduction
