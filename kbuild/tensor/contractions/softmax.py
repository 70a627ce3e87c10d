"""Reads a product whose left side is made from another product's rows, by way of their `max` and sums.

The rule is that of online softmax. A sum of `exp(a - m) * f`, with `m` the greatest `a` of the row, can be
taken relative to the greatest so far. Factors that are the same all along the row come out of it, and
`exp(a - g)`, with any `g` of the row, has the factor `exp(m - g)`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from kbuild import ir
from kbuild.tensor import factoring, graph, polynomial
from kbuild.tensor.contractions import products, terms
from kbuild.tensor.contractions.forms import Axis, Contraction, Operand, Product, Softmax, Total
from kbuild.tensor.contractions.terms import Ends
from kbuild.tensor.factoring import Factor
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.stages import Store
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import whole

_NAN, _ZERO = graph.const(math.nan, ir.F32), graph.const(0, ir.F32)
_BASES = {"exp": 1.0, "quick_exp": 1.0, "exp2": math.log(2)}


class _Unfit(Exception):
    pass


class _Row(NamedTuple):
    """One reduction along the row."""

    result: Node
    stated: Ends
    """Where it has terms."""
    hidden: Ends
    """Where their `a` is not minus infinity."""
    exponent: Node | None
    parts: list[Factor]
    is_greatest: bool = False
    is_shifted: bool = False
    """Whether it subtracts something other than `m`."""


def find(outer: Sequence[Range], stores: Sequence[Store], type: ir.Type, wide: ir.Type) -> Contraction | None:
    try:
        return _Reader(outer, stores, type, wide).contraction()
    except _Unfit:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _Unfit


def _peeled(value: Node, otherwise: float) -> tuple[Node, list[Node]]:
    """What it is where some conditions hold, if it is `otherwise` elsewhere."""
    conditions = []
    while value.kind == "select" and any(graph.is_const(arm, otherwise) for arm in value.args[1:]):
        test, then, other = value.args
        is_then = graph.is_const(other, otherwise)
        conditions.append(test if is_then else _negated(test))
        value = then if is_then else other
    return value, conditions


def _negated(test: Node) -> Node:
    opposites = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
    if test.kind == "binary" and test.data == "||":
        return graph.all_of(map(_negated, test.args))
    if test.kind == "binary" and test.data in opposites and test.args[0].type.is_integer:
        return graph.binary(opposites[test.data], *test.args)
    return graph.unary("!", test)


def _exponential(value: Node) -> tuple[Node, Node, float]:
    """`a`, `g` and `c` of `exp((a - g) * c)`, where `c` is a positive constant."""
    _require(value.kind == "call" and value.data in _BASES)
    parts, scale = factoring.factors(value.args[0]), _BASES[value.data]
    for number, divides in (one for one in parts if one.value.kind == "const"):
        _require(0 < number.data < math.inf)
        scale *= 1 / number.data if divides else number.data
    (difference, divides), *others = [one for one in parts if one.value.kind != "const"]
    _require(not (divides or others) and difference.kind == "binary" and difference.data == "-")
    return difference.args[0], difference.args[1], scale


def _is_rounding(value: Node) -> bool:
    """Whether it goes to a 16-bit float and back, as a matrix unit's operand does anyway."""
    is_twice = value.kind == "cast" and value.args[0].kind == "cast"
    return is_twice and value.args[0].type.is_float and value.args[0].type.bits == 16


def _assuming(value: Node, conditions: Sequence[Node]) -> Node:
    return graph.substitute(value, dict.fromkeys(graph.conjuncts(graph.all_of(conditions)), graph.TRUE))


class _Reader:
    def __init__(self, outer: Sequence[Range], stores: Sequence[Store], type: ir.Type, wide: ir.Type) -> None:
        self.outer, self.stores, self.type, self.wide = outer, stores, type, wide
        self.key, indices = graph.index("key", type), {one.index for one in outer}
        found = graph.find("reduce", *(one for store in stores for one in store.nodes))
        self.reductions = [one for one in found if one.free <= indices]
        self.results = {one: graph.index(one.data.name, one.type) for one in self.reductions}
        self.inner: dict[object, Node] = {}
        """The indices of the scores' sums, by their ends."""
        self.greatest: _Row | None = None
        self.scales: set[float] = set()
        """What the exponents are multiplied by. The greatest so far is kept on that scale."""

    def on_key(self, root: Node, reduction: Node) -> Node:
        """Equal scores become one node, whichever reduction they stood in."""

        def shared(one: Node) -> Node:
            if one.kind != "reduce":
                return one
            parts, ranges = one.args[:2], []
            for place, (old, *ends) in enumerate(one.ranges):
                new = self.inner.setdefault((place, *ends), graph.index(old.data.name, old.type))
                parts = tuple(graph.substitute(part, {old: new}) for part in parts)
                ranges.append(Range(new, *ends))
            term, condition = map(stages.with_normal_offsets, parts)
            return graph.reduce(graph.Fold(one.data.op, "scores"), term, condition, ranges)

        moved = terms.at_index(graph.substitute(root, self.results), reduction.ranges[0].index, self.key)
        return graph.rewriter(shared)(stages.with_normal_offsets(moved))

    def ends(self, conditions: Sequence[Node], over: Range | None = None) -> Ends:
        return Ends.of(over, conditions, self.key, self.wide)

    def row(self, reduction: Node) -> _Row:
        _require(len(reduction.ranges) == 1 and reduction.type == ir.F32)
        term, condition = (self.on_key(part, reduction) for part in reduction.args[:2])
        stated, result = self.ends([condition], reduction.ranges[0]), self.results[reduction]
        if reduction.data.op == "max":
            _require(self.greatest is None)
            exponent, hidden = _peeled(term, -math.inf)
            self.greatest = _Row(result, stated, self.ends(hidden), exponent, [], is_greatest=True)
            return self.greatest
        _require(reduction.data.op == "sum")
        pending, parts = factoring.factors(term), list[Factor]()
        conditions, exponents, is_shifted = list[Node](), list[Node](), False
        while pending:
            value, divides = part = pending.pop(0)
            if divides or not (
                self.greatest and self.greatest.result in value.free and self.key in value.free
            ):
                parts.append(part)
            elif (found := _peeled(value, 0))[1]:
                conditions += found[1]
                pending += factoring.factors(found[0])
            elif _is_rounding(value):
                pending += factoring.factors(value.args[0].args[0])
            else:
                exponent, shift, scale = _exponential(value)
                _require(not exponents and self.key not in shift.free)
                exponents.append(exponent)
                self.scales.add(scale)
                if is_shifted := shift is not self.greatest.result:
                    rest = (self.greatest.result - shift) * graph.const(scale, ir.F32)
                    parts.append(Factor(graph.call("exp", [rest], ir.F32)))
        stated |= self.ends(conditions)
        if not (exponents and self.greatest and self.greatest.exponent):
            return _Row(result, stated, self.ends([]), None, parts)
        exponent, hidden = _peeled(exponents[0], -math.inf)
        _require(_assuming(exponent, conditions) is _assuming(self.greatest.exponent, conditions))
        return _Row(result, stated, self.ends(hidden), exponent, parts, is_shifted=is_shifted)

    def contraction(self) -> Contraction:
        found = [self.row(one) for one in sorted(self.reductions, key=lambda one: one.data.op != "max")]
        every = {one.index for one in self.outer}
        widest = [one for one in self.reductions if one.free == every]
        _require(len(widest) == 1 and len(found) > 1)
        main = next(one for one in found if one.result is self.results[widest[0]])
        by_row = frozenset().union(*(one.free for one in self.reductions if one is not widest[0]))
        columns = Axis.of([one for one in self.outer if one.index not in by_row], self.type)
        ends = found[0].stated | found[0].hidden
        _require(columns.ranges and not main.is_greatest)
        _require(not any(any(ends - (one.stated | one.hidden)) for one in found))
        factors = {one.result: self.factor(one, ends, columns) for one in found if not one.is_greatest}
        values = self.values(main, ends, columns)

        exponent, mask = self.greatest and self.greatest.exponent, graph.all_of(terms.ordered(ends.others))
        _require(len(self.scales) <= 1)
        if exponent and self.scale != 1:
            exponent *= graph.const(self.scale, ir.F32)
        nodes = [*factors.values(), *filter(None, [exponent]), mask]
        _require(not any(set(self.results.values()) & one.free for one in nodes))
        _require(all(columns.indices.isdisjoint(one.free) for one in (*nodes, *ends.lows, *ends.highs)))
        rows, depth, scores, scored = self.scores(nodes, values, ends, columns)

        def with_scores(one: Node) -> Node:
            return graph.substitute(one, scored)

        totals = (one for one in found if not one.is_greatest and one is not main)
        softmax = Softmax(
            scores,
            self.greatest and self.greatest.result,
            exponent and with_scores(exponent),
            tuple(Total(one.result, with_scores(factors[one.result]), bool(one.exponent)) for one in totals),
            bool(main.exponent),
            with_scores(mask),
        )
        left = Operand(with_scores(factors[main.result]), rows, depth)
        return Contraction(
            tuple(one for one in self.outer if one.index not in rows.indices | columns.indices),
            rows,
            columns,
            depth,
            (Product(main.result, left, Operand(values, columns, depth)),),
            self.finished(found, columns),
            softmax,
            masks_by_zeros=any(any(one.hidden) or any(one.stated - ends) for one in found),
        )

    @property
    def scale(self) -> float:
        return max(self.scales, default=1.0)

    def factor(self, row: _Row, ends: Ends, columns: Axis) -> Node:
        """What varies along the row, but not with the columns."""
        varying = (one for one in row.parts if self.key in one.value.free)
        own = factoring.product(
            (one for one in varying if columns.indices.isdisjoint(one.value.free)), ir.F32
        )
        return terms.masked(own, ((row.stated | row.hidden) - ends).holds_at(self.key))

    def values(self, main: _Row, ends: Ends, columns: Axis) -> Node:
        """The right side. It needs a guard where only its own reduction's range keeps it in its array."""
        varying = (one for one in main.parts if self.key in one.value.free)
        value = factoring.product((one for one in varying if columns.indices & one.value.free), ir.F32)
        _require(not graph.find("reduce", value) and set(self.results.values()).isdisjoint(value.free))
        return terms.masked(
            value, (self.ends([], self.reduction_of(main).ranges[0]) - ends).holds_at(self.key)
        )

    def scores(
        self, nodes: Sequence[Node], values: Node, ends: Ends, columns: Axis
    ) -> tuple[Axis, Axis, tuple[Product, ...], dict[Node, Node]]:
        """The rows and the keys, the products that make the scores, and what stands for each sum."""
        reductions = terms.outermost(*nodes)
        _require(0 < len(reductions) < products.MAX_PRODUCTS)
        _require(not graph.find("reduce", *ends.lows, *ends.highs))
        ranges, sums = products.on_shared_indices(reductions, self.type) or ([], [])
        _require(sums and all(one.is_rectangular for one in ranges))
        _require(all(one.condition is graph.TRUE and one.reduction.type == ir.F32 for one in sums))
        keyed = [[part for part in one.varying if self.key in part.value.free] for one in sums]
        taken = values.free.union(*map(factoring.free, keyed), columns.indices)
        rows = Axis.of([one for one in self.outer if one.index not in taken], self.type)
        keys = terms.depth_axis(self.key, ends, rows.ranges)
        depth, found, scored = Axis.of(products.narrowed(ranges), self.type), [], {}
        for one, right in zip(sums, keyed, strict=True):
            left = [part for part in one.varying if part not in right]
            _require(left and right)
            sides = (factoring.product(own, ir.F32) for own in (left, right))
            result = graph.index("score", ir.F32)
            found.append(
                Product(result, Operand(next(sides), rows, depth), Operand(next(sides), keys, depth))
            )
            scored[one.reduction] = factoring.product(one.fixed, ir.F32, result)
        return rows, keys, tuple(found), scored

    def finished(self, found: Sequence[_Row], columns: Axis) -> tuple[Store, ...]:
        """The stores, in terms of the raw sums. One for a whole row is made at its first column."""
        values: dict[Node, Node] = {}
        for row in sorted(found, key=lambda one: self.reductions.index(self.reduction_of(one))):
            fixed = [part for part in row.parts if self.key not in part.value.free]
            fixed = [Factor(graph.substitute(value, values), divides) for value, divides in fixed]
            total, is_full = row.result, row.stated.are_apart
            if row.exponent and self.greatest:
                # Where `m` is infinite, some term is NaN.
                top = self.greatest.result
                if not row.is_shifted:
                    total += graph.select(graph.call("isinf", [top], ir.BOOL), _NAN, _ZERO)
                is_any = graph.binary("!=", top, graph.const(-math.inf, ir.F32))
                is_full = graph.all_of([is_full, *[is_any] * bool(row.stated.others)])
            if not row.is_greatest:
                values[row.result] = graph.select(is_full, factoring.product(fixed, ir.F32, total), _ZERO)
            elif self.scale != 1:
                values[row.result] = row.result * graph.const(1 / self.scale, ir.F32)
        results = {one: values.get(result, result) for one, result in self.results.items()}
        is_first = graph.all_of(graph.binary("==", one.index, 0) for one in columns.ranges)
        stores = (store.map(lambda one: graph.substitute(one, results)) for store in self.stores)
        return tuple(
            replace(one, condition=graph.all_of([one.condition, is_first]))
            if columns.indices.isdisjoint(one.offset.free)
            else one
            for one in stores
        )

    def reduction_of(self, row: _Row) -> Node:
        return next(one for one, result in self.results.items() if result is row.result)


def with_heads_as_rows(
    outer: Sequence[Range], stores: Sequence[Store], contraction: Contraction
) -> tuple[list[Range], list[Store], tuple[tuple[Node, int], ...]] | None:
    """Where keys and values go by a quotient of a batch index, its remainder can count rows.

    Gives the new ranges and stores, and what they ask of the sizes.
    """
    shared = [one.value for one in contraction.operands if one.across is not contraction.rows]
    for head in contraction.batch:
        quotients = {
            one
            for one in graph.find("binary", *shared)
            if one.data == "/" and one.args[0] is graph.cast(head.index, one.type) and one.args[1].is_uniform
        }
        if len(quotients) != 1:
            continue
        (quotient,), type = quotients, head.index.type
        size, name = terms.narrowed(quotient.args[1], type), head.index.data.name
        slow, fast = whole(name, head.high // size), whole(f"{name}_part", size)
        values = {quotient: graph.cast(slow.index, quotient.type), graph.cast(quotient, type): slow.index}
        if any(head.index in graph.substitute(one, values).free for one in shared):
            continue
        values[head.index] = slow.index * size + fast.index
        moved = (stages.at_point(one, values).map(stages.with_normal_offsets) for one in stores)
        return (
            [own for one in outer for own in ((slow, fast) if one is head else (one,))],
            [replace(one, offset=polynomial.normal(one.offset)) for one in moved],
            ((head.high % size, 0), (graph.unary("-", size), -1)),
        )
    return None
