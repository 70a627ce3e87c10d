"""Does the arithmetic of indices in 32 bits, and finds the sizes for which that is right."""

from dataclasses import replace

from kbuild import ir
from kbuild.ir import build
from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import Assign

# Leaves room for a loop's last step past its end.
LIMIT = 2**31 - 2**25
# A larger factor is a hash's, and would rule out all but tiny sizes.
MAX_CONSTANT = 2**12


class Narrowing:
    def __init__(self) -> None:
        self.narrow: dict[Node, Node] = {}
        """The i32 twin of each i64 node that has one."""
        self.magnitudes: dict[Node, Node] = {}
        """For such a node, a value of the sizes that its own never exceeds. Data has none."""
        self.limited: dict[Node, None] = {}
        """The magnitudes that must be within `LIMIT`."""
        self.done: dict[Node, Node] = {}

    def assign(self, assign: Assign) -> Assign:
        ranges = tuple(map(self.range, assign.ranges))
        subscripts = tuple(map(self.least, assign.subscripts))
        value, condition = self.value(assign.value), self.value(assign.condition)
        return replace(assign, ranges=ranges, subscripts=subscripts, value=value, condition=condition)

    def least(self, old: Node) -> Node:
        """In 32 bits if they suffice."""
        value = self.value(old)
        if old in self.narrow and old in self.magnitudes:
            self.limited[self.magnitudes[old]] = None
        return self.narrow.get(old, value)

    def range(self, one: Range) -> Range:
        low, high = self.least(one.low), self.least(one.high)
        if low.type != ir.I32 or high.type != ir.I32:
            return Range(one.index, self.value(one.low), self.value(one.high))
        index = self.narrow.setdefault(one.index, graph.index(one.index.data.name, ir.I32))
        self.done[one.index] = graph.cast(index, ir.I64)
        if one.low in self.magnitudes and one.high in self.magnitudes:
            is_from_zero = graph.is_const(low, 0) or low.kind == "index"
            self.magnitudes[one.index] = self.magnitudes[one.high] + (
                0 if is_from_zero else self.magnitudes[one.low]
            )
        return Range(index, low, high)

    def value(self, root: Node) -> Node:
        """In its own type."""
        for old in graph.walk(root, enters=lambda one: one not in self.done and one.kind != "reduce"):
            if old not in self.done:
                twin = self.twin(old) if old.type == ir.I64 else None
                self.done[old] = graph.cast(twin, ir.I64) if twin else self.rebuilt(old)
        return self.done[root]

    def twin(self, old: Node) -> Node | None:
        twin, magnitude = None, None
        if old.kind == "size":
            twin, magnitude = graph.node("size", ir.I32, (), old.data), old
        elif old.kind == "const" and abs(old.data) < LIMIT:
            twin, magnitude = graph.const(old.data, ir.I32), graph.const(abs(old.data), ir.I64)
        elif old.kind == "cast" and old.args[0].type.promoted == ir.I32:
            twin = graph.cast(self.done[old.args[0]], ir.I32)
        elif old.kind == "select" and all(arg in self.narrow for arg in old.args[1:]):
            twin = graph.select(self.done[old.args[0]], *map(self.least, old.args[1:]))
        elif magnitude := self.magnitude(old):
            args = [self.narrow[arg] for arg in old.args]
            twin = graph.call(old.data, args, ir.I32) if old.kind == "call" else graph.with_args(old, args)
            self.limited[magnitude] = None
        if twin:
            self.narrow[old] = twin
        if magnitude:
            self.magnitudes[old] = polynomial.normal(magnitude)
        return twin

    def magnitude(self, old: Node) -> Node | None:
        is_known = old.kind in ("unary", "binary", "call") and all(arg in self.magnitudes for arg in old.args)
        return _magnitude(old, [self.magnitudes[arg] for arg in old.args]) if is_known else None

    def rebuilt(self, old: Node) -> Node:
        if old.kind == "reduce":
            ranges = [self.range(one) for one in old.ranges]
            new = graph.reduce(old.data, self.value(old.args[0]), self.value(old.args[1]), ranges)
            return graph.cast(new, old.type)
        if old.kind in ("read", "scan"):
            return graph.node(
                old.kind, old.type, [self.done[old.args[0]], *map(self.least, old.args[1:])], old.data
            )
        is_comparison = old.kind == "binary" and old.data in build.COMPARISONS
        if (is_comparison or old.kind == "cast") and all(arg in self.narrow for arg in old.args):
            return graph.with_args(old, list(map(self.least, old.args)))
        return graph.with_args(old, [self.done[arg] for arg in old.args])

    def bounds(self) -> list[Node]:
        """The magnitudes to check. One is left out if another has all of its terms."""
        found = [polynomial.of(one) for one in self.limited if one.kind != "const"]
        found = [
            {monomial: times for monomial, times in terms.items() if monomial or times > MAX_CONSTANT}
            for terms in found
        ]
        kept = [
            terms
            for terms in found
            if not any(
                other != terms and min(polynomial.add(other, terms, -1).values()) > 0 for other in found
            )
        ]
        return list(dict.fromkeys(polynomial.to_node(terms, ir.I64) for terms in kept))


def _magnitude(old: Node, magnitudes: list[Node]) -> Node | None:
    first, last = magnitudes[0], magnitudes[-1]
    if all(one.kind == "const" for one in magnitudes):
        return None
    if old.data in ("+", "-", "min", "max", "abs"):
        if any(one.kind == "const" and one.data > MAX_CONSTANT**2 for one in magnitudes):
            return None
        return first + last if len(magnitudes) > 1 else first
    if old.data == "*":
        is_hash = any(one.kind == "const" and one.data > MAX_CONSTANT for one in magnitudes)
        return None if is_hash or all(arg.free for arg in old.args) else first * last
    if old.data in ("/", "%"):
        return first + last if last.kind != "const" else first
    return (first + last if old.data == "&" else first) if polynomial.division(old) else None
