"""An adjoint: how much the loss changes with a value, as an expression of the indices around that value."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from kbuild import ir
from kbuild.tensor import graph
from kbuild.tensor.graph import Node, Range


class Adjoint(NamedTuple):
    """It is 0 wherever its mask fails.

    The mask is applied last, so the infinite slope of an arm that was not chosen never makes a NaN.
    """

    value: Node
    mask: Node = graph.TRUE

    @classmethod
    def where_not_zero(cls, value: Node) -> "Adjoint":
        """For a value in which the masks of its parts are lost."""
        return cls(value, graph.binary("!=", value, 0))

    @property
    def masked(self) -> Node:
        if self == Adjoint.where_not_zero(self.value):
            return self.value
        return graph.select(self.mask, self.value, graph.const(0, self.value.type))

    def times(self, *factors: Node | float) -> "Adjoint":
        type = self.value.type
        own = (one if isinstance(one, Node) else graph.const(one, type) for one in factors)
        return Adjoint(reduce(Node.__mul__, own, self.value), self.mask)

    def negated(self) -> "Adjoint":
        return Adjoint(graph.unary("-", self.value), self.mask)

    def where(self, *conditions: Node) -> "Adjoint":
        return Adjoint(self.value, graph.all_of([self.mask, *conditions]))

    def at(self, values: Mapping[Node, Node]) -> "Adjoint":
        return Adjoint(moved(self.value, values), moved(self.mask, values))


class Use(NamedTuple):
    """What one read adds to the adjoint of its tensor, at each point of some ranges."""

    ranges: tuple[Range, ...]
    subscripts: tuple[Node, ...]
    adjoint: Adjoint


def total(parts: Iterable[Adjoint], type: ir.Type) -> Adjoint:
    by_mask: dict[Node, list[Node]] = {}
    for one in (one for one in parts if one.mask is not graph.FALSE):
        by_mask.setdefault(one.mask, []).append(graph.cast(one.value, type))
    sums = [Adjoint(reduce(Node.__add__, values), mask) for mask, values in by_mask.items()]
    if len(sums) < 2:
        return sums[0] if sums else Adjoint(graph.const(0, type), graph.FALSE)
    value = reduce(Node.__add__, (one.masked for one in sums))
    return Adjoint(value) if graph.TRUE in by_mask else Adjoint.where_not_zero(value)


def moved(root: Node, values: Mapping[Node, Node]) -> Node:
    """Substitutes for indices. A reduction that changes gets new ones, since its ranges may have too."""
    bound = (old for one in graph.find("reduce", root) for old in one.args[2::3])
    return graph.substitute(root, {old: graph.index(old.data.name, old.type) for old in bound} | dict(values))


def with_new_indices(ranges: Sequence[Range]) -> tuple[tuple[Range, ...], dict[Node, Node]]:
    """The same ranges, and the new index for each old one."""
    names = {one.index: graph.index(one.index.data.name, one.index.type) for one in ranges}
    return tuple(Range(*(moved(part, names) for part in one)) for one in ranges), names
