"""How tiles come near in time: on a CPU, or by a group whose threads both copy and multiply."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kbuild.tensor import graph, polynomial
from kbuild.tensor.contractions.forms import Axis
from kbuild.tensor.fusion.stages import Store
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.schedules.emitter import Emitter, Mutable
from kbuild.tensor.schedules.tiles import operands
from kbuild.tensor.schedules.tiles.by_vectors import Block, rounded
from kbuild.tensor.schedules.tiles.copies import Copier
from kbuild.tensor.schedules.tiles.memory import Tile, operate
from kbuild.tensor.schedules.tiles.operands import Span, Window
from kbuild.tensor.schedules.vector_loops import sweep

Body = Callable[[Window, Sequence[Tile]], None]
Settle = Callable[[int], None]


class Stream(NamedTuple):
    """Tiles that step along one axis together, through a ring of so many stages."""

    tiles: tuple[Tile, ...]
    along: Axis
    step: int
    stages: int
    is_single: bool
    """Whether it makes one step, however short the axis."""

    def count_in(self, window: Window) -> Node:
        first, end = window[self.along]
        return graph.ceil_div(polynomial.at_least_zero(end - first), self.step)

    def at(self, window: Window, number: Node) -> Window:
        first, end = window[self.along]
        return {**window, self.along: Span(first + number * self.step, end)}

    def in_slot(self, slot: Node) -> list[Tile]:
        return [one.moved(slot * one.count) for one in self.tiles]


class Pipeline(ABC):
    computes = True
    """False while it emits the code of threads that only copy."""

    def __init__(self, emitter: Emitter) -> None:
        self.emitter = emitter

    def stream(
        self, tiles: Sequence[Tile], along: Axis, step: int, stages: int, is_single: bool = False
    ) -> Stream:
        return Stream(
            tuple(one.allocated(self.emitter, stages) for one in tiles), along, step, stages, is_single
        )

    def run(self, count: Node, work: Callable[[Node], None]) -> Node:
        """Has the work done for each number below the count. Gives the number of groups."""
        work(self.emitter.group_number())
        return count

    @abstractmethod
    def each(self, stream: Stream, window: Window, body: Body, settle: Settle | None = None) -> None:
        """The body is given each step's tiles. With `settle`, its multiplies may still be under way."""


class InCache(Pipeline):
    def each(self, stream: Stream, window: Window, body: Body, settle: Settle | None = None) -> None:
        with self.emitter.loop("step", self.emitter.number(0), stream.count_in(window)) as number:
            own = stream.at(window, number)
            for tile in stream.tiles:
                self._fill(tile, own)
            body(own, stream.tiles)

    def _fill(self, tile: Tile, window: Window) -> None:
        """Only as far as whole blocks reach, with zeros past the operand's edge."""
        emitter, operand, zero = self.emitter, tile.operand, self.emitter.number(0)
        across, depth = (graph.index(name, zero.type) for name in ("across", "depth"))
        counts = {
            index: emitter.bind("count", window[axis].count_in(size))
            for index, axis, size in (
                (across, operand.across, tile.across),
                (depth, operand.depth, tile.depth),
            )
        }
        point: dict[Node, Node] = {}
        for index, axis in ((across, operand.across), (depth, operand.depth)):
            position = window[axis].first + index
            point |= {axis.index: position, **polynomial.unravel(position, axis.ranges)}
        offset = tile.offset(across, depth)
        value = graph.substitute(operands.stored_as(operand, tile.type), point)
        outer, inner = (across, depth) if operands.lies_along_depth(operand) else (depth, across)
        self._sweep(
            Range(outer, zero, counts[outer]),
            Range(inner, zero, counts[inner]),
            Store(tile.memory.key, offset, value),
        )
        block = Block.of(emitter.machine, tile.type)
        end = graph.extreme("max", *(rounded(window[operand.across], tile.across, size) for size in block))
        past = Range(across, counts[across], graph.extreme("min", end, tile.across))
        self._sweep(
            past, Range(depth, zero, counts[depth]), Store(tile.memory.key, offset, graph.const(0, tile.type))
        )

    def _sweep(self, outer: Range, inner: Range, store: Store) -> None:
        with self.emitter.loops([outer]) as at:
            sweep(self.emitter, inner, [store.map(lambda one: graph.substitute(one, at))])


class Lockstep(Pipeline):
    """The next steps' loads go out before this step's multiplies, and one barrier parts the steps."""

    def __init__(self, emitter: Emitter, copier: Copier, publishes: bool) -> None:
        super().__init__(emitter)
        self.copier, self.publishes = copier, publishes

    def _fetch(
        self, stream: Stream, window: Window, number: Node, slot: Node, is_free: bool
    ) -> Callable[[], None]:
        own = stream.at(window, number)
        pending = [self.copier.fetch(tile, own, is_free=is_free) for tile in stream.in_slot(slot)]

        def finish() -> None:
            for one in pending:
                one()
            if self.emitter.machine.async_copies:
                operate(self.emitter, "commit_copies")

        return finish

    def _await(self, pending: int) -> None:
        if self.emitter.machine.async_copies:
            operate(self.emitter, "wait_copies", form=(pending,))
        if self.publishes:
            operate(self.emitter, "publish")
        self.emitter.barrier()

    def each(self, stream: Stream, window: Window, body: Body, settle: Settle | None = None) -> None:
        emitter, ahead, zero = self.emitter, max(1, stream.stages - 1), self.emitter.number(0)
        emitter.barrier()
        with emitter.loop("early", zero, emitter.number(ahead), unroll=0) as number:
            self._fetch(stream, window, number, number, is_free=True)()
        if stream.is_single:
            self._await(0)
            body(window, stream.tiles)
            return
        slots = Mutable(emitter, "slot", (zero,))
        with emitter.loop("step", zero, stream.count_in(window), unroll=1) as number:
            slot = emitter.bind("slot", slots.get()[0]) if stream.stages > 1 else zero
            self._await(ahead - 1)
            free = emitter.bind(
                "free", graph.select(zero < slot, slot - 1, emitter.number(stream.stages - 1))
            )
            finish = self._fetch(stream, window, number + ahead, free, is_free=stream.stages > 1)
            body(stream.at(window, number), stream.in_slot(slot))
            if settle:
                settle(0)
            if stream.stages == 1:
                emitter.barrier()
            finish()
            slots.set((graph.select(slot < stream.stages - 1, slot + 1, zero),))
        if emitter.machine.async_copies:
            operate(emitter, "wait_copies", form=(0,))
