"""A CPU's engine: a block of sums stays in the vector registers, while one side's elements are broadcast.

In a product the lanes are columns, as memory has them. Around a softmax they are rows, so that a row's
`max` and sums need nothing from other lanes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from kbuild import ir
from kbuild.ir.program import Machine
from kbuild.tensor import graph
from kbuild.tensor.contractions.forms import Axis
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules.tiles.engines import Engine, Fragment, Row, Run, Term
from kbuild.tensor.schedules.tiles.memory import Array, Tile, operate
from kbuild.tensor.schedules.tiles.operands import Span, Window
from kbuild.tensor.schedules.vector_loops import simd

# A line of the cache. Lines of a tile that are a power of two apart would all meet in a few of its sets.
PADDING_BYTES = 64
VECTORS = 2


class Block(NamedTuple):
    lines: int
    lanes: int

    @classmethod
    def of(cls, machine: Machine, type: ir.Type) -> "Block":
        """Three quarters of the registers hold sums."""
        return cls(
            machine.vector_registers * 3 // 4 // VECTORS, VECTORS * machine.simd_bytes // type.size_bytes
        )


def rounded(span: Span, size: int, step: int) -> Node:
    """How much of a tile whole blocks cover."""
    return graph.ceil_div(span.count_in(size), step) * step


class InCache(Fragment):
    def __init__(self, engine: "ByVectors", name: str, axis: Axis, columns: int) -> None:
        self.emitter, self.block, self.row_count = engine.emitter, engine.block, engine.tiling.rows
        self.is_turned, type = bool(engine.contraction.softmax), engine.contraction.type
        sides = [(engine.contraction.rows, self.row_count), (axis, columns)]
        (self.down, self.lines), (self.across, self.width) = sides[:: -1 if self.is_turned else 1]
        self.pitch = self.width + PADDING_BYTES // type.size_bytes
        self.array = Array.private(self.emitter, name, type, (self.lines + self.block.lines) * self.pitch)

    def place(self, row: Node, column: Node) -> Node:
        return column * self.pitch + row if self.is_turned else row * self.pitch + column

    @contextmanager
    def _lanes(self, window: Window) -> Iterator[Node]:
        with simd(self.emitter, rounded(window[self.across], self.width, self.block.lanes)) as lane:
            yield lane

    @contextmanager
    def rows(self, window: Window) -> Iterator[list[Row]]:
        assert self.is_turned
        with self._lanes(window) as lane:
            yield [Row(lane, window[self.across].first + lane)]

    @contextmanager
    def runs(self, window: Window) -> Iterator[list[Run]]:
        lines = rounded(window[self.down], self.lines, self.block.lines)
        with self.emitter.loop("line", self.emitter.number(0), lines) as line, self._lanes(window) as lane:
            sides = [(line, window[self.down].first + line), (lane, window[self.across].first + lane)]
            row, (_, column) = sides[:: -1 if self.is_turned else 1]
            yield [Run(Row(*row), column, [line * self.pitch + lane])]


class ByVectors(Engine):
    @property
    def block(self) -> Block:
        return Block.of(self.emitter.machine, self.contraction.type)

    def fragment(self, name: str, axis: Axis, columns: int) -> Fragment:
        return InCache(self, name, axis, columns)

    def multiply(
        self, terms: Sequence[Term], window: Window, *, overwrites: bool = False, skips: bool = False
    ) -> None:
        assert not overwrites
        emitter, (lines, lanes), zero = self.emitter, self.block, self.emitter.number(0)
        for sums, left, right in terms:
            assert isinstance(sums, InCache) and isinstance(left, Tile)
            broadcast, vectors = (right, left) if sums.is_turned else (left, right)
            depth = emitter.bind("depth", window[right.operand.depth].count_in(right.depth))
            steps = (broadcast.pitch, 1)[:: 1 if broadcast.is_along_depth else -1]
            # A strip of the vectors' side stays in the first level of the cache.
            with (
                emitter.loop("strip", zero, window[sums.across].count_in(sums.width), lanes) as strip,
                emitter.loop("line", zero, window[sums.down].count_in(sums.lines), lines) as line,
            ):
                shape = (lanes // VECTORS, lines, VECTORS, sums.pitch, *steps, vectors.pitch)
                operate(
                    emitter,
                    "multiply_block",
                    sums.array.place(line * sums.pitch + strip),
                    broadcast.memory.place(broadcast.offset(line, zero)),
                    vectors.memory.place(vectors.offset(strip, zero)),
                    depth,
                    form=(self.contraction.type.name, *shape, int(skips)),
                )

    def as_left(self, fragment: Fragment, window: Window) -> Tile | Array:
        assert isinstance(fragment, InCache)
        operand, padding = self.contraction.products[0].left, fragment.pitch - fragment.width
        tile = Tile(operand, self.contraction.type, fragment.width, fragment.lines, False, False, padding)
        return replace(tile, array=fragment.array, start=self.emitter.number(0))

    def along_rows(self, op: str, values: Sequence[Node]) -> list[Node]:
        return list(values)
