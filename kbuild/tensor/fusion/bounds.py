"""Guards each access whose subscripts cannot be proved to be in range."""

from collections.abc import Sequence
from dataclasses import replace

from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.polynomial import Polynomial
from kbuild.tensor.program import Assign, Tensor

# Each min and max doubles the search for a proof.
MAX_STEPS = 200
# An index times a larger constant is taken for a hash, which may wrap.
MAX_FACTOR = 2**16


def guard_accesses(assign: Assign) -> Assign:
    ranges = {one.index: one for one in assign.ranges}
    ranges |= {
        one.index: one for reduction in graph.find("reduce", *assign.nodes) for one in reduction.ranges
    }

    def in_range(tensor: Tensor, subscripts: Sequence[Node]) -> Node:
        tests = [tensor.is_given]
        for subscript, extent in zip(subscripts, tensor.shape, strict=True):
            if _may_overflow(subscript):
                # C's compilers take it that it cannot, and might drop one of two signed tests.
                unsigned = subscript.type.unsigned
                tests.append(graph.cast(subscript, unsigned) < graph.cast(extent, unsigned))
                continue
            if not _Prover(ranges, subscript).holds(polynomial.of(subscript)):
                tests.append(graph.binary(">=", subscript, 0))
            if not _Prover(ranges, subscript).holds(polynomial.of(extent - subscript - 1)):
                tests.append(subscript < extent)
        return graph.all_of(tests)

    def change(one: Node) -> Node:
        if one.kind != "read":
            return one
        return graph.node("read", one.type, [in_range(one.data, one.args[1:]), *one.args[1:]], one.data)

    guarded = assign.map(graph.rewriter(change))
    if assign.previous is None:
        return guarded
    return replace(
        guarded, condition=graph.all_of([guarded.condition, in_range(assign.tensor, guarded.subscripts)])
    )


def _may_overflow(subscript: Node) -> bool:
    """Whether it does arithmetic on data of its own width, or multiplies as a hash does."""
    for one in graph.walk(subscript, enters=lambda one: one.kind not in ("read", "reduce", "scan")):
        if one.type.is_signed and polynomial.is_arithmetic(one):
            for monomial, times in polynomial.of(one).items():
                if any(map(_is_any_number, monomial)) or sum(bool(each.free) for each in monomial) > 2:
                    return True
                if abs(times) > (MAX_FACTOR if monomial else MAX_FACTOR**2):
                    return True
    return False


def _is_any_number(value: Node) -> bool:
    if value.kind == "cast":
        return value.args[0].type.bits >= value.type.bits
    return value.kind == "read" or (value.kind == "scalar" and value.type.bits > 32)


class _Prover:
    """Shows that a polynomial is not negative, by bounding its factors until only sizes are left."""

    def __init__(self, ranges: dict[Node, Range], subject: Node) -> None:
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
