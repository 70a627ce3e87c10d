"""Shares a few long reductions or scans among many groups, by rewriting a stage as several.

Each group leaves the result of its piece, and a later stage merges those in a fixed order. So no atomics are
used, and a variant gives the same bits in every run.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kbuild import ir
from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.reductions import combined
from kbuild.tensor.fusion.stages import Stage, Store
from kbuild.tensor.graph import Fold, Node, Range
from kbuild.tensor.program import whole
from kbuild.tensor.schedules import online, totals

Allocate = Callable[[str, ir.Type, Node], str]
"""Gives the name of a new scratch array, from a wanted name, its type and its length."""


def can_split(stage: Stage) -> bool:
    """A reduction whose length varies with the row is left whole."""
    return stage.kind in ("row", "column", "scan") and all(
        each.is_rectangular for one in stage.reductions for each in one.ranges
    )


class Splitter:
    def __init__(
        self, stage: Stage, groups: int, outputs_each: int, granule: int, allocate: Allocate, type: ir.Type
    ) -> None:
        """A group takes `outputs_each` of the outer points, and a piece is a multiple of `granule` long."""
        self.stage, self.granule, self.allocate, self.type = stage, granule, allocate, type
        self.outputs = polynomial.volume(stage.outer, type)
        taken = graph.extreme("max", graph.ceil_div(self.outputs, outputs_each), 1)
        self.most = graph.extreme("max", graph.const(groups, type) // taken, 1)
        self.output = graph.const(0, type)
        for one in stage.outer:
            self.output = self.output * one.high + one.index

    def stages(self) -> Iterator[tuple[Stage, bool]]:
        """Each stage, and whether it works on the pieces, as the schedule was meant to."""
        stage = self.stage
        while reductions := stage.reductions:
            rules = online.find(reductions)
            together = totals.passes(reductions, {one: rule.greatest for one, rule in rules.items()})[0]
            partial, results = self.partial(
                together,
                {one: rule for one, rule in rules.items() if one in together and rule.greatest in together},
            )
            yield partial, True
            if not stage.inner and len(together) == len(reductions):
                yield stage.map(lambda one, results=results: graph.substitute(one, results)), False  # type: ignore[misc]
                return
            names = {one: self.allocate(one.data.name, one.type.promoted, self.outputs) for one in together}
            stores = [Store(names[one], self.output, graph.promoted(results[one])) for one in together]
            yield Stage(stage.outer, (), tuple(stores), stage.span), False
            stored = {
                one: graph.cast(stages.load(name, one.type.promoted, self.output), one.type)
                for one, name in names.items()
            }
            stage = stage.map(lambda one, stored=stored: graph.substitute(one, stored))  # type: ignore[misc]
        by_row = tuple(replace(one, is_per_row=False) for one in stage.stores if one.is_per_row)
        stage = replace(stage, stores=tuple(one for one in stage.stores if not one.is_per_row))
        if stage.scans:
            yield from self.scanned(stage)
        else:
            yield Stage((*stage.outer, *stage.inner), (), stage.stores, stage.span), False
        if by_row:
            yield Stage(stage.outer, (), by_row, stage.span), False

    def pieces(self, length: Node, granule: int) -> tuple[Range, Node]:
        """The range of the pieces, and the length of each but the last."""
        length = graph.extreme("max", graph.cast(length, self.type), 1)
        granules = graph.ceil_div(graph.ceil_div(length, granule), self.most)
        return whole(
            "piece", graph.ceil_div(graph.ceil_div(length, granule), graph.extreme("max", granules, 1))
        ), granules * granule

    def place(self, pieces: Range, piece: Node) -> Node:
        if self.stage.kind == "column":
            return piece * self.outputs + self.output
        return self.output * pieces.high + piece

    def with_pieces(self, pieces: Range, stores: Sequence[Store]) -> Stage:
        outer = (pieces, *self.stage.outer) if self.stage.kind == "column" else (*self.stage.outer, pieces)
        return Stage(outer, (), tuple(stores), self.stage.span)

    def partial(
        self, reductions: Sequence[Node], rules: dict[Node, online.Rescaled]
    ) -> tuple[Stage, dict[Node, Node]]:
        """The stage that reduces each piece, and each reduction in terms of what that stores."""
        first, *rest = reductions[0].ranges
        pieces, share = self.pieces(first.high, 1 if rest else self.granule)
        low = graph.cast(pieces.index * share, first.index.type)
        ends = [low, graph.extreme("min", low + graph.cast(share, low.type), first.high)]
        each, stores, results = whole("piece", pieces.high), [], dict[Node, Node]()

        def cut(one: Node, op: str | None = None) -> Node:
            ranges = [Range(one.args[2], *ends), *one.ranges[1:]]
            return graph.reduce(one.data._replace(op=op or one.data.op), one.args[0], one.args[1], ranges)

        def stored(name: str, value: Node) -> Callable[[Node], Node]:
            buffer = self.allocate(f"{name}_partials", value.type.promoted, self.outputs * self.most)
            stores.append(Store(buffer, self.place(pieces, pieces.index), graph.promoted(value)))
            return lambda piece: graph.cast(
                stages.load(buffer, value.type.promoted, self.place(pieces, piece)), value.type
            )

        loads: dict[Node, Callable[[Node], Node]] = {}
        for one in reductions:
            op, name, condition = one.data.op, one.data.name, graph.TRUE
            if one in rules:
                greatest = rules[one].greatest
                own = graph.substitute(cut(one), {greatest: cut(greatest)})
                # A piece of nothing but minus infinity adds nothing, unless every piece is one.
                is_void = graph.binary("==", cut(greatest), totals.start(greatest)[0])
                term = stored(name, graph.select(is_void, graph.const(0, one.type), own))(each.index)
                term *= online.scale(loads[greatest](each.index), results[greatest])
                results[one] = online.finished(one, graph.reduce(Fold(op, name), term, condition, [each]))
            elif op.startswith("arg"):
                values, positions = stored(name, cut(one, op[3:])), stored(f"{name}_at", cut(one))
                has_any = graph.binary(">=", positions(each.index), 0)
                best = graph.reduce(Fold(op, name), values(each.index), has_any, [each])
                results[one] = positions(graph.extreme("max", best, 0))
            else:
                loads[one] = stored(name, cut(one))
                results[one] = graph.reduce(Fold(op, name), loads[one](each.index), condition, [each])
        return self.with_pieces(pieces, stores), results

    def scanned(self, stage: Stage) -> Iterator[tuple[Stage, bool]]:
        """Each piece is reduced, and then scanned from the total of those before it."""
        (along,) = stage.inner
        pieces, share = self.pieces(along.high, self.granule)
        low = pieces.index * share
        high = graph.extreme("min", low + share, along.high)
        own, stores, results = whole(along.index.data.name, high - low), [], {}
        for scan in stage.scans:
            how, term = Fold(scan.data.op, scan.data.name), scan.args[0]
            buffer = self.allocate(f"{how.name}_partials", scan.type.promoted, self.outputs * self.most)
            # Nothing comes after the last piece, so a row that is one piece is read once.
            is_last = graph.binary("==", pieces.index, 0 if scan.data.is_reversed else pieces.high - 1)
            total = graph.reduce(
                how, term, graph.TRUE, [Range(along.index, low, graph.select(is_last, low, high))]
            )
            stores.append(Store(buffer, self.place(pieces, pieces.index), graph.promoted(total)))
            other = whole("piece", pieces.index)
            other = Range(other.index, pieces.index + 1, pieces.high) if scan.data.is_reversed else other
            earlier = graph.cast(
                stages.load(buffer, scan.type.promoted, self.place(pieces, other.index)), scan.type
            )
            local = graph.node(
                "scan",
                scan.type,
                [graph.substitute(term, {along.index: low + own.index}), own.index],
                scan.data,
            )
            results[scan] = combined(how.op, graph.reduce(how, earlier, graph.TRUE, [other]), local)
        yield self.with_pieces(pieces, stores), True
        moved = stage.map(
            lambda one: graph.substitute(graph.substitute(one, results), {along.index: low + own.index})
        )
        yield Stage((*stage.outer, pieces), (own,), moved.stores, stage.span), True
