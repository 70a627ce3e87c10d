"""A group's threads fill a tile: by asynchronous copies where memory has it as it is, or else by value."""

from collections.abc import Callable
from typing import NamedTuple

from kbuild import ir
from kbuild.ir.tiles import LINE_BYTES, PIECE_BYTES
from kbuild.tensor import graph, polynomial
from kbuild.tensor.contractions.forms import Axis
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules.emitter import Emitter
from kbuild.tensor.schedules.tiles import operands
from kbuild.tensor.schedules.tiles.memory import Tile, high_bits, low_bits, operate
from kbuild.tensor.schedules.tiles.operands import Point, Window

# Where a tile is turned as it is stored, two threads read a sector of memory, and their stores' banks differ.
TURNING_NEIGHBOURS = 2
SCALAR_NEIGHBOURS = 32


class _Piece(NamedTuple):
    """Consecutive elements that one thread brings."""

    is_own: Node
    is_inside: Node
    corner: tuple[Node, Node]
    """In the tile, across and along the depth."""
    points: list[Point]


def lanes_of(tile: Tile, is_ragged: bool) -> int:
    operand, wanted = tile.operand, PIECE_BYTES // tile.type.size_bytes
    inner = operand.depth if operands.lies_along_depth(operand) else operand.across
    wanted *= 1 + (tile.is_swizzled and tile.width > tile.pitch and operands.is_packed(operand))
    return wanted if operand.is_padded else 1 if is_ragged else operands.whole_lanes(inner, wanted)


def copied_load(emitter: Emitter, tile: Tile, is_ragged: bool) -> Node | None:
    """The load, if aligned pieces of its array are pieces of the tile. It may then ask that of sizes."""
    load, lanes, inner = operands.plain_load(tile.operand, tile.type), lanes_of(tile, is_ragged), tile.axes[1]
    is_alike = operands.lies_along_depth(tile.operand) == tile.is_along_depth
    if not (load and is_alike and lanes * tile.type.size_bytes == PIECE_BYTES):
        return None
    index = inner.index if inner.index in load.free else inner.ranges[-1].index
    if polynomial.stride(load.args[1], index) != 1 or index in load.args[0].free:
        return None
    return load if emitter.is_aligned(polynomial.of(load.args[1] - index), lanes, index.type) else None


class Copier:
    def __init__(self, emitter: Emitter, thread: Node, threads: int, is_ragged: bool) -> None:
        self.emitter, self.thread, self.threads, self.is_ragged = emitter, thread, threads, is_ragged

    def _pieces(self, tile: Tile, window: Window) -> list[_Piece]:
        emitter, operand, lanes = self.emitter, tile.operand, lanes_of(tile, self.is_ragged)
        order = 1 if operands.lies_along_depth(operand) else -1
        (outer, lines), (inner, width) = [(operand.across, tile.across), (operand.depth, tile.depth)][::order]
        if lanes > 1 and not operand.is_padded:
            emitter.frame.require_multiple(inner.ranges[-1].high, lanes)
        is_turned = (order == 1) != tile.is_along_depth
        near = TURNING_NEIGHBOURS if is_turned else LINE_BYTES // PIECE_BYTES
        near = max(near if lanes > 1 else SCALAR_NEIGHBOURS // (1 + 3 * is_turned), self.threads // lines)
        while width // lanes % near or near > self.threads:
            near //= 2
        first_line = emitter.bind("line", high_bits(self.thread, near))
        first_place = emitter.bind("piece", low_bits(self.thread, near)) * lanes

        def located(axis: Axis, place: Node, count: int) -> tuple[Node, list[Point]]:
            position = window[axis].first + place
            position = polynomial.normal(position) if count > 1 else emitter.bind("position", position)
            return position < window[axis].end, operands.points(emitter, axis, position, count)

        places = [first_place + step for step in range(0, width, near * lanes)]
        along, found = [located(inner, place, lanes) for place in places], []
        for step in range(0, lines, each := self.threads // near):
            line = first_line + step
            is_own = line < lines if step + each > lines else graph.TRUE
            is_inside, (point,) = located(outer, line, 1)
            for place, (is_within, own) in zip(places, along, strict=True):
                inside = graph.all_of([is_own, is_inside, is_within])
                corner = (line, place) if order == 1 else (place, line)
                found.append(_Piece(is_own, inside, corner, [point | one for one in own]))
        return found

    def fetch(self, tile: Tile, window: Window, *, is_free: bool) -> Callable[[], None]:
        """Gives what finishes it. Unless the tile `is_free`, only that writes to it."""
        emitter, pieces = self.emitter, self._pieces(tile, window)
        load = copied_load(emitter, tile, self.is_ragged) if emitter.machine.async_copies else None
        if load and is_free:
            self._copy(tile, load, pieces)
            return lambda: None
        if load:
            return lambda: self._copy(tile, load, pieces)
        value, zero = operands.stored_as(tile.operand, tile.type), graph.const(0, tile.type)
        is_plain, made = operands.plain_load(tile.operand, tile.type), []
        emitter.vector = len(pieces[0].points)
        for piece in pieces:
            own = [operands.at(value, one, lane, emitter.vector) for lane, one in enumerate(piece.points)]
            with emitter.guarding(piece.is_inside):
                emitter.prepare(own)
            made.append(
                own if is_plain or _is_widened(value) else [_or(zero, piece.is_inside, one) for one in own]
            )
        return lambda: self._store(tile, pieces, made)

    def _copy(self, tile: Tile, load: Node, pieces: list[_Piece]) -> None:
        emitter = self.emitter
        emitter.frame.vectors[load.data] = len(pieces[0].points)
        for piece in pieces:
            guard, offset = (graph.substitute(one, piece.points[0]) for one in load.args)
            with emitter.guarding(piece.is_inside):
                emitter.prepare([guard, offset])
            source = ir.Load(emitter.buffers[load.data], emitter.value(offset), tile.type)
            with emitter.when(piece.is_own):
                place = tile.memory.place(tile.offset(*piece.corner))
                operate(emitter, "copy", place, source, graph.all_of([piece.is_inside, guard]))

    def _store(self, tile: Tile, pieces: list[_Piece], made: list[list[Node]]) -> None:
        along_depth = operands.lies_along_depth(tile.operand)
        lanes = min(len(made[0]), PIECE_BYTES // tile.type.size_bytes)
        if along_depth != tile.is_along_depth or tile.type.vector(lanes) not in self.emitter.machine.vectors:
            lanes = 1
        for piece, values in zip(pieces, made, strict=True):
            across, depth = piece.corner
            with self.emitter.when(piece.is_own):
                for lane in range(0, len(values), lanes):
                    own = (across, depth + lane) if along_depth else (across + lane, depth)
                    tile.memory.put(tile.offset(*own), values[lane : lane + lanes])


def _is_widened(value: Node) -> bool:
    """Whether it is a converted load, and so 0 where that is not made."""
    while value.kind == "cast":
        value = value.args[0]
    return value.kind == "load"


def _or(zero: Node, condition: Node, value: Node) -> Node:
    """The choice goes within a rounding, so that neighbours are still rounded in pairs."""
    if value.kind != "cast":
        return graph.select(condition, value, zero)
    return graph.cast(
        graph.select(condition, value.args[0], graph.cast(zero, value.args[0].type)), value.type
    )
