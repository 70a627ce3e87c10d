"""Which values vary smoothly with the arguments that are differentiated."""

from collections.abc import Collection, Sequence

from kbuild import ir
from kbuild.tensor import graph
from kbuild.tensor.graph import Node
from kbuild.tensor.program import Assign, Tensor

Source = Tensor | str
"""A tensor, or the name of a scalar."""


class Activity:
    def __init__(
        self, assigns: Sequence[Assign], sources: Collection[Source], fixed: Collection[Tensor] = ()
    ) -> None:
        """The `fixed` tensors are taken as constants."""
        self.sources, self._known = set(sources), dict[Node, bool]()
        for assign in (one for one in assigns if one.tensor not in fixed):
            if self.is_active(assign.value) or assign.previous in self.sources:
                self.sources.add(assign.tensor)

    def is_active(self, root: Node) -> bool:
        for one in graph.walk(root, enters=lambda one: one not in self._known):
            if one not in self._known:
                self._known[one] = self._of(one)
        return self._known[root]

    def _of(self, one: Node) -> bool:
        """An integer is active only if it holds a float's bits, so that such a use is refused."""
        if one.kind in ("read", "scalar"):
            return one.data in self.sources
        args = one.args[:1] if one.kind == "reduce" else one.args
        keeps_floats = one.type.is_float or (one.kind == "call" and one.data == "bitcast")
        is_position = one.kind == "reduce" and one.data.op.startswith("arg")
        if one.type == ir.BOOL or is_position:
            return False
        return any(self._known[arg] and (keeps_floats or not arg.type.is_float) for arg in args)
