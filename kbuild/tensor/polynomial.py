"""Integer expressions as sums of products, in which strides, alignments and bounds can be read off."""

from collections.abc import Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary

from kbuild import ir
from kbuild.tensor import graph
from kbuild.tensor.graph import Node, Range

Monomial = tuple[Node, ...]
"""Factors that are neither sums nor products. With none, it is the number 1."""
Polynomial = dict[Monomial, int]
# A product of sums is multiplied out up to this many terms.
MAX_TERMS = 64
# Squaring again and again would double the factors each time.
MAX_DEGREE = 32
_KNOWN: WeakKeyDictionary[Node, Polynomial] = WeakKeyDictionary()


@lru_cache(maxsize=4096)
def of(value: Node) -> Polynomial:
    """The result is shared, and must not be changed."""
    for one in graph.walk(value, enters=lambda one: is_arithmetic(one) and one not in _KNOWN):
        if is_arithmetic(one) and one not in _KNOWN and (terms := _expanded(one)) != {(one,): 1}:
            _KNOWN[one] = terms
    return _known(value)


def is_arithmetic(value: Node) -> bool:
    return value.kind in ("unary", "binary") and value.data in ("+", "-", "*")


def _known(value: Node) -> Polynomial:
    if value.kind == "const":
        return {(): value.data} if value.data else {}
    return _KNOWN.get(value, {(value,): 1})


def _expanded(value: Node) -> Polynomial:
    left, right = [{}, *map(_known, value.args)][-2:]
    if value.data != "*":
        return add(left, right, 1 if value.data == "+" else -1)
    degree = sum(max(map(len, terms), default=0) for terms in (left, right))
    is_small = len(left) * len(right) <= MAX_TERMS and degree <= MAX_DEGREE
    return multiply(left, right) if is_small else {(value,): 1}


def add(a: Polynomial, b: Polynomial, factor: int = 1) -> Polynomial:
    total = dict(a)
    for monomial, times in b.items():
        total[monomial] = total.get(monomial, 0) + factor * times
    return {monomial: times for monomial, times in total.items() if times}


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for left, times in a.items():
        total = add(
            total, {tuple(sorted(left + right, key=lambda one: one.key)): n for right, n in b.items()}, times
        )
    return total


def to_node(terms: Polynomial, type: ir.Type) -> Node:
    """The constant comes last, so that neighbouring elements share the rest."""
    total = graph.const(0, type)
    for monomial in sorted(terms, key=lambda one: (not one, terms[one] < 0, [factor.key for factor in one])):
        factors = sorted(monomial, key=lambda one: not one.is_uniform)
        term = graph.product([graph.const(abs(terms[monomial]), type), *factors], type)
        total = total + term if terms[monomial] > 0 else total - term
    return total


@lru_cache(maxsize=4096)
def normal(value: Node) -> Node:
    return to_node(of(value), value.type)


def are_equal(a: Node, b: Node) -> bool:
    return of(a) == of(b)


def constant(terms: Polynomial) -> int | None:
    return terms.get((), 0) if terms.keys() <= {()} else None


def split(terms: Polynomial, factor: Node) -> tuple[Polynomial, Polynomial] | None:
    """`a` and `b` of `a * factor + b`. None if either would still hold the factor."""
    times: Polynomial = {}
    rest: Polynomial = {}
    for monomial, count in terms.items():
        others = tuple(one for one in monomial if one is not factor)
        if len(others) < len(monomial) - 1 or any(factor in one.free for one in others):
            return None
        (rest if others == monomial else times)[others] = count
    return times, rest


def stride(value: Node, index: Node) -> int | None:
    """How much the value grows with each step of the index, if that is a constant."""
    parts = split(of(value), index)
    return None if parts is None else constant(parts[0])


def division(value: Node) -> tuple[int, bool] | None:
    """For a first operand that is not negative: the constant divisor, and whether this is the quotient."""
    if value.kind != "binary" or value.args[1].kind != "const" or not value.type.is_integer:
        return None
    op, by = value.data, value.args[1].data
    if op == ">>" and 0 < by < ir.I32.bits - 1:
        return 1 << by, True
    if op == "&" and by > 0 and (by + 1).bit_count() == 1:
        return by + 1, False
    return (by, op == "/") if op in ("/", "%") and by > 1 else None


def at_least_zero(extent: Node) -> Node:
    is_plain = all(times > 0 and all(map(_is_extent, monomial)) for monomial, times in of(extent).items())
    return extent if is_plain else graph.extreme("max", extent, 0)


def _is_extent(value: Node) -> bool:
    if value.kind == "call" and value.data == "max":
        return graph.is_const(value.args[1], 0)
    is_quotient = value.kind == "binary" and value.data == "/"
    return value.kind == "size" or (is_quotient and all(at_least_zero(arg) is arg for arg in value.args))


def volume(ranges: Sequence[Range], type: ir.Type | None = None) -> Node:
    """How many points there are in ranges that do not depend on each other."""
    return graph.product((at_least_zero(one.high - one.low) for one in ranges), type or ranges[0].index.type)


def unravel(position: Node, ranges: Sequence[Range]) -> dict[Node, Node]:
    """The indices at a row-major position."""
    found = {}
    for one in reversed(ranges[1:]):
        extent = one.high - one.low
        found[one.index], position = position % extent + one.low, position // extent
    return found | {one.index: position + one.low for one in ranges[:1]}
