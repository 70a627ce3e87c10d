"""A body as a series of assignments. Each makes a new version of its array, so no value ever changes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from kbuild import ir
from kbuild.core.dtypes import Number
from kbuild.core.errors import Span
from kbuild.core.records import frozen
from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Node, Range


@dataclass(frozen=True, eq=False)
class Tensor:
    """One version of an array or of a temporary."""

    name: str
    type: ir.Type
    shape: tuple[Node, ...]
    is_given: Node = graph.TRUE
    """An optional array that is left out has no element in range."""

    def read(self, *subscripts: Node) -> Node:
        return graph.node("read", self.type, [graph.TRUE, *subscripts], self)

    def ranges(self) -> tuple[Range, ...]:
        """New indices that run over all of it."""
        names = (f"i{axis}" for axis in range(len(self.shape)))
        return tuple(whole(name, extent) for name, extent in zip(names, self.shape, strict=True))


def fresh_name(wanted: str, taken: set[str]) -> str:
    while wanted in taken:
        wanted += "_"
    taken.add(wanted)
    return wanted


def whole(name: str, extent: Node) -> Range:
    return Range(graph.index(name, extent.type), graph.const(0, extent.type), extent)


@frozen
class Assign:
    """`tensor[subscripts] op= value` at each point of `ranges` where `condition` holds."""

    tensor: Tensor
    ranges: tuple[Range, ...]
    subscripts: tuple[Node, ...]
    value: Node
    span: Span
    previous: Tensor | None = None
    """What the other elements keep. Without it, the subscripts are the indices, and cover the tensor."""
    condition: Node = graph.TRUE
    op: str = "="
    """Any other operator makes it a scatter, and `value` is then of the promoted type."""

    @classmethod
    def of_all(cls, tensor: Tensor, value: Callable[..., Node], span: Span) -> "Assign":
        ranges = tensor.ranges()
        indices = tuple(one.index for one in ranges)
        return cls(tensor, ranges, indices, graph.cast(value(*indices), tensor.type), span)

    @property
    def indices(self) -> tuple[Node, ...]:
        return tuple(one.index for one in self.ranges)

    @property
    def axes(self) -> dict[Node, Range]:
        """Its indices, and those of its reductions, that run over a fixed extent from 0."""
        inner = (one for reduction in graph.find("reduce", *self.nodes) for one in reduction.ranges)
        return {one.index: one for one in (*self.ranges, *inner) if one.is_rectangular}

    @property
    def is_injective(self) -> bool:
        """Whether no two of its points store to one element."""
        return all(
            one.low.is_uniform
            and one.high.is_uniform
            and any(at.free == {one.index} and polynomial.stride(at, one.index) for at in self.subscripts)
            for one in self.ranges
        )

    @property
    def nodes(self) -> tuple[Node, ...]:
        bounds = (bound for one in self.ranges for bound in one[1:])
        return self.value, self.condition, *self.subscripts, *bounds

    def map(self, change: Callable[[Node], Node]) -> "Assign":
        return replace(
            self,
            ranges=tuple(Range(*map(change, one)) for one in self.ranges),
            subscripts=tuple(map(change, self.subscripts)),
            value=change(self.value),
            condition=change(self.condition),
        )


@dataclass(frozen=True, eq=False)
class Program:
    inputs: dict[str, Tensor]
    """What each `in` and `inout` array holds at the start."""
    assigns: tuple[Assign, ...]
    outputs: dict[str, Tensor]
    """The last version of each `out` and `inout` array."""
    index_type: ir.Type

    @property
    def live(self) -> list[Assign]:
        """The assignments that some output needs."""
        needed, found = set(self.outputs.values()), []
        for assign in reversed(self.assigns):
            if assign.tensor in needed:
                found.append(assign)
                needed.update(
                    filter(None, [assign.previous]), (one.data for one in graph.find("read", *assign.nodes))
                )
        return found[::-1]

    @property
    def nodes(self) -> list[Node]:
        given = [one.is_given for one in self.inputs.values() if one.is_given is not graph.TRUE]
        return [*(one for assign in self.assigns for one in assign.nodes), *given]


@frozen
class Case:
    """What a variant binds before its body is read."""

    types: dict[str, str]
    constants: dict[str, Number]
    index_type: ir.Type = ir.I64
