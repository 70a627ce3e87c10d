"""The offsets of elements in views, in terms of the values that `core/views.py` describes."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

from kbuild import ir
from kbuild.core import views
from kbuild.core.records import frozen
from kbuild.core.signature import Signature
from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.stages import Stage
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import whole

# Enough for attention's (batch, heads, tokens) in any order, and for all four axes of such an array as one.
ROWS_LEVELS = 4


class View(IntEnum):
    """Which calls a variant takes."""

    NONE = 0
    ROWS = 1
    """Each array's last axis is contiguous."""
    ANY = 2


@frozen
class Access:
    """How one array is reached. A stride of None is 1."""

    strides: tuple[str | None, ...]
    periods: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    is_flat: bool = False


@frozen
class Accesses:
    arrays: tuple[tuple[str, Access], ...] = ()
    conditions: tuple[str, ...] = ()
    """What a call must meet, as a plan's expressions."""
    reach: str = ""
    levels: str = ""
    """Its name, where that is worth a test before each division."""

    @property
    def names(self) -> list[str]:
        own = (name for _, one in self.arrays for name in (*one.strides, *one.periods, *one.steps) if name)
        return list(dict.fromkeys([*own, *filter(None, [self.levels])]))


def accesses(signature: Signature, view: View, *, narrow: bool) -> Accesses:
    """A `strided` array has its strides in every variant."""
    layouts, arrays, conditions = views.layouts(signature), [], []
    count = (ROWS_LEVELS if view == View.ROWS else views.MAX_LEVELS) - 1
    for arg in signature.arrays:
        if not (layout := layouts.arrays.get(arg.name)) or not (view or arg.is_strided):
            continue
        strides: list[str | None] = list(layout.strides)
        is_flat = views.is_flat(signature, arg)
        if view == View.ROWS and (is_flat or strides[1:]):
            conditions.append(f"{strides[-1]} == 1")
            strides[-1] = None
        arrays.append(
            (arg.name, Access(tuple(strides), layout.periods[:count], layout.steps[:count], is_flat))
        )
    conditions += [f"{layouts.levels} <= {ROWS_LEVELS}"] * (view == View.ROWS)
    reach = layouts.reach if view else " + ".join(arg.span for arg in signature.arrays if arg.stride_names)
    return Accesses(
        tuple(arrays), tuple(conditions), reach, layouts.levels * (view == View.ANY and not narrow)
    )


def value(name: str, type: ir.Type) -> Node:
    """Unlike other sizes it may be negative, so it is only ever part of an offset."""
    return graph.node("size", type, (), name)


def _quotient(position: Node, divisor: Node) -> Node:
    """Neither is negative where the element is accessed, and unsigned division is the cheaper."""
    unsigned = position.type.unsigned
    quotient = graph.cast(position, unsigned) // graph.extreme("max", graph.cast(divisor, unsigned), 1)
    return graph.cast(quotient, position.type)


def _turns(position: Node, access: Access, levels: str) -> list[Node]:
    """How many of each period lie before a position."""
    turns, before, type = [], graph.const(1, position.type), position.type
    for level, name in enumerate(access.periods, 1):
        position, before = _quotient(position, value(name, type) // before), value(name, type)
        if levels:
            position = graph.select(
                graph.const(level, type) < value(levels, type), position, graph.const(0, type)
            )
        turns.append(position)
    return turns


def _digit(turns: Node, outer_turns: Node, ratio: Node) -> Node:
    """The casts keep it whole. Multiplied out, its terms would far exceed the offset, and overflow."""
    own, outer, ratio = (graph.cast(one, turns.type.unsigned) for one in (turns, outer_turns, ratio))
    return graph.cast(own - outer * ratio, turns.type)


def offset(subscripts: Sequence[Node], access: Access, levels: str) -> Node:
    first, type = subscripts[0], subscripts[0].type
    digits, before = [first, *_turns(first, access, levels)], graph.const(1, type)
    for level, period in enumerate(value(name, type) for name in access.periods):
        own, outer = digits[level : level + 2]
        # Along memory, schedules have to see the index itself.
        is_along = not level and access.strides[0] is None
        digits[level] = own - outer * period if is_along else _digit(own, outer, period // before)
        before = period
    factors = zip((digits[0], *subscripts[1:], *digits[1:]), (*access.strides, *access.steps), strict=True)
    terms = [one * value(name, type) if name else one for one, name in factors]
    return sum(terms[1:], terms[0])


def by_lines(stage: Stage, access: Access, length: Node, levels: str, *, in_reductions: bool) -> Stage:
    """Cuts a range over a whole flat array into the lines that lie evenly in memory."""

    def cut(one: Range, users: Sequence[Node]) -> tuple[tuple[Range, Range], dict[Node, Node]] | None:
        if one.index.type != length.type or not (
            one.is_rectangular and polynomial.are_equal(one.high, length)
        ):
            return None
        period, turn = value(access.periods[0], length.type), _turns(one.index, access, levels)[0]
        if turn not in set(graph.walk(*users)):
            return None
        line, place = whole("line", length // period), whole(one.index.data.name, period)
        return (line, place), {turn: line.index, one.index: line.index * period + place.index}

    def moved(root: Node, values: dict[Node, Node]) -> Node:
        return stages.with_normal_offsets(graph.substitute(root, values))

    def reduction(one: Node) -> Node:
        # A position in one range is the result of the `arg` forms.
        if one.kind != "reduce" or one.data.op.startswith("arg") or len(one.ranges) > 1:
            return one
        found = cut(one.ranges[0], one.args[:2])
        return (
            graph.reduce(one.data, moved(one.args[0], found[1]), moved(one.args[1], found[1]), found[0])
            if found
            else one
        )

    if stage.outer and not stage.inner and (found := cut(stage.outer[-1], stage.nodes)):
        stores = (store.map(lambda one: moved(one, found[1])) for store in stage.stores)
        normal = tuple(replace(one, offset=polynomial.normal(one.offset)) for one in stores)
        return replace(stage, outer=(*stage.outer[:-1], *found[0]), stores=normal)
    return (
        stage.map(graph.rewriter(reduction)) if in_reductions and not (stage.outer or stage.inner) else stage
    )
