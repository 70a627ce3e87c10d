"""What a team holds in registers as it takes one row after another: the columns' sums, and the next row."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from kbuild import ir
from kbuild.ir import walk
from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion.stages import Stage
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules import totals, windows
from kbuild.tensor.schedules.emitter import Mutable
from kbuild.tensor.schedules.schedule import Schedule
from kbuild.tensor.schedules.teams import Team

# The threads of a larger group have too few registers for a second row.
MAX_THREADS_AHEAD = 512


class Held:
    def __init__(self, team: Team, stage: Stage, schedule: Schedule) -> None:
        self.emitter, self.stage = team.emitter, stage
        (self.stream,) = windows.streams(self.emitter, stage.inner, schedule.vector, ())
        self.windows = self.stream.take(
            self.emitter, [team.rank + step * team.size for step in range(schedule.keep)]
        )
        self.sums = [
            [
                (one, Mutable(self.emitter, "column", (graph.const(0, one.value.type),)))
                for one in own.stores(stage.column_sums, stage.inner)
            ]
            for own in self.windows
        ]
        self.loads = self._streamed() if team.group_size <= MAX_THREADS_AHEAD else []
        self.current: list[ir.Expr] = []

    def _streamed(self) -> list[Node]:
        """The plain loads of this thread's part of a row."""
        stage, rows = self.stage, {one.index for one in self.stage.outer}
        (along,), written = stage.inner, {store.buffer for store in stage.stores}
        indices = {along.index, *(one.args[2] for one in stage.reductions if totals.ends(one) == along[1:])}
        found = (
            graph.substitute(load, {index: graph.cast(point[0], index.type)})
            for load in graph.find("load", *stage.nodes)
            if load.args[0] is graph.TRUE and not load.args[1].reads_memory and load.data not in written
            for index in load.free & indices
            if load.free - {index} == rows
            for window in self.windows
            for point in window.points
        )
        return list(dict.fromkeys(found))

    def _load(self, row: Node) -> list[ir.Expr]:
        """A row past the last one repeats that."""
        emitter, outer = self.emitter, self.stage.outer
        rows = polynomial.volume(outer, row.type)
        at = windows.values(
            outer, windows.locate(emitter, emitter.bind("ahead", graph.extreme("min", row, rows - 1)), outer)
        )
        loads = [graph.substitute(one, at) for one in self.loads]
        with emitter.guarding(
            graph.all_of(graph.binary(">", count, 0) for count in (rows, self.stream.count))
        ):
            emitter.prepare(loads)
        return [emitter.known[one] for one in loads]

    def load_first(self, row: Node) -> None:
        self.current = self._load(row)

    @contextmanager
    def loading_next(self, row: Node) -> Iterator[None]:
        """Few such groups fit a GPU at once, so memory would stand idle while they reduce."""
        emitter, coming = self.emitter, self._load(row)
        emitter.known.update(zip(self.loads, self.current, strict=True))
        yield
        moves = dict(zip(map(_variable, self.current), map(_variable, coming), strict=True))
        emitter.block += [ir.Store(old.var, None, new, emitter.span) for old, new in moves.items()]

    def add_row(self, is_real: Node) -> None:
        pairs = [pair for own in self.sums for pair in own]
        self.emitter.prepare([store.value for store, _ in pairs])
        for store, total in pairs:
            total.set(
                (total.get()[0] + graph.select(is_real, store.value, graph.const(0, store.value.type)),)
            )

    def store_sums(self) -> None:
        for window, own in zip(self.windows, self.sums, strict=True):
            self.emitter.store(
                [replace(one, op="=", value=total.get()[0]) for one, total in own], window.is_real
            )


def _variable(element: ir.Expr) -> ir.Load:
    """The whole vector that it was loaded in."""
    return element if isinstance(element, ir.Load) else _variable(next(iter(walk.operands(element))))
