"""What the adjoint of a reduction gives to its terms."""

from collections.abc import Callable
from typing import NamedTuple

from kbuild import ir
from kbuild.tensor import folds, graph
from kbuild.tensor.gradient.adjoints import Adjoint, moved, total, with_new_indices
from kbuild.tensor.graph import Fold, Node, Range

Named = Callable[[Node], Node]
"""Is given each new reduction, for a value that stands for it."""


class Share(NamedTuple):
    term: Node
    ranges: tuple[Range, ...]
    """Those that the term has beside the ranges around the reduction."""
    adjoint: Adjoint


def of_terms(reduction: Node, adjoint: Adjoint, named: Named) -> Share:
    how = reduction.data
    if how.op not in ("sum", "prod"):
        return _of_best(reduction, adjoint, named)
    ranges, names = with_new_indices(reduction.ranges)
    term, condition = (moved(one, names) for one in reduction.args[:2])
    if how.op == "prod":
        parts = zip(("prod", "sum"), without_zeros(reduction.args[0]), strict=True)
        product, zeros = (
            named(graph.reduce(how._replace(op=op), part, reduction.args[1], reduction.ranges))
            for op, part in parts
        )
        adjoint = of_factor(adjoint, term, product, zeros)
    return Share(term, ranges, adjoint.where(condition))


def without_zeros(factor: Node) -> tuple[Node, Node]:
    """The factor with 1 in the place of 0, and 1 where it was so replaced."""
    is_zero = graph.binary("==", factor, 0)
    return graph.select(is_zero, graph.const(1, factor.type), factor), graph.cast(is_zero, ir.I32)


def of_factor(adjoint: Adjoint, factor: Node, product: Node, zeros: Node) -> Adjoint:
    """From the product of the factors that are not 0, and the count of those that are."""
    nothing, is_zero = graph.const(0, factor.type), graph.binary("==", factor, 0)
    with_none, with_one = (
        adjoint.times(graph.select(graph.binary("==", zeros, count), product, nothing)) for count in (0, 1)
    )
    reciprocal = graph.select(is_zero, nothing, graph.const(1, factor.type) // factor)
    return total([with_none.times(reciprocal), with_one.times(graph.cast(is_zero, factor.type))], factor.type)


def _of_best(reduction: Node, adjoint: Adjoint, named: Named) -> Share:
    """One term takes it all. That is found by its position, since a term computed twice may round apart."""
    if reduction.ranges[1:]:
        is_flat = all(one.is_rectangular for one in reduction.ranges)
        reduction = folds.flattened(reduction) if is_flat else graph.nested(reduction, reduction.ranges[:1])
    (term, condition), (own,), (op, name, *_) = reduction.args[:2], reduction.ranges, reduction.data
    if op in ("fmax", "fmin"):
        condition = graph.all_of([condition, graph.unary("!", graph.call("isnan", [term], ir.BOOL))])
    if folds.is_scan(reduction):
        # With no term it is an end of its type, which must not start a range within the term.
        best = graph.extreme(
            "min", graph.extreme("max", named(_latest_record(reduction)), own.low - 1), own.high
        )
    else:
        best = named(graph.reduce(Fold(f"arg{op[-3:]}", f"{name}_at"), term, condition, [own]))
    term, condition = (moved(one, {own.index: best}) for one in (term, condition))
    return Share(term, (), adjoint.where(own.low <= best, best < own.high, condition))


def _latest_record(scan: Node) -> Node:
    """The position of the last term that beats all before it. Unlike an `arg` form, it takes linear time."""
    (term, condition), (own,), (op, name, *_) = scan.args[:2], scan.ranges, scan.data
    other, is_forward = graph.index(own.index.data.name, own.index.type), own.low.is_uniform
    before = Range(other, own.low, own.index) if is_forward else Range(other, own.index + 1, own.high)
    earlier = {own.index: other}
    record = graph.reduce(scan.data, moved(term, earlier), moved(condition, earlier), [before])
    beats = graph.all_of([condition, graph.binary(">" if op == "max" else "<", term, record)])
    return graph.reduce(Fold("max" if is_forward else "min", f"{name}_at"), own.index, beats, [own])
