"""The assignments of a program that is being derived."""

from collections.abc import Sequence
from dataclasses import replace

from kbuild.core.errors import Span
from kbuild.tensor import graph, polynomial
from kbuild.tensor.front import updates
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import Assign, Program, Tensor, fresh_name, whole


class Statements:
    """It starts with a program's own, in which each reduction has a tensor, so that none is done twice."""

    def __init__(self, program: Program) -> None:
        self.assigns: list[Assign] = []
        self.span: Span = program.assigns[-1].span
        """Of the statement that the next assignments come from."""
        self._taken = {one.tensor.name for one in program.assigns}
        self._reads: dict[Node, Node] = {}
        self._places: dict[tuple[int, Node], Range] = {}
        for assign in program.live:
            self.span, axes = assign.span, list(assign.axes.values())
            self.assigns.append(assign.map(graph.rewriter(lambda one, axes=axes: self.named(one, axes))))  # type: ignore[misc]
        self.forward = tuple(self.assigns)

    def places(self, shape: Sequence[Node]) -> tuple[Range, ...]:
        """Tensors of one shape get the same indices, so that equal sums are one node."""
        keys = enumerate(shape)
        return tuple(self._places.setdefault(key, whole(f"i{key[0]}", key[1])) for key in keys)

    def named(self, one: Node, ranges: Sequence[Range]) -> Node:
        """For a reduction whose free indices run over whole axes, a read of a tensor that holds it."""
        own = tuple(each for each in ranges if each.index in one.free and each.is_rectangular)
        if one.kind != "reduce" or len(own) < len(one.free):
            return one
        if one not in self._reads:
            self._reads[one] = self.define(one.data.name, own, one).read(*(each.index for each in own))
        return self._reads[one]

    def temporary(self, name: str, ranges: Sequence[Range], value: Node) -> Tensor:
        """One that may be updated, and so needs a name that no other has."""
        return self.define(fresh_name(name, self._taken), ranges, value)

    def define(self, name: str, ranges: Sequence[Range], value: Node) -> Tensor:
        tensor = Tensor(name, value.type, tuple(polynomial.at_least_zero(one.high) for one in ranges))
        self.assigns.append(
            Assign(tensor, tuple(ranges), tuple(one.index for one in ranges), value, self.span)
        )
        return tensor

    def update(
        self, old: Tensor, ranges: Sequence[Range], at: Sequence[Node], op: str, value: Node, condition: Node
    ) -> Tensor:
        assign = Assign(replace(old), tuple(ranges), tuple(at), value, self.span, old, condition, op)
        self.assigns.append(updates.simplest(assign))
        return assign.tensor
