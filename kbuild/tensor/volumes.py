"""About how many points each statement and reduction has, by the sizes alone."""

from collections.abc import Callable, Sequence

from kbuild import ir
from kbuild.tensor import graph
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import Assign


class Volumes:
    def __init__(
        self, assigns: Sequence[Assign], type: ir.Type, is_scan: Callable[[Node], bool] = lambda _: False
    ) -> None:
        """A reduction that is done as a scan has no more points than its statement."""
        reductions = graph.find("reduce", *(one for assign in assigns for one in assign.nodes))
        self.type = type
        ranges = [one.ranges for one in assigns] + [one.ranges for one in reductions]
        self.axes = {each.index: each for one in ranges for each in one}
        self.scopes = [{*one.free, *one.args[2::3]} for one in reductions if not is_scan(one)]
        self.scopes += [set(assign.indices) for assign in assigns]
        self.counts = [
            graph.product((self._length(self.axes[at]) for at in one), type) for one in self.scopes
        ]

    def _length(self, one: Range) -> Node:
        if one.high.needs_device or graph.find("scalar", one.high):
            return graph.const(1, self.type)
        return graph.substitute(one.high, {index: self._length(self.axes[index]) for index in one.high.free})
