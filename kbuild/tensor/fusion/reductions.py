"""Puts reductions into the forms that the later steps know: written out, a scan, or a tensor of their own."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from kbuild import ir
from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import Assign, Tensor

# A window of 5 x 5, or of 3 x 3 x 3, is written out, so that its neighbouring elements share loads.
MAX_WRITTEN_OUT = 27
# In all its terms together, or windows within windows would multiply.
MAX_WRITTEN_NODES = 768
_OPERATORS = {"sum": "+", "prod": "*", "any": "||", "all": "&&"}


def identity(op: str, type: ir.Type) -> Node:
    if op in _OPERATORS:
        return graph.const(op in ("prod", "all"), type)
    low, high = (-math.inf, math.inf) if type.is_float else type.limits
    return graph.const(low if op.endswith("max") else high, type)


def combined(op: str, a: Node, b: Node) -> Node:
    if op in _OPERATORS:
        return graph.binary(_OPERATORS[op], a, b)
    if op in ("max", "min") and a.type.is_float:
        return graph.call(f"{op}imum", [a, b], a.type)
    return graph.extreme(op.removeprefix("f"), a, b)


def counted(reduction: Node) -> Node:
    """Its term, or the identity where its condition fails."""
    term, condition = reduction.args[:2]
    return graph.select(condition, term, identity(reduction.data.op, term.type))


def write_out_small(assign: Assign, is_kept_whole: Callable[[Node], bool]) -> Assign:
    """Also nests a reduction whose ranges depend on each other. One that `is_kept_whole` keeps its window."""

    def change(one: Node) -> Node:
        if one.kind != "reduce" or one.data.op.startswith("arg"):
            return one
        first, *others = one.ranges
        if any(not end.free.isdisjoint(one.args[2::3]) for each in others for end in each[1:]):
            return change(graph.nested(one, [first], change))
        lengths = [polynomial.constant(polynomial.of(each.high - each.low)) for each in one.ranges]
        long = [each for each, length in zip(one.ranges, lengths, strict=True) if length is None]
        if 0 < len(long) < len(lengths) and _has_window(one, long) and not is_kept_whole(one):
            nested = graph.nested(one, long, change)
            return one if graph.find("reduce", nested.args[0]) else nested
        count = math.prod(max(1, n or 0) for n in lengths)
        if None in lengths or count > MAX_WRITTEN_OUT:
            return one
        varying = (part for part in graph.walk(counted(one)) if not part.free.isdisjoint(one.args[2::3]))
        if count * sum(1 for _ in varying) > MAX_WRITTEN_NODES:
            return one
        total = None
        for steps in itertools.product(*(range(n or 0) for n in lengths)):
            term = counted(one)
            for each, step in reversed(list(zip(one.ranges, steps, strict=True))):
                term = graph.with_own_indices(term, each.index)
                term = graph.substitute(term, {each.index: polynomial.normal(each.low + step)})
            total = combined(one.data.op, total, term) if total else term
        return total or identity(one.data.op, one.type)

    return assign.map(graph.rewriter(change))


def _has_window(reduction: Node, long: Sequence[Range]) -> bool:
    """Whether its other indices slide along some subscript, as a convolution's do."""
    short = set(reduction.args[2::3]).difference(one.index for one in long)
    subscripts = (at for read in graph.find("read", reduction.args[0]) for at in read.args[1:])
    return any(at.free & short and at.free & reduction.free for at in subscripts)


def find_scans(assign: Assign) -> Assign:
    """A reduction from the start of an axis up to an index over it, or from the index to the end."""
    axes = assign.axes

    def change(one: Node) -> Node:
        if one.kind != "reduce" or len(one.ranges) > 1 or one.data.op.startswith("arg"):
            return one
        (index, low, high), term = one.ranges[0], counted(one)
        is_reversed = high.is_uniform
        moving = low if is_reversed else high
        along = next(iter(moving.free), None)
        if len(moving.free) != 1 or along not in axes or along in term.free:
            return one
        if not one.free <= axes.keys():
            return one  # it could not be stored, and a scan stands nowhere but along a stage's own range
        offset = polynomial.constant(polynomial.of(moving - axes[along].index))
        is_whole = polynomial.are_equal(high, axes[along].high) if is_reversed else graph.is_const(low, 0)
        if offset not in (0, 1) or not is_whole:
            return one
        how = one.data._replace(is_reversed=is_reversed, is_exclusive=offset == is_reversed)
        along = axes[along].index
        # A reduction within it may run along another axis, now that all of its indices are axes.
        term = graph.rewriter(change)(graph.substitute(term, {index: along}))
        return graph.node("scan", one.type, [term, along], how)

    return assign.map(graph.rewriter(change))


def name_reductions(assign: Assign) -> Iterator[Assign]:
    """Gives each a tensor, so that storing it is the same choice as storing a temporary."""
    axes, made = assign.axes, list[Assign]()

    def change(one: Node) -> Node:
        if one.kind not in ("reduce", "scan") or not one.free <= axes.keys():
            return one
        ranges = tuple(each for index, each in axes.items() if index in one.free)
        tensor = Tensor(
            one.data.name, one.type, tuple(polynomial.at_least_zero(each.high) for each in ranges)
        )
        indices = tuple(each.index for each in ranges)
        marked = graph.node(one.kind, one.type, one.args, one.data._replace(origin=tensor))
        made.append(Assign(tensor, ranges, indices, marked, assign.span))
        return tensor.read(*indices)

    changed = assign.map(graph.rewriter(change))
    yield from made
    yield changed
