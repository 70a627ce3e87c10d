"""What multiplies tiles, and how it keeps the sums."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from kbuild import ir
from kbuild.core.records import frozen
from kbuild.tensor import graph
from kbuild.tensor.contractions.forms import Axis, Contraction
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules.emitter import Emitter
from kbuild.tensor.schedules.schedule import Schedule
from kbuild.tensor.schedules.tiles.memory import Array, Tile
from kbuild.tensor.schedules.tiles.operands import Window


class Row(NamedTuple):
    state: Node
    """Its place in the arrays that have an element for each of a thread's rows."""
    position: Node


class Run(NamedTuple):
    """Sums of one row, in consecutive columns. Positions may lie past their axes' ends."""

    row: Row
    column: Node
    places: list[Node]


class Fragment(ABC):
    """A thread's share of a tile of sums."""

    array: Array
    row_count: int

    @abstractmethod
    @contextmanager
    def rows(self, window: Window) -> Iterator[list[Row]]:
        """What is done within, to those that it gives, is done to all."""

    @abstractmethod
    @contextmanager
    def runs(self, window: Window) -> Iterator[list[Run]]:
        """Likewise."""

    def clear(self, window: Window) -> None:
        with self.runs(window) as runs:
            for place in (place for run in runs for place in run.places):
                self.array[place] = graph.const(0, self.array.var.type)


class Term(NamedTuple):
    sums: Fragment
    left: Tile | Array
    right: Tile


class Engine(ABC):
    is_exact = True
    """Whether `multiply` can pass over the terms whose left side is -0."""

    def __init__(self, emitter: Emitter, contraction: Contraction, schedule: Schedule) -> None:
        assert schedule.tiling is not None
        self.emitter, self.contraction = emitter, contraction
        self.schedule, self.tiling = schedule, schedule.tiling

    @abstractmethod
    def fragment(self, name: str, axis: Axis, columns: int) -> Fragment: ...

    @abstractmethod
    def multiply(
        self, terms: Sequence[Term], window: Window, *, overwrites: bool = False, skips: bool = False
    ) -> None:
        """Adds each product to its sums, or only starts to."""

    def settle(self, fragments: Sequence[Fragment], pending: int = 0) -> None:  # noqa: B027
        """Waits until no more than so many of the `multiply` calls are under way."""

    @abstractmethod
    def as_left(self, fragment: Fragment, window: Window) -> Tile | Array:
        """The fragment as the left side of the next product."""

    @abstractmethod
    def along_rows(self, op: str, values: Sequence[Node]) -> list[Node]:
        """Each one's reduction over the threads that share its row."""


@frozen
class Spread:
    """Where a thread's rows or columns lie in a tile: blocks of the same few."""

    first: Node
    offsets: tuple[int, ...]
    blocks: int
    stride: int


class InRegisters(Fragment):
    """Its order is by block of rows, block of columns, row and column, as the matrix units have it."""

    def __init__(self, engine: Engine, name: str, axis: Axis, down: Spread, across: Spread) -> None:
        self.emitter, self.axes, self.down, self.across = (
            engine.emitter,
            (engine.contraction.rows, axis),
            down,
            across,
        )
        self.block = len(down.offsets) * len(across.offsets)
        self.count, self.row_count = down.blocks * across.blocks * self.block, down.blocks * len(down.offsets)
        self.array = Array.private(self.emitter, name, engine.contraction.type, self.count)

    def _rows(self, window: Window, block: Node) -> list[Row]:
        first, offsets = (
            window[self.axes[0]].first + self.down.first + block * self.down.stride,
            self.down.offsets,
        )
        return [Row(block * len(offsets) + number, first + offset) for number, offset in enumerate(offsets)]

    @contextmanager
    def rows(self, window: Window) -> Iterator[list[Row]]:
        blocks = map(self.emitter.number, range(self.down.blocks))
        yield [row for block in blocks for row in self._rows(window, block)]

    def start_of(self, down: Node, across: Node) -> Node:
        return (down * self.across.blocks + across) * self.block

    @contextmanager
    def runs(self, window: Window) -> Iterator[list[Run]]:
        lanes = len(self.across.offsets)
        with unrolled(self.emitter, "down", self.down.blocks) as down:
            rows = self._rows(window, down)
            with unrolled(self.emitter, "across", self.across.blocks) as across:
                column = window[self.axes[1]].first + self.across.first + across * self.across.stride
                start = self.start_of(down, across)
                yield [
                    Run(row, column, [start + (number * lanes + lane) for lane in range(lanes)])
                    for number, row in enumerate(rows)
                ]


@contextmanager
def unrolled(emitter: Emitter, name: str, count: int) -> Iterator[Node]:
    """A loop that the backend's compiler writes out, so that the arrays it indexes stay in registers."""
    if count == 1:
        yield emitter.number(0)
        return
    with emitter.loop(name, emitter.number(0), emitter.number(count), unroll=0) as index:
        yield index


def left_out(type: ir.Type) -> Node:
    return graph.const(-0.0, type)
