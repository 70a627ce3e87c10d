"""The launches of a contraction: any that pack operands, its own, and one that merges pieces of the depth."""

from collections.abc import Iterator
from dataclasses import replace

from kbuild import ir
from kbuild.ir.tiles import LINE_BYTES, PIECE_BYTES
from kbuild.tensor import graph, polynomial
from kbuild.tensor.contractions import terms
from kbuild.tensor.contractions.forms import Contraction, Operand
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.narrowing import LIMIT
from kbuild.tensor.fusion.stages import Stage, Store
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import whole
from kbuild.tensor.schedules import online
from kbuild.tensor.schedules.emitter import Emitter, Frame
from kbuild.tensor.schedules.schedule import Schedule
from kbuild.tensor.schedules.tiles import boxes, copies, operands
from kbuild.tensor.schedules.tiles.kernels import Tiled
from kbuild.tensor.schedules.tiles.layouts import Layouts
from kbuild.tensor.schedules.tiles.memory import Allocate

# A piece of fewer steps would spend its time on starting and merging.
LEAST_STEPS = 4
MOST_PIECES = 64


def is_copied_as_it_is(
    layouts: Layouts, operand: Operand, is_ragged: bool, frame: Frame, stage: Stage
) -> bool:
    trial = Emitter(replace(frame, multiples=dict(frame.multiples), at_most={}), stage.span)
    trial.may_require, tile = not is_ragged, layouts.tile(operand)
    if layouts.tiling.persists:
        return boxes.of_tile(trial, tile, is_ragged) is not None
    return copies.copied_load(trial, tile, is_ragged) is not None


def can_pack(layouts: Layouts, operand: Operand) -> bool:
    lines, along = layouts.tile(operand).axes
    starts = lines.is_whole or any(one.kind == "const" and one.data >= 0 for one in lines.lows)
    return bool(along.is_whole and lines.extent and starts)


def _position(ranges: list[Range], type: ir.Type) -> Node:
    position = graph.const(0, type)
    for one in ranges:
        position = position * one.high + one.index
    return position


class Launches:
    def __init__(
        self, stage: Stage, layouts: Layouts, schedule: Schedule, frame: Frame, allocate: Allocate
    ) -> None:
        self.stage, self.layouts, self.schedule, self.frame = stage, layouts, schedule, frame
        self.allocate, self.type = allocate, frame.offset_type
        self.before: list[Stage] = []

    def __iter__(self) -> Iterator[tuple[Stage, Tiled | None]]:
        own = self.layouts.contraction
        if self.layouts.tiling.packs:
            own = own.with_operands(self._packed)
        yield from ((one, None) for one in self.before)
        tiled = Tiled(replace(self.layouts, contraction=own))
        if not self.schedule.split:
            yield self.stage, tiled
            return
        self.frame.require_at_most(tiled.count, self.schedule.split)
        pieces = graph.extreme("min", graph.const(self.schedule.split, self.type) // tiled.count, MOST_PIECES)
        if own.depth.extent:
            pieces = graph.extreme(
                "min", pieces, own.depth.extent // (LEAST_STEPS * self.layouts.tiling.depth)
            )
        over = whole("piece", graph.extreme("max", pieces, 1))
        partial, merging = self._split(own, over)
        yield self.stage, Tiled(replace(self.layouts, contraction=partial), over)
        yield merging, None

    def _scratch(self, name: str, type: ir.Type, count: Node, reason: str) -> str:
        self.frame.require_at_most(count, LIMIT)
        return self.allocate(name, type, count, reason)

    def _packed(self, operand: Operand) -> Operand:
        """The operand from a copy that has its tiles' type and lines."""
        is_ragged, layouts = self.schedule.is_ragged, self.layouts
        if is_copied_as_it_is(layouts, operand, is_ragged, self.frame, self.stage) or not can_pack(
            layouts, operand
        ):
            return operand
        tile = layouts.tile(operand)
        (lines, along), lanes = tile.axes, copies.lanes_of(tile, is_ragged)
        is_turned = operands.lies_along_depth(operand) != tile.is_along_depth
        is_padded = is_turned or lanes * tile.type.size_bytes < PIECE_BYTES
        step = LINE_BYTES // tile.type.size_bytes
        pitch = graph.ceil_div(along.length, step) * step if is_padded else along.length
        batch = [one for one in layouts.contraction.batch if one.index in operand.value.free]
        count = polynomial.volume(batch, self.type) * lines.length * pitch
        name = self._scratch(
            f"{operands.name_of(operand)}_packed",
            tile.type,
            count,
            "its tiles cannot be copied from memory as it is",
        )
        offset = (_position(batch, self.type) * lines.length + lines.index) * pitch + along.index

        lows = (
            graph.binary(">=", lines.index, one) for one in lines.lows if one.kind == "const" and one.data
        )
        point, ranges, inside = dict[Node, Node](), list(batch), [*lows]
        for axis in (lines, along):
            if axis is along and is_padded:
                ranges.append(own := whole("place", pitch))
                point |= {axis.index: own.index, **polynomial.unravel(own.index, axis.ranges)}
                inside.append(own.index < axis.length)
            else:
                ranges += axis.ranges
                point[axis.index] = _position(list(axis.ranges), self.type)
        value = terms.masked(graph.substitute(operand.value, point), graph.all_of(inside))
        value = stages.with_normal_offsets(operands.stored_as(replace(operand, value=value), tile.type))
        store = Store(name, polynomial.normal(graph.substitute(offset, point)), value)
        self.before.append(stages.merge_ranges(Stage(tuple(ranges), (), (store,), self.stage.span)))
        packed = graph.cast(stages.load(name, tile.type, offset), operand.value.type)
        return replace(operand, value=packed, is_padded=is_padded)

    def _split(self, own: Contraction, over: Range) -> tuple[Contraction, Stage]:
        """Each piece stores its raw sums. They are merged in a fixed order, by the rule that made them."""
        rows, columns = [*own.batch, *own.rows.ranges], list(own.columns.ranges)
        is_first = graph.all_of(graph.binary("==", one.index, 0) for one in columns)
        stores = []

        def stored(result: Node, ranges: list[Range]) -> Node:
            count = polynomial.volume([over, *ranges])
            name = self._scratch(f"{result.data.name}_pieces", result.type, count, "groups share the depth")
            offset = polynomial.normal(_position([over, *ranges], self.type))
            stores.append(Store(name, offset, result, is_first if ranges is rows else graph.TRUE))
            return stages.load(name, result.type, offset)

        def merged(op: str, result: Node, term: Node) -> Node:
            index = graph.index("piece", self.type)
            term = graph.substitute(term, {over.index: index})
            return graph.reduce(
                graph.Fold(op, result.data.name), term, graph.TRUE, [over._replace(index=index)]
            )

        values, factor, softmax = {}, None, own.softmax
        if softmax and softmax.greatest:
            part = stored(softmax.greatest, rows)
            values[softmax.greatest] = merged("max", softmax.greatest, part)
            factor = graph.call("exp", [part - online.shift(values[softmax.greatest])], ir.F32)
        sums = [(one.result, rows + columns, bool(softmax and softmax.is_rescaled)) for one in own.products]
        sums += [(one.result, rows, one.is_rescaled) for one in (softmax.totals if softmax else ())]
        for result, ranges, is_rescaled in sums:
            part = stored(result, ranges)
            values[result] = merged("sum", result, part * factor if factor and is_rescaled else part)
        final = tuple(store.map(lambda one: graph.substitute(one, values)) for store in own.stores)
        return replace(own, stores=tuple(stores)), Stage((*rows, *columns), (), final, self.stage.span)
