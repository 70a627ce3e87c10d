"""Rewrites a program so that each chain of two products around a softmax is one assignment."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from kbuild.tensor import factoring, graph
from kbuild.tensor.contractions import softmax
from kbuild.tensor.fusion.grouping import Inliner, MustStore
from kbuild.tensor.fusion.stages import Store
from kbuild.tensor.graph import Node
from kbuild.tensor.program import Assign, Program, Tensor


class Chains(NamedTuple):
    program: Program
    leaders: dict[Tensor, Tensor]
    """For each chain's result, and each total of its rows that others read, that result."""
    inlined: dict[Tensor, list[Tensor]]
    inputs: list[Tensor]
    """The temporaries that the chains read, which must be stored."""


def fused(program: Program) -> Chains:
    found = Chains(program, {}, {}, [])
    for assign in reversed(program.assigns):
        is_live = any(one is assign for one in found.program.live)
        if is_live and assign.previous is None and assign.value.kind != "reduce":
            found = _Chain(found, assign).fused() or found
    return found


def _reads(*roots: Node) -> list[Node]:
    return graph.find("read", *roots)


def _unnamed(one: Node) -> Node:
    """No later step may choose to store it."""
    if one.kind != "reduce":
        return one
    return graph.node(one.kind, one.type, one.args, one.data._replace(origin=None))


class _Chain:
    def __init__(self, before: Chains, assign: Assign) -> None:
        self.before, self.program, self.assign = before, before.program, assign
        kept = {*before.leaders, *(one.previous for one in self.program.assigns)}
        own = (one for one in self.program.live if one.previous is None and one is not assign)
        self.temporaries = {one.tensor: one for one in own if one.tensor not in kept}
        self.plain = {
            tensor for tensor, one in self.temporaries.items() if not graph.find("reduce scan", one.value)
        }
        """An output may be among them, and is then computed again."""

    def inliner(self, chosen: set[Tensor]) -> Inliner:
        wanted = self.plain | chosen
        return Inliner(
            {key: one for key, one in self.temporaries.items() if key in wanted}, takes_guards=True
        )

    def sums_read_by(self, assign: Assign) -> Iterator[tuple[Node, Node]]:
        """Each read of a reduction, through any plain temporaries, and that reduction."""
        for read in _reads(self.inliner(set()).assign(assign).value):
            if read.data in self.temporaries and self.temporaries[read.data].value.kind == "reduce":
                yield read, self.temporaries[read.data].value

    def fused(self) -> Chains | None:
        try:
            return self._fused()
        except MustStore:
            return None

    def _fused(self) -> Chains | None:
        indices, along_rows, scores = set(self.assign.indices), dict[Tensor, None](), set[Tensor]()
        pending = [read.data for read, _ in self.sums_read_by(self.assign)]
        while pending:
            own = self.temporaries[tensor := pending.pop()]
            keys, reads = set(own.value.args[2::3]), list(self.sums_read_by(own))
            keyed = {read.data for read, one in reads if keys & read.free and _is_dot(one)}
            is_scored = keyed or graph.find("reduce", *self.inliner(set()).assign(own).value.args)
            if is_scored and tensor not in along_rows:
                along_rows[tensor] = None
                scores |= keyed if len(own.ranges) < len(indices) else set()
                pending += (read.data for read, _ in reads if keys.isdisjoint(read.free))
        if len(along_rows) < 2:
            return None
        inliner = self.inliner({*along_rows, *scores})
        named = inliner.assign(self.assign)
        whole = named.map(graph.rewriter(_unnamed))
        type, at = self.program.index_type, sum(whole.indices[1:], whole.indices[0])
        if not softmax.find(whole.ranges, [Store("", at, whole.value)], type, type):
            return None
        found = self._with(whole, named, inliner)
        # Scores that are stored anyway would round otherwise than those which gave their maximum.
        return found if found and scores.isdisjoint(one.tensor for one in found.program.live) else None

    def _with(self, whole: Assign, named: Assign, inliner: Inliner) -> Chains | None:
        """The totals that others read become further assignments of the chain, and those others follow it."""
        program = replace(
            self.program, assigns=tuple(whole if one is self.assign else one for one in self.program.assigns)
        )
        live, members = {one.tensor for one in program.live}, []
        for one in graph.find("reduce", named.value):
            if one.data.origin in live and one.free < set(whole.indices):
                old = self.temporaries[one.data.origin]
                read = next(own for own in self._reads_of(old.tensor) if own.free == one.free)
                ranges = tuple(next(own for own in whole.ranges if own.index is at) for at in read.args[1:])
                members.append(
                    Assign(old.tensor, ranges, read.args[1:], graph.rewriter(_unnamed)(one), old.span)
                )
        waiting, before, after = {one.tensor for one in members}, [], []
        place = next(at for at, one in enumerate(program.assigns) if one is whole)
        for other in [one for one in program.assigns[:place] if one.tensor not in waiting]:
            if waiting.isdisjoint([other.previous, *(read.data for read in _reads(*other.nodes))]):
                before.append(other)
            else:
                after.append(other)
                waiting.add(other.tensor)
        inputs = [read.data for read in _reads(whole.value)]
        if not waiting.isdisjoint(inputs):
            return None
        assigns = (*before, whole, *members, *after, *program.assigns[place + 1 :])
        return Chains(
            replace(program, assigns=assigns),
            self.before.leaders | {one.tensor: whole.tensor for one in (whole, *members)},
            self.before.inlined | {whole.tensor: list(inliner.inlined)},
            [*self.before.inputs, *(one for one in inputs if one in self.temporaries)],
        )

    def _reads_of(self, tensor: Tensor) -> list[Node]:
        """As the chain has them, on its own indices."""
        others = {key for key, one in self.temporaries.items() if key is not tensor and key not in self.plain}
        later = list(self.temporaries)[list(self.temporaries).index(tensor) :]
        value = self.inliner(others.intersection(later)).assign(self.assign).value
        return [one for one in _reads(value) if one.data is tensor]


def _is_dot(reduction: Node) -> bool:
    """Whether it is a product, if only of one row, as in a step of decoding."""
    own = set(reduction.args[2::3])
    used = {one.value.free for one in factoring.factors(reduction.args[0]) if own & one.value.free}
    return reduction.data.op == "sum" and len(used) > 1
