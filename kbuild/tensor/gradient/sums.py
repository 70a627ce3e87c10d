"""Takes out of a sum whatever does not vary in it.

Then sums need not wait for each other, so one pass over a row does them all, and a scan's adjoint is a scan.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kbuild.tensor import factoring, folds, graph, polynomial
from kbuild.tensor.gradient import adjoints
from kbuild.tensor.gradient.adjoints import Adjoint
from kbuild.tensor.graph import Fold, Node, Range

# Each becomes a reduction of its own.
MAX_TERMS = 6


class _Term(NamedTuple):
    fixed: Adjoint | None
    varying: Node | None
    """A factor that is None is 1."""


def summed(
    adjoint: Adjoint, ranges: Sequence[Range], name: str, named: Callable[[Node], Node]
) -> Iterator[Adjoint]:
    """The parts of its sum over the ranges. `named` is given each reduction."""
    if not ranges:
        yield adjoint
        return
    bound, type = {one.index for one in ranges}, adjoint.value.type
    tests = graph.conjuncts(adjoint.mask)
    condition = graph.all_of(one for one in tests if not bound.isdisjoint(one.free))
    unit, factors = Adjoint(graph.const(1, type)), dict[Node | None, list[Adjoint]]()
    for fixed, varying in _terms(adjoint.value, bound):
        factors.setdefault(varying, []).append(fixed or unit)
    fixed_parts = (part for own in factors.values() for one in own for part in one)
    parts = (graph.reduce(Fold("sum", name), one, condition, ranges) for one in factors if one)
    # Matrix products cost too much to repeat, and on a matrix unit their parts would cancel after rounding.
    is_product = len(factors) > 1 and any(one.kind == "reduce" and factoring.is_product(one) for one in parts)
    if is_product or (len(factors) > 1 and not any(part.reads_memory for part in fixed_parts)):
        factors = {adjoint.value: [unit]}
    is_whole = condition is graph.TRUE and all(one.is_rectangular for one in ranges)
    for varying, own in factors.items():
        if varying is None and is_whole:
            part = Adjoint(graph.cast(polynomial.volume(ranges), type))
        else:
            reduction = graph.reduce(Fold("sum", name), varying or unit.value, condition, ranges)
            value = named(folds.one_scan_at_a_time(reduction))
            part = Adjoint(value) if is_whole else Adjoint.where_not_zero(value)
        if own != [unit]:
            factor = adjoints.total(own, type)
            part = part.times(factor.value).where(factor.mask)
        yield part.where(*(one for one in tests if bound.isdisjoint(one.free)))


def _terms(root: Node, bound: set[Node]) -> list[_Term]:
    def is_open(one: Node) -> bool:
        is_linear = one.kind == "select" or (one.kind in ("unary", "binary") and one.data in "+-*/")
        return is_linear and one.type.is_float and not bound.isdisjoint(one.free)

    found: dict[Node, list[_Term]] = {}
    for one in graph.walk(root, enters=is_open):
        terms = _expanded(one, [found[arg] for arg in one.args], bound) if is_open(one) else []
        whole = _Term(Adjoint(one), None) if bound.isdisjoint(one.free) else _Term(None, one)
        found[one] = terms if len(terms) <= MAX_TERMS and any(fixed for fixed, _ in terms) else [whole]
    return found[root]


def _expanded(one: Node, args: Sequence[list[_Term]], bound: set[Node]) -> list[_Term]:
    """A difference stays whole: the parts of `x - mean` would cancel only after they were rounded."""

    def by(factor: Adjoint, terms: Sequence[_Term]) -> list[_Term]:
        return [_product(term, _Term(factor, None)) for term in terms]

    unit = Adjoint(graph.const(1, one.type))
    match one.kind, one.data, one.args:
        case "select", _, (condition, _, otherwise) if graph.is_const(otherwise, 0):
            return by(unit.where(condition), args[1]) if bound.isdisjoint(condition.free) else []
        case "unary", _, _:
            return by(unit.negated(), args[0])
        case "binary", "+", _:
            return [*args[0], *args[1]]
        case "binary", "*", _:
            return [_product(a, b) for a in args[0] for b in args[1]]
        case "binary", "/", (_, divisor) if bound.isdisjoint(divisor.free):
            return by(Adjoint(unit.value // divisor), args[0])
    return []


def _product(a: _Term, b: _Term) -> _Term:
    fixed = a.fixed.times(b.fixed.value).where(b.fixed.mask) if a.fixed and b.fixed else a.fixed or b.fixed
    return _Term(fixed, a.varying * b.varying if a.varying and b.varying else a.varying or b.varying)
