"""Estimates how far a portable kernel reaches into each array, as a polynomial in its integer parameters.

Each index is a polynomial in unknowns such as loop variables. They are eliminated, the latest first, by the
bounds that their loops and the conditions around the access give. It takes no integer to be negative, and
the last store to a variable to be the one that counts, so the result is a guess and no proof.
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from kbuild import ir
from kbuild.ir import effects, walk

Polynomial = dict[tuple[int, ...], Fraction]
"""By the numbers of a term's unknowns, in order. The parameters have the lowest."""
_Guards = tuple[Polynomial | None, ...]
"""What is at least 0 where a statement runs. None stands for a condition of another form."""

# Bounds are compared by their values when every parameter is this.
_LARGE = 1 << 10
# So many bounds of an index are followed at once.
_BEAM = 8
# A product with more terms, or more factors in one, is given up.
_MOST_TERMS, _MOST_FACTORS = 64, 8
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


@dataclass
class Extent:
    terms: Polynomial = field(default_factory=dict)
    """At least the elements that are reached, when the arrays in `indices` hold zeros."""
    is_indirect: bool = False
    """Whether data decides an index, or it could not be bounded."""
    is_masked: bool = False
    """Whether a store is under a condition that is no range."""


class _Value(NamedTuple):
    terms: Polynomial
    sources: frozenset[ir.Var] = frozenset()
    """The arrays whose elements it depends on. They are taken to be 0."""


def number(value: int | Fraction) -> Polynomial:
    return {(): Fraction(value)} if value else {}


def add(a: Polynomial, b: Polynomial, factor: int | Fraction = 1) -> Polynomial:
    total = {term: a.get(term, 0) + factor * b.get(term, Fraction(0)) for term in a | b}
    return {term: times for term, times in total.items() if times}


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for left, times in a.items():
        total = add(total, {tuple(sorted(left + right)): other for right, other in b.items()}, times)
    is_small = len(total) <= _MOST_TERMS and all(len(term) <= _MOST_FACTORS for term in total)
    return total if is_small else {}


def greater(a: Polynomial, b: Polynomial) -> Polynomial:
    return add({}, {term: max(a.get(term, Fraction(0)), b.get(term, Fraction(0))) for term in a | b})


def value_at(terms: Polynomial, size: int) -> int:
    return math.ceil(sum(times * size ** len(term) for term, times in terms.items()))


def _latest(terms: Polynomial) -> int:
    return max((term[-1] for term in terms if term), default=-1)


class Reach:
    def __init__(self, procedure: ir.Procedure) -> None:
        self.sizes = [var for var in procedure.params if var.space == "param" and var.type.is_integer]
        self.extents = {var: Extent() for var in procedure.params if var.space == "global"}
        self.indices: set[ir.Var] = set()
        """The arrays whose elements are used as indices, or as the ranges of loops."""
        self.iterations: Polynomial = {}
        """At least those of the largest nest of parallel loops."""
        self._enclosing = number(1)
        self._limits: list[list[Polynomial]] = []
        """For each unknown, what it never exceeds."""
        self._values = {var: self._unknown() for var in self.sizes}
        self._block(procedure.body, ())
        for extent in self.extents.values():
            extent.terms = _rounded_up(extent.terms)

    def _unknown(self, *limits: _Value) -> _Value:
        self._limits.append([limit.terms for limit in limits])
        sources = frozenset[ir.Var]().union(*(limit.sources for limit in limits))
        return _Value({(len(self._limits) - 1,): Fraction(1)}, sources)

    def _block(self, body: list[ir.Stmt], guards: _Guards) -> None:
        for stmt in body:
            if isinstance(stmt, ir.Loop):
                self._enter(stmt)
            for load in walk.loads(*walk.own_expressions(stmt)):
                self._access(load.var, load.index, load.type, guards)
            match stmt:
                case ir.Store(var, index, value) | ir.Atomic(_, var, index, value) if var in self.extents:
                    self._access(var, index, value.type, guards)
                    self.extents[var].is_masked |= None in guards
                    if isinstance(stmt, ir.Atomic) and stmt.old:
                        self._values[stmt.old] = _Value({}, frozenset((var,)))
                case ir.Declare(var, value) | ir.Store(var, _, value) if value and var.type.is_integer:
                    self._values[var] = self._value(value)
                case ir.If():
                    self._block(stmt.then, guards + self._guards(stmt.condition, holds=True))
                    self._block(stmt.otherwise, guards + self._guards(stmt.condition, holds=False))
                case ir.Loop():
                    self._note_range(stmt.condition)
                    self._block([*stmt.body, *stmt.step], guards + self._guards(stmt.condition, holds=True))
                case ir.Parallel():
                    count = self._value(stmt.count)
                    self.indices |= count.sources
                    self._values[stmt.index] = self._unknown(
                        count._replace(terms=add(count.terms, number(-1)))
                    )
                    outer = self._enclosing
                    self._enclosing = multiply(outer, self._bound(count.terms, guards)[1])
                    self.iterations = greater(self.iterations, self._enclosing)
                    self._block(stmt.body, guards)
                    self._enclosing = outer

    def _enter(self, loop: ir.Loop) -> None:
        """A variable that the loop updates is unknown in it. One that falls stays below its first value."""
        for stmt in walk.statements([loop]):
            if (
                isinstance(stmt, ir.Store)
                and stmt.var in self._values
                and stmt.var in effects.own_reads(stmt)
            ):
                first = self._values[stmt.var]
                falls = isinstance(stmt.value, ir.Binary) and stmt.value.op in ("-", "/", ">>")
                self._values[stmt.var] = self._unknown(*[first] * falls)._replace(sources=first.sources)

    def _note_range(self, condition: ir.Expr) -> None:
        for load in walk.loads(condition):
            self.indices |= self._value(load).sources

    def _guards(self, test: ir.Expr, *, holds: bool) -> _Guards:
        match test:
            case ir.Unary(op="!"):
                return self._guards(test.operand, holds=not holds)
            case ir.Binary(op="&&" | "||") if (test.op == "&&") == holds:
                return self._guards(test.left, holds=holds) + self._guards(test.right, holds=holds)
            case ir.Binary() if test.op in _NEGATED and test.left.type.is_integer:
                op = test.op if holds else _NEGATED[test.op]
                left, right = self._value(test.left), self._value(test.right)
                if op == "!=" or left.sources or right.sources:
                    return (None,)
                low, high = (right, left) if op.startswith(">") else (left, right)
                room = add(add(high.terms, low.terms, -1), number(-(op in ("<", ">"))))
                return (room, add({}, room, -1), None) if op == "==" else (room,)
        return (None,)

    def _value(self, expr: ir.Expr) -> _Value:
        if isinstance(expr, ir.Const):
            return _Value({} if expr.type.is_float else number(int(expr.value)))
        if isinstance(expr, ir.Load):
            if expr.var in self.extents:
                return _Value({}, frozenset((expr.var,)))
            if expr.var.table and not expr.type.is_float:
                return self._unknown(_Value(number(int(max(expr.var.table)))))
            return self._values.get(expr.var) or self._unknown()
        if expr.type == ir.BOOL:
            return self._unknown(_Value(number(1)))
        parts = [self._value(operand) for operand in walk.operands(expr)]
        sources = frozenset[ir.Var]().union(*(part.sources for part in parts))
        return _Value(self._combined(expr, parts), sources)

    def _combined(self, expr: ir.Expr, parts: list[_Value]) -> Polynomial:
        op = expr.op if isinstance(expr, ir.Binary) else expr.name if isinstance(expr, ir.Builtin) else ""
        if isinstance(expr, ir.Cast):
            return parts[0].terms
        if isinstance(expr, ir.Select) or op == "max":
            return self._unknown(_Value(greater(parts[-2].terms, parts[-1].terms))).terms
        if op in ("min", "&"):
            return self._unknown(*parts).terms
        if not isinstance(expr, ir.Binary):
            return self._unknown().terms
        left, right = (part.terms for part in parts)
        by = int(expr.right.value) if isinstance(expr.right, ir.Const) and expr.type.is_integer else 0
        if op in ("<<", ">>") and 0 < by < expr.type.bits:
            op, by, right = "*" if op == "<<" else "/", 1 << by, number(1 << by)
        if op in ("+", "-"):
            return add(left, right, 1 if op == "+" else -1)
        if op == "*":
            return multiply(left, right)
        limits = {"/": add({}, left, Fraction(1, max(by, 1))), "%": add(right, number(-1)), ">>": left}
        limit = limits.get(op, add(left, right))
        return self._unknown(_Value(number(math.floor(limit[()])) if limit.keys() == {()} else limit)).terms

    def _access(self, var: ir.Var, index: ir.Expr | None, type: ir.Type, guards: _Guards) -> None:
        value = self._value(index) if index else _Value({})
        self.indices |= value.sources
        if extent := self.extents.get(var):
            is_unbounded, terms = self._bound(add(value.terms, number(type.lanes)), guards)
            extent.terms = greater(extent.terms, terms)
            extent.is_indirect |= is_unbounded or bool(value.sources)

    def _bound(self, terms: Polynomial, guards: _Guards) -> tuple[bool, Polynomial]:
        """A bound in the parameters alone, after whether it had to take an unknown to be 0."""
        bounds = [(False, terms)]
        while (last := max(_latest(terms) for _, terms in bounds)) >= len(self.sizes):
            limits = list(self._limits[last])
            for guard in guards:
                if guard and _latest(guard) == last and (times := guard.get((last,), 0)) < 0:
                    rest = add(guard, {(last,): Fraction(times)}, -1)
                    limits += [add({}, rest, -1 / Fraction(times))] * (_latest(rest) < last)
            bounds = [
                (was_unbounded or (not limits and any(last in t and n > 0 for t, n in terms.items())), new)
                for was_unbounded, terms in bounds
                for new in (
                    [_substituted(terms, last, limit) for limit in limits[::-1] or [{}]]
                    if _latest(terms) == last
                    else [terms]
                )
            ][:_BEAM]
        return min(bounds, key=lambda bound: (bound[0], value_at(bound[1], _LARGE)))


def _substituted(terms: Polynomial, unknown: int, limit: Polynomial) -> Polynomial:
    """With the unknown at its limit where it adds, and at 0 where it takes away."""
    total = {term: times for term, times in terms.items() if unknown not in term}
    for term, times in terms.items():
        if unknown in term and times > 0:
            product = {tuple(one for one in term if one != unknown): times}
            for _ in range(term.count(unknown)):
                product = multiply(product, limit)
            total = add(total, product)
    return total


def _rounded_up(terms: Polynomial) -> Polynomial:
    return {term: Fraction(math.ceil(times)) for term, times in terms.items() if times > 0}
