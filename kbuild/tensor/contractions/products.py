"""Reads sums as matrix products: which indices are rows and columns, and which factors make each side."""

from collections.abc import Sequence
from typing import NamedTuple

from kbuild import ir
from kbuild.tensor import factoring, graph, polynomial
from kbuild.tensor.contractions import terms
from kbuild.tensor.contractions.forms import Axis, Contraction, Operand, Product
from kbuild.tensor.contractions.terms import Ends
from kbuild.tensor.factoring import Factor
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.stages import Store
from kbuild.tensor.graph import Node, Range

# Their sums share a thread's registers.
MAX_PRODUCTS = 3
TYPES = (ir.F32, ir.F64, ir.I32)


class Sum(NamedTuple):
    """A reduction on the indices that it shares with others."""

    reduction: Node
    varying: list[Factor]
    fixed: list[Factor]
    """Those that are the same all along the depth."""
    condition: Node


def on_shared_indices(reductions: Sequence[Node], type: ir.Type) -> tuple[list[Range], list[Sum]] | None:
    """None unless they are plain sums over the same ranges."""
    first = reductions[0]
    for one in reductions:
        is_alike = one.type == first.type and [own[1:] for own in one.ranges] == [
            own[1:] for own in first.ranges
        ]
        if not is_alike or one.data.op != "sum" or one.type not in TYPES or graph.find("reduce", *one.args):
            return None
    ranges = [own._replace(index=graph.index(own.index.data.name, type)) for own in first.ranges]
    shared, sums = {own.index for own in ranges}, []
    for one in reductions:
        term, condition = one.args[:2]
        for old, new in zip(one.ranges, ranges, strict=True):
            term, condition = (terms.at_index(part, old.index, new.index) for part in (term, condition))
        parts = factoring.factors(stages.with_normal_offsets(term))
        fixed = [part for part in parts if shared.isdisjoint(part.value.free)]
        sums.append(Sum(one, [part for part in parts if part not in fixed], fixed, condition))
    return ranges, sums


def sides(one: Sum, row: Node, column: Node) -> tuple[list[Factor], list[Factor]] | None:
    """A factor that needs neither index joins the side that has its others, or that is computed anyway."""
    left, right = ([part for part in one.varying if index in part.value.free] for index in (row, column))
    if not (left and right) or row in factoring.free(right):
        return None
    for part in (part for part in one.varying if part not in (*left, *right)):
        fits_left, fits_right = (part.value.free <= factoring.free(side) for side in (left, right))
        (right if fits_right and (not fits_left or len(right) > len(left)) else left).append(part)
    return left, right


def find(outer: Sequence[Range], stores: Sequence[Store], type: ir.Type, wide: ir.Type) -> Contraction | None:
    """`type` is that of offsets, and `wide` that of a body's own indices."""
    reductions = terms.outermost(*(one for store in stores for one in store.nodes))
    shared = on_shared_indices(reductions, type) if 0 < len(reductions) <= MAX_PRODUCTS else None
    if shared is None or (shared[0][1:] and not all(one.is_rectangular for one in shared[0])):
        return None
    pairs = ((row, column) for column in reversed(outer) for row in reversed(outer) if row is not column)
    found = (_along(outer, stores, *shared, row.index, column.index, wide) for row, column in pairs)
    return next(filter(None, found), None)


def _along(
    outer: Sequence[Range],
    stores: Sequence[Store],
    ranges: list[Range],
    sums: list[Sum],
    row: Node,
    column: Node,
    wide: ir.Type,
) -> Contraction | None:
    type, index = ranges[0].index.type, ranges[0].index
    split = [found for one in sums if (found := sides(one, row, column))]
    if len(split) < len(sums) or any(one.condition is not sums[0].condition for one in sums):
        return None
    # What leaves terms out goes to the side that it varies with, or to both.
    masks = [list[Node](), list[Node]()]
    ends = Ends.of(ranges[0], [], index, wide)
    for low_or_high, name in ((ends.lows, "min"), (ends.highs, "max")):
        for end in (one for one in low_or_high if {row, column} & one.free):
            test = graph.binary(">=" if name == "min" else "<", index, terms.narrowed(end, type))
            hull = terms.extreme(end, [one for one in outer if one.index in (row, column)], name)
            if hull is None or {row, column} <= end.free:
                return None
            masks[column in end.free].append(test)
            field = "lows" if name == "min" else "highs"
            ends = ends._replace(**{field: getattr(ends, field) - {end} | {hull}})
    for test in graph.conjuncts(sums[0].condition):
        if {row, column} <= test.free:
            return None
        for side, other in enumerate((column, row)):
            masks[side] += [test] * (other not in test.free)
    lefts, rights = (
        [
            terms.masked(factoring.product(pair[side], sums[0].reduction.type), graph.all_of(mask))
            for pair in split
        ]
        for side, mask in enumerate(masks)
    )
    on_left, on_right, in_ends = (
        frozenset().union(*(one.free for one in own)) for own in (lefts, rights, ends.lows | ends.highs)
    )
    if column in on_left or row in on_right:
        return None
    rows, columns = (
        Axis.of([one for one in outer if one.index in own - other - in_ends], type)
        for own, other in ((on_left, on_right), (on_right, on_left))
    )
    depth = Axis.of(narrowed(ranges), type) if ranges[1:] else terms.depth_axis(index, ends, ())
    products, results = [], {}
    for one, left, right in zip(sums, lefts, rights, strict=True):
        result = graph.index(one.reduction.data.name, one.reduction.type)
        products.append(Product(result, Operand(left, rows, depth), Operand(right, columns, depth)))
        results[one.reduction] = with_fixed(result, one.fixed, has_terms(one.reduction))
    return Contraction(
        tuple(one for one in outer if one.index not in rows.indices | columns.indices),
        rows,
        columns,
        depth,
        tuple(products),
        tuple(store.map(lambda one: graph.substitute(one, results)) for store in stores),
        masks_by_zeros=masks[0] != masks[1],
    )


def narrowed(ranges: Sequence[Range]) -> list[Range]:
    """Rectangular ones, with ends of their indices' type."""
    return [
        Range(index, graph.const(0, index.type), terms.narrowed(polynomial.at_least_zero(high), index.type))
        for index, _, high in ranges
    ]


def has_terms(reduction: Node) -> Node:
    return graph.all_of(one.low < one.high for one in reduction.ranges)


def with_fixed(total: Node, fixed: Sequence[Factor], is_full: Node) -> Node:
    """A sum of no terms is 0, whatever they would have been multiplied by."""
    value = factoring.product(fixed, total.type, total)
    return graph.select(is_full, value, graph.const(0, total.type)) if fixed else total
