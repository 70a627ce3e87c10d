"""Decides which memory each stored tensor lies in. An update of only some elements is made in place."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Node
from kbuild.tensor.program import Assign, Program, Tensor


@dataclass
class Buffers:
    assigns: list[Assign] = field(default_factory=list)
    """The live ones, with the copies and conversions that updates in place need."""
    homes: dict[Tensor, Tensor] = field(default_factory=dict)
    """For each version that must be stored, the last version in the same memory."""
    disjoint: dict[Tensor, Tensor] = field(default_factory=dict)
    """Updates that share no element with each other have the same value here."""


def live(program: Program) -> list[Assign]:
    needed, found = set(program.outputs.values()), []
    for assign in reversed(program.assigns):
        if assign.tensor in needed:
            found.append(assign)
            needed.update(
                filter(None, [assign.previous]), (one.data for one in graph.find("read", *assign.nodes))
            )
    return found[::-1]


def assign_buffers(program: Program) -> Buffers:
    assigns = live(program)
    readers = Counter(one.data for assign in assigns for one in graph.find("read", *assign.nodes))
    following = {assign.previous: assign for assign in assigns if assign.previous}

    def continues(assign: Assign) -> bool:
        """Whether the next update may simply go on in the same memory."""
        after = following.get(assign.tensor)
        return after is not None and not readers[assign.tensor] and _widens(after) == _widens(assign)

    result, chain = Buffers(homes={one: one for one in program.outputs.values()}), dict[str, list[Assign]]()
    for assign in assigns:
        if assign.previous is None:
            result.assigns.append(assign)
            continue
        chain.setdefault(assign.tensor.name, []).append(assign)
        if not continues(assign):
            _add_updates(result, chain.pop(assign.tensor.name), program)
    return result


def _widens(assign: Assign) -> bool:
    """A narrow float would be rounded at each of a scatter's steps, so the total is kept in f32."""
    return assign.op != "=" and assign.tensor.type.is_narrow_float and not assign.is_injective


def _add_updates(result: Buffers, updates: list[Assign], program: Program) -> None:
    before, last, span = updates[0].previous, updates[-1].tensor, updates[0].span
    assert before is not None
    if _widens(updates[0]):
        updates = [replace(one, tensor=replace(last, type=last.type.promoted)) for one in updates]
    home = updates[-1].tensor
    is_in_place = program.inputs.get(last.name) is before and program.outputs.get(last.name) is home
    are_disjoint, covers = _tiling(updates)
    if not (is_in_place or covers):
        result.assigns.append(Assign.of_all(replace(home), before.read, span))
        result.homes[result.assigns[-1].tensor] = home
    for one in updates:
        result.assigns.append(one)
        result.homes[one.tensor] = home
        result.disjoint[one.tensor] = home if are_disjoint else one.tensor
    if home is not last:
        result.assigns.append(Assign.of_all(last, home.read, span))


def _tiling(updates: Sequence[Assign]) -> tuple[bool, bool]:
    """Whether they lie side by side or interleaved, and whether they then set every element."""
    shape = updates[0].tensor.shape
    pieces = [[_piece(one, at) for at in one.subscripts] for one in updates]
    if not all(one.is_injective for one in updates) or any(None in own for own in pieces):
        return False, False
    axes = [list(dict.fromkeys(filter(None, axis))) for axis in zip(*pieces, strict=True)]
    ends = [_end(axis) for axis in axes]
    if None in ends or len({tuple(own) for own in pieces}) < len(updates):
        return False, False
    is_whole = all(end and polynomial.are_equal(end, extent) for end, extent in zip(ends, shape, strict=True))
    is_plain = all(one.op == "=" and one.condition is graph.TRUE for one in updates)
    is_grid = len(updates) == len(list(itertools.product(*axes)))
    is_box = all(
        sum(one.index in at.free for at in each.subscripts) == 1 for each in updates for one in each.ranges
    )
    return True, is_whole and is_plain and is_grid and is_box


def _piece(assign: Assign, subscript: Node) -> tuple[Node, int, Node] | None:
    """The first value of a subscript, its step, and how many values it has."""
    if subscript.is_uniform:
        return polynomial.normal(subscript), 1, graph.const(1, subscript.type)
    for index, low, high in assign.ranges:
        step = polynomial.stride(subscript, index) if subscript.free == {index} else None
        first = graph.substitute(subscript, {index: low})
        if step and step > 0 and first.is_uniform:
            return polynomial.normal(first), step, polynomial.normal(high - low)
    return None


def _end(pieces: list[tuple[Node, int, Node]]) -> Node | None:
    """Where pieces end that follow on from 0 with no gap and no overlap."""
    first, step, count = pieces[0]
    end = graph.const(0, first.type)
    if step > 1:
        wanted = {
            (graph.const(offset, first.type), step, count) for offset in range(min(step, len(pieces) + 1))
        }
        return count * step if set(pieces) == wanted else None
    left = {
        first: count
        for first, step, count in pieces
        if step == 1 and polynomial.at_least_zero(count) is count
    }
    for _ in pieces:
        if end not in left:
            return None
        end = polynomial.normal(end + left.pop(end))
    return end
