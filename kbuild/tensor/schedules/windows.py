"""Cuts ranges into windows: the runs of consecutive elements that a thread takes as one vector."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kbuild.core.records import frozen
from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion.stages import Store, at_point
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.schedules.emitter import Emitter

Point = tuple[Node, ...]
"""A value for each range's index."""


class Window(NamedTuple):
    is_real: Node
    """If not, its points repeat others, so they may be loaded and must have no effect."""
    points: list[Point]

    def stores(self, stores: Sequence[Store], ranges: Sequence[Range]) -> list[Store]:
        return [at_point(store, values(ranges, point)) for store in stores for point in self.points]


@frozen
class Stream:
    count: Node
    at: Callable[[Node], Window]
    most: int | None = None
    """A number that the count never exceeds."""

    def backwards(self) -> "Stream":
        return Stream(self.count, lambda number: self.at(self.count - 1 - number), self.most)

    def take(self, emitter: Emitter, numbers: Sequence[Node]) -> list[Window]:
        """The numbers may be past the end, if there is any window."""
        found = []
        for number in numbers:
            is_real, points = self.at(emitter.bind("window", graph.extreme("min", number, self.count - 1)))
            found.append(Window(graph.all_of([number < self.count, is_real]), points))
        return found


def divided(emitter: Emitter, position: Node, extent: Node) -> tuple[Node, Node]:
    """The quotient and the remainder. Neither operand is negative, and unsigned division is the cheaper."""
    type = position.type
    divisor = graph.extreme("max", graph.cast(extent, type.unsigned), 1)
    quotient = emitter.bind("line", graph.cast(graph.cast(position, type.unsigned) // divisor, type))
    return quotient, emitter.bind("place", position - quotient * extent)


def locate(emitter: Emitter, position: Node, ranges: Sequence[Range]) -> Point:
    """The indices at a row-major position."""
    found: list[Node] = []
    for one in reversed(ranges[1:]):
        position, place = divided(emitter, position, one.high - one.low)
        found.insert(0, place + one.low)
    return (*(position + one.low for one in ranges[:1]), *found)


def values(ranges: Sequence[Range], point: Point) -> dict[Node, Node]:
    return {one.index: graph.cast(value, one.index.type) for one, value in zip(ranges, point, strict=True)}


def _start(ranges: Sequence[Range], offsets: Sequence[Node]) -> Node:
    """Where a line begins in the largest array that is consecutive along it."""
    index = ranges[-1].index
    along = [one for one in offsets if polynomial.stride(one, index) == 1 and one.type == index.type]
    widest = max(along, key=lambda one: (not one.reads_memory, len(one.free)), default=index)
    start = polynomial.normal(widest - index)
    return graph.const(0, index.type) if start.reads_memory else start


def streams(emitter: Emitter, ranges: Sequence[Range], vector: int, offsets: Sequence[Node]) -> list[Stream]:
    """The whole windows, and then any elements at the ends of lines. `offsets` are those of the accesses."""
    if not ranges:
        return [Stream(emitter.number(1), lambda _: Window(graph.TRUE, [()]))]
    *slow, fast = ranges
    type, length = fast.index.type, polynomial.at_least_zero(fast.high - fast.low)
    if slow:
        slow = [Range(one.index, graph.cast(one.low, type), graph.cast(one.high, type)) for one in slow]
    lines = polynomial.volume(slow, type)
    is_constant = length.kind == "const"
    may_require = emitter.may_require and emitter.frame.allows_multiple(length, vector)
    if vector > 1 and not (
        fast.is_rectangular and (length.data % vector == 0 if is_constant else may_require)
    ):
        start = graph.const(0, type) if may_require and not is_constant else _start(ranges, offsets)
        return _Ragged(emitter, slow, fast, vector, start).streams(lines, length)
    emitter.frame.require_multiple(length, vector)

    def at(number: Node) -> Window:
        line, place = divided(emitter, number, length // vector) if slow else (number, number)
        first, others = place * vector + fast.low, locate(emitter, line, slow)
        if vector > 1:
            emitter.lanes |= {first + lane: (place, vector, lane) for lane in range(vector)}
        return Window(graph.TRUE, [(*others, first + lane) for lane in range(vector)])

    return [Stream(lines * (length // vector), at)]


class _Ragged:
    """Windows lie at multiples of their size in memory, wherever a line begins."""

    def __init__(
        self, emitter: Emitter, slow: Sequence[Range], fast: Range, vector: int, start: Node
    ) -> None:
        self.emitter, self.slow, self.fast, self.vector = emitter, slow, fast, vector
        is_known = start.free <= emitter.known.keys() | {one.index for one in slow}
        self.start = start if is_known else graph.const(0, start.type)

    def span(self, others: Point) -> tuple[Node, Node, Node]:
        """Where a line starts, its first whole window, and the one past its last."""
        (_, low, high), vector = self.fast, self.vector
        start = graph.substitute(
            self.start, {one.index: at for one, at in zip(self.slow, others, strict=True)}
        )
        # Offsets under a guard may be negative, and a shift rounds down.
        shift = vector.bit_length() - 1
        first, last = (graph.binary(">>", end, shift) for end in (start + low + (vector - 1), start + high))
        if self.slow:
            last = graph.select(high - low < 2 * vector, first, last)
        return start, first, graph.extreme("max", first, last)

    def window(self, start: Node, number: Node, others: Point) -> list[Point]:
        first = self.emitter.bind("aligned", number) * self.vector - start
        return [(*others, first + lane) for lane in range(self.vector)]

    def end(self, place: Node, others: Point) -> Node:
        start, first, last = self.span(others)
        index = self.fast.low + place
        return graph.select(index < first * self.vector - start, index, index + (last - first) * self.vector)

    def streams(self, lines: Node, length: Node) -> list[Stream]:
        emitter, vector = self.emitter, self.vector
        if not self.slow:
            start, first, last = self.span(())
            return [
                Stream(last - first, lambda at: Window(graph.TRUE, self.window(start, first + at, ()))),
                Stream(
                    length - (last - first) * vector,
                    lambda at: Window(graph.TRUE, [(emitter.bind("end", self.end(at, ())),)]),
                    2 * vector,
                ),
            ]
        whole = graph.select(length < 2 * vector, graph.const(0, length.type), length // vector)
        ends = graph.extreme("min", length, 2 * vector)

        def whole_at(number: Node) -> Window:
            line, place = divided(emitter, number, whole)
            start, first, last = self.span(others := locate(emitter, line, self.slow))
            return Window(
                first + place < last,
                self.window(start, graph.extreme("min", first + place, last - 1), others),
            )

        def end_at(number: Node) -> Window:
            line, place = divided(emitter, number, ends)
            index, high = self.end(place, others := locate(emitter, line, self.slow)), self.fast.high
            return Window(
                index < high, [(*others, emitter.bind("end", graph.extreme("min", index, high - 1)))]
            )

        return [Stream(lines * whole, whole_at), Stream(lines * ends, end_at)]
