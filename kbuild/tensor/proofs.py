"""Proves that integer expressions in some indices are never negative."""

from collections.abc import Mapping

from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.polynomial import Polynomial

# Each min and max doubles the search for a proof.
MAX_STEPS = 200


def is_never_negative(value: Node, ranges: Mapping[Node, Range], subject: Node | None = None) -> bool:
    """The ranges of the indices in `subject`, which is by default the value, are taken not to be empty."""
    return _Prover(ranges, subject or value).holds(polynomial.of(value))


class _Prover:
    """Shows that a polynomial is not negative, by bounding its factors until only sizes are left."""

    def __init__(self, ranges: Mapping[Node, Range], subject: Node) -> None:
        self.ranges = ranges
        self.steps = 0
        # The subject is only computed for a value of each of its indices, so their ranges are not empty.
        indices = (index for monomial in polynomial.of(subject) for one in monomial for index in one.free)
        self.positive = {ranges[index].high for index in indices if ranges[index].is_rectangular}

    def holds(self, terms: Polynomial) -> bool:
        self.steps += 1
        factors = [one for monomial in terms for one in monomial if one.kind != "size"]
        if not factors:
            ones = (times for monomial, times in terms.items() if self.positive.issuperset(monomial))
            return all(times > 0 for monomial, times in terms.items() if monomial) and sum(ones) >= 0
        if self.steps > MAX_STEPS:
            return False
        factor = max(factors, key=self.rank)
        parts = polynomial.split(terms, factor)
        if parts is None:
            return False
        times, rest = parts
        rises = self.holds(times)
        if not rises and not self.holds(polynomial.add({}, times, -1)):
            return False

        def with_value(value: Node, scale: int = 1) -> bool:
            return self.holds(polynomial.add(polynomial.multiply(times, polynomial.of(value)), rest, scale))

        op, args = factor.data, factor.args
        if factor.kind == "index":
            return with_value(self.ranges[factor].low if rises else self.ranges[factor].high - 1)
        if factor.kind == "call" and op in ("min", "max"):
            return (any if rises == (op == "max") else all)(map(with_value, args))
        if found := polynomial.division(factor):
            op, args = "/" if found[1] else "%", (args[0], graph.const(found[0], factor.type))
        if factor.kind != "binary" or op not in ("/", "%") or not self.holds(polynomial.of(args[0])):
            return False
        if rises and self.holds(polynomial.of(args[1])) and self.holds(rest):
            return True
        if op == "%":
            return not rises and self.holds(polynomial.of(args[1] - 1)) and with_value(args[1] - 1)
        if args[1].kind != "const" or args[1].data < 1:
            return False
        divisor = args[1].data
        rest = polynomial.add(rest, {(): 1}) if not rises and times == {(): -1} else rest
        slack = divisor - 1 if rises else -1 if times == {(): -1} else 0
        return with_value(args[0] - slack, divisor)

    def rank(self, factor: Node) -> tuple[bool, bool, int, int]:
        """Functions of indices go first, then indices from the innermost, since each may cancel the next."""
        depth = self.depth(factor) if factor.kind == "index" else 0
        return bool(factor.free), factor.kind != "index", depth, factor.key

    def depth(self, index: Node) -> int:
        _, low, high = self.ranges[index]
        return 1 + max(map(self.depth, low.free | high.free), default=0)
