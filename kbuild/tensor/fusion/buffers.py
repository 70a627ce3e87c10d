"""Decides which memory each stored tensor lies in. An update of only some elements is made in place."""

from collections import Counter
from dataclasses import dataclass, field, replace

from kbuild.tensor import graph
from kbuild.tensor.program import Assign, Program, Tensor
from kbuild.tensor.tiling import tiling


@dataclass
class Buffers:
    assigns: list[Assign] = field(default_factory=list)
    """The live ones, with the copies and conversions that updates in place need."""
    homes: dict[Tensor, Tensor] = field(default_factory=dict)
    """For each version that must be stored, the last version in the same memory."""
    disjoint: dict[Tensor, Tensor] = field(default_factory=dict)
    """Updates that share no element with each other have the same value here."""


def assign_buffers(program: Program) -> Buffers:
    assigns = program.live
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
    are_disjoint, covers = tiling(updates)
    if not (is_in_place or covers):
        result.assigns.append(Assign.of_all(replace(home), before.read, span))
        result.homes[result.assigns[-1].tensor] = home
    for one in updates:
        result.assigns.append(one)
        result.homes[one.tensor] = home
        result.disjoint[one.tensor] = home if are_disjoint else one.tensor
    if home is not last:
        result.assigns.append(Assign.of_all(last, home.read, span))
