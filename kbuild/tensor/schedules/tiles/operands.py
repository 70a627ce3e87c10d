"""What an operand is made of, which way it lies in memory, and its values at the points of a tile."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kbuild import ir
from kbuild.tensor import graph, polynomial
from kbuild.tensor.contractions.forms import Axis, Operand
from kbuild.tensor.fusion import stages
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules import windows
from kbuild.tensor.schedules.emitter import Emitter


class Span(NamedTuple):
    """Where a tile starts on an axis, and where the axis ends."""

    first: Node
    end: Node

    def count_in(self, size: int) -> Node:
        return graph.extreme("min", self.end - self.first, size)


Window = Mapping[Axis, Span]
Point = dict[Node, Node]


def _unmasked(value: Node) -> tuple[Node, Node]:
    """What is within any widening and any choice of 0, and where that is chosen."""
    conditions = []
    while True:
        if value.kind == "select" and graph.is_const(value.args[2], 0):
            conditions.append(value.args[0])
            value = value.args[1]
        elif value.kind == "cast" and value.args[0].type.bits < value.type.bits:
            value = value.args[0]
        else:
            return value, graph.all_of(conditions)


def is_exact_in(operand: Operand, type: ir.Type) -> bool:
    own = _unmasked(operand.value)[0].type
    return type in (own, operand.value.type) or (own.bits <= 8 and type.bits > 8)


def stored_as(operand: Operand, type: ir.Type) -> Node:
    value, condition = _unmasked(operand.value)
    if value.type != type:
        return graph.cast(operand.value, type)
    return graph.select(condition, value, graph.const(0, type))


def plain_load(operand: Operand, type: ir.Type) -> Node | None:
    """The load that it is, if it needs no arithmetic to be of that type."""
    value, condition = _unmasked(operand.value)
    if value.kind != "load" or value.type != type:
        return None
    return stages.load(value.data, type, value.args[1], graph.all_of([condition, value.args[0]]))


def name_of(operand: Operand) -> str:
    """That of its largest array."""
    loads = graph.find("load", operand.value)
    return str(max(loads, key=lambda one: len(one.free)).data) if loads else "operand"


def is_packed(operand: Operand) -> bool:
    """Whether it is made from integers, as quantised weights are."""
    loads = graph.walk(operand.value, enters=lambda one: one.kind != "load")
    return any(
        one.kind == "load" and one.type.is_integer and operand.depth.indices & one.free for one in loads
    )


def narrow_floats(operands: Sequence[Operand]) -> list[ir.Type]:
    found = (one.type for one in graph.walk(*(one.value for one in operands)))
    return [one for one in dict.fromkeys(found) if one.is_narrow_float]


def _runs_along(offset: Node, axis: Axis) -> bool:
    """Several positions may share an element, as packed weights do."""
    for index in (axis.index, *(one.index for one in axis.ranges[-1:])):
        parts = (one for one in graph.find("binary", offset) if one.args[0] is index)
        whole = {one: index for one in parts if (polynomial.division(one) or (0, False))[1]}
        if polynomial.stride(graph.substitute(offset, whole), index) == 1:
            return True
    return False


def lies_along_depth(operand: Operand) -> bool:
    """By its largest array."""
    loads = [one for one in graph.find("load", operand.value) if one.free & operand.depth.indices]
    for load in sorted(loads, key=lambda one: -len(one.free)):
        if _runs_along(load.args[1], operand.depth):
            return True
        if _runs_along(load.args[1], operand.across):
            return False
    return True


def whole_lanes(axis: Axis, wanted: int) -> int:
    """The most lanes, up to so many, that sizes could make the axis a multiple of."""
    if not (axis.is_whole and axis.ranges):
        return 1
    while polynomial.of(axis.ranges[-1].high).get((), 0) % wanted:
        wanted //= 2
    return wanted


def points(emitter: Emitter, axis: Axis, first: Node, lanes: int = 1) -> list[Point]:
    """The indices at consecutive positions. The first is plainly a multiple of `lanes`."""
    if len(axis.ranges) < 2:
        return [{axis.index: first + lane} for lane in range(lanes)]
    *slow, fast = axis.ranges
    number = graph.binary(">>", first, lanes.bit_length() - 1)
    *others, last = windows.locate(emitter, number, [*slow, fast._replace(high=fast.high // lanes)])
    return [
        {axis.index: first + lane, **windows.values(axis.ranges, (*others, last * lanes + lane))}
        for lane in range(lanes)
    ]


def at(value: Node, point: Point, lane: int = 0, lanes: int = 1) -> Node:
    """Neighbouring lanes get one node for a quotient that they share, and constants for remainders."""
    moved = graph.substitute(value, point)
    if lanes == 1:
        return moved
    positions = set(point.values())

    def simpler(one: Node) -> Node:
        found = polynomial.division(one) if one.args and one.args[0] in positions else None
        terms = dict(polynomial.of(one.args[0])) if found else {}
        if not found or terms.pop((), 0) % lanes != lane or any(times % lanes for times in terms.values()):
            return one
        (divisor, is_quotient), start = found, polynomial.normal(one.args[0] - lane)
        if lanes % divisor == 0:
            terms = {monomial: times // divisor for monomial, times in polynomial.of(start).items()}
            quotient = polynomial.to_node(terms, one.type) + lane // divisor
            return quotient if is_quotient else graph.const(lane % divisor, one.type)
        if divisor % lanes:
            return one
        return start // divisor if is_quotient else start % divisor + lane

    return graph.rewriter(simpler)(moved)
