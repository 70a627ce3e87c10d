"""An engine of plain multiply-adds, for any GPU. Each thread keeps a small block of sums in its registers."""

from collections.abc import Sequence
from dataclasses import replace

from kbuild import ir
from kbuild.ir import build
from kbuild.ir.tiles import PIECE_BYTES
from kbuild.tensor import graph
from kbuild.tensor.contractions.forms import Axis, Contraction
from kbuild.tensor.graph import Node
from kbuild.tensor.program import whole
from kbuild.tensor.schedules.emitter import Emitter
from kbuild.tensor.schedules.schedule import Schedule
from kbuild.tensor.schedules.teams import Team
from kbuild.tensor.schedules.tiles.engines import (
    Engine,
    Fragment,
    InRegisters,
    Spread,
    Term,
    left_out,
    unrolled,
)
from kbuild.tensor.schedules.tiles.memory import Array, Tile, high_bits, low_bits
from kbuild.tensor.schedules.tiles.operands import Window

# So many neighbours share rows. Their vectors of the right side then fill the banks of shared memory once.
NEIGHBOURS = 8


class ByThreads(Engine):
    def __init__(self, emitter: Emitter, contraction: Contraction, schedule: Schedule, thread: Node) -> None:
        super().__init__(emitter, contraction, schedule)
        self.thread, self.lanes = thread, PIECE_BYTES // contraction.type.size_bytes
        across, down = schedule.threads
        near = min(across, NEIGHBOURS)
        self.row = emitter.bind("row", low_bits(high_bits(thread, near), down))
        self.column = emitter.bind("column", low_bits(thread, near) + high_bits(thread, near * down) * near)

    def _spread(self, number: Node, threads: int, size: int) -> Spread:
        lanes = min(self.lanes, size // threads)
        return Spread(number * lanes, tuple(range(lanes)), size // (threads * lanes), threads * lanes)

    def fragment(self, name: str, axis: Axis, columns: int) -> Fragment:
        across, down = self.schedule.threads
        rows = self._spread(self.row, down, self.tiling.rows)
        return InRegisters(self, name, axis, rows, self._spread(self.column, across, columns))

    def _values(self, tile: Tile, spread: Spread, step: Node) -> list[ir.Expr]:
        found, lanes = [], len(spread.offsets)
        for block in range(spread.blocks):
            place = tile.memory.place(tile.offset(spread.first + block * spread.stride, step), lanes)
            vector = build.load(self.emitter.declare(f"{tile.memory.var.name}_value", place))
            found += [build.part(vector, lane) for lane in range(lanes)]
        return found

    def multiply(
        self, terms: Sequence[Term], window: Window, *, overwrites: bool = False, skips: bool = False
    ) -> None:
        assert not overwrites
        with unrolled(self.emitter, "step", terms[0].right.depth) as step:
            lefts: dict[Tile, list[ir.Expr]] = {}
            for sums, left, right in terms:
                assert isinstance(sums, InRegisters) and isinstance(left, Tile)
                if left not in lefts:
                    lefts[left] = self._values(left, sums.down, step)
                self._add(sums, lefts[left], self._values(right, sums.across, step), skips)

    def _add(self, sums: InRegisters, lefts: list[ir.Expr], rights: list[ir.Expr], skips: bool) -> None:
        height, width, type = len(sums.down.offsets), len(sums.across.offsets), self.contraction.type
        for row, a in enumerate(lefts):
            # Back and forth, so that each multiply-add shares an operand with the one before.
            for column, b in list(enumerate(rights))[:: -1 if row % 2 else 1]:
                block = row // height * sums.across.blocks + column // width
                old = sums.array.place(block * sums.block + row % height * width + column % width)
                new = (
                    ir.Builtin("fma", (a, b, old), type)
                    if type.is_float
                    else build.binary("+", old, build.binary("*", a, b))
                )
                if skips:
                    bits = (
                        build.builtin("bitcast", (one,), ir.U32)
                        for one in (a, self.emitter.value(left_out(type)))
                    )
                    new = build.select(build.binary("==", next(bits), next(bits)), old, new)
                self.emitter.block.append(ir.Store(old.var, old.index, new, self.emitter.span))

    def as_left(self, fragment: Fragment, window: Window) -> Tile | Array:
        """The pipeline's barriers lie between this and any use."""
        assert isinstance(fragment, InRegisters)
        operand, lanes = self.contraction.products[0].left, len(fragment.down.offsets)
        tile = Tile(
            operand, self.contraction.type, self.tiling.rows, self.tiling.depth, False, False, self.lanes
        )
        tile = replace(
            tile,
            array=Array.shared(self.emitter, "weights_tile", tile.type, tile.count, PIECE_BYTES),
            start=self.emitter.number(0),
        )
        corner = {axis: span._replace(first=self.emitter.number(0)) for axis, span in window.items()}
        with fragment.runs(corner) as runs:
            for lane in range(len(runs[0].places)):
                values = [fragment.array[run.places[lane]] for run in runs[:lanes]]
                tile.memory.put(tile.offset(runs[0].row.position, runs[0].column + lane), values)
        return tile

    def along_rows(self, op: str, values: Sequence[Node]) -> list[Node]:
        team = Team(self.emitter, self.thread, self.schedule.group_size, self.schedule.threads[0])
        over = [whole("key", self.emitter.number(1))]
        pairs = [(graph.reduce(graph.Fold(op, op), one, graph.TRUE, over), (one,)) for one in values]
        return [value for (value,) in team.combine(pairs)]
