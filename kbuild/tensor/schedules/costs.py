"""Estimates a schedule's time as an expression in the sizes, to choose by where nothing was timed.

The estimate is the workers, or as many as fill a device if there are fewer, times the work of each. Its unit
is the time to move one element. It only has to tell a fitting schedule from one that is far off.
"""

import math
from collections.abc import Sequence

from kbuild import ir
from kbuild.ir.program import Machine
from kbuild.tensor import graph
from kbuild.tensor.fusion.stages import Stage
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.schedules import candidates, mixed, serial, splitting, totals
from kbuild.tensor.schedules.schedule import LOADS_IN_FLIGHT, Schedule
from kbuild.tensor.schedules.tiles import choices

# Of a GPU and a CPU: the workers that fill it, and what a launch and a step cost beside their elements.
FULL, LAUNCH, STEP = (2**17, 16), (2**22, 2**16), (2, 4)
# The terms of a contraction that plain loops add up in that time.
TERMS_IN_A_UNIT = (1, 2)
# A CPU loses this much at each jump to another row, until it prefetches again.
JUMP = 512
# For a range that scalars decide, or data with no known total.
ASSUMED_LENGTH = 16
# Fewer threads than this side by side use memory less well.
COALESCING_THREADS = 32
# An atomic in global memory, against one in shared memory, where the target is small enough for either.
CONTENTION = 8


def estimate(stages: Sequence[Stage], contraction: Stage | None, schedule: Schedule, machine: Machine) -> str:
    if contraction and schedule.tiling:
        time, launches = choices.estimate(contraction, schedule, machine)
        return graph.spell(time + launches * LAUNCH[machine.serial])
    mix = mixed.find(stages) if schedule.mix else None
    stage = mix.rows if mix else candidates.main_stage(stages)
    schedule = candidates.completed(stage, schedule, machine)
    is_split = bool(schedule.split and splitting.can_split(stage))
    if stage.kind == "transpose":
        groups, work = _squares(stage, schedule, machine)
    elif stage.kind == "map":
        groups, work = _map(stage, schedule, machine)
    else:
        groups, work = _reduction(stage, schedule, machine, is_split)
    workers = groups * (1 if machine.serial else schedule.group_size)
    launches = is_split * (3 if stage.inner else 1)
    busy = graph.extreme("max", workers, FULL[machine.serial])
    work = work // 2 if mix else work  # the others read the rows again, in a stage that is not counted
    time = busy * work + launches * LAUNCH[machine.serial]
    if contraction and not schedule.block:  # whose terms may all lie in other stages, or in inner loops
        time += choices.terms_in(contraction, machine) // TERMS_IN_A_UNIT[machine.serial]
    return graph.spell(time)


def _number(value: int) -> Node:
    return graph.const(value, ir.I64)


def _length(one: Range, rows: Node | None = None) -> Node:
    """Rows whose ends are data share out the array that bounds them."""
    sizes = graph.find("size", one.high)
    if one.high.is_uniform and not graph.find("scalar", one.high):
        return graph.cast(one.high, ir.I64)
    if rows and sizes and one.high.reads_memory:
        return graph.cast(sizes[-1], ir.I64) // graph.extreme("max", rows, 1)
    return _number(ASSUMED_LENGTH)


def _volume(ranges: Sequence[Range], rows: Node | None = None) -> Node:
    return graph.product((_length(one, rows) for one in ranges), ir.I64)


def _step(schedule: Schedule, machine: Machine) -> int:
    return schedule.vector + STEP[machine.serial] + schedule.is_ragged


def _map(stage: Stage, schedule: Schedule, machine: Machine) -> tuple[Node, Node]:
    if machine.serial:
        return _number(1), _number(1 + (schedule.vector == 1))
    taken = schedule.keep or (LOADS_IN_FLIGHT if schedule.vector == 1 else 1)
    groups = graph.ceil_div(_volume(stage.outer), schedule.group_size * schedule.vector * taken)
    contention = CONTENTION if stage.is_scatter and not schedule.table else 1
    return groups, _number(contention * taken * _step(schedule, machine) + 1)


def _squares(stage: Stage, schedule: Schedule, machine: Machine) -> tuple[Node, Node]:
    assert stage.transposed is not None
    side, vector, along = schedule.tile, schedule.vector, schedule.threads[0]
    if machine.serial:
        sides, weight = (side, side), 2 + JUMP // 4 // side if vector > 1 else 12
    elif not side:
        sides, weight = (1, schedule.group_size * vector), 40
    elif side == vector:
        # Without subgroups the machine is no CUDA or HIP, and shared memory may hold only whole words.
        sides, weight = (
            (schedule.group_size // along * side, along * side),
            11 if machine.subgroup_size else 9,
        )
    else:
        sides, weight = (side, side), 10 if vector > 1 else 14
    own = dict(zip((stage.transposed[0], stage.outer[-1]), sides, strict=True))
    groups = graph.product((graph.ceil_div(_length(one), own.get(one, 1)) for one in stage.outer), ir.I64)
    return groups, _number(weight * math.prod(sides) // (1 if machine.serial else schedule.group_size))


def _reduction(stage: Stage, schedule: Schedule, machine: Machine, is_split: bool) -> tuple[Node, Node]:
    rows, vector, step = _volume(stage.outer), schedule.vector, _number(_step(schedule, machine))
    length = _volume(stage.inner or max((one.ranges for one in stage.reductions), key=len), rows)
    along = schedule.group_size if is_split and stage.kind != "column" else schedule.threads[0]
    # The outputs that a group takes, the workers on each, and the terms that those take in a step.
    if machine.serial and stage.kind == "column":
        each, team, stride = serial.block_size(stage, schedule), 1, 1
        step += graph.extreme("min", rows, each) + JUMP
    elif machine.serial:
        each, team, stride = 1, vector, vector
    elif stage.kind == "column":
        each, team, stride = along * vector, schedule.group_size // along, schedule.group_size // along
    else:
        each, team, stride = schedule.group_size // along, along, along * vector
    groups, steps = graph.ceil_div(rows, each), graph.ceil_div(length, stride)
    if is_split:
        pieces = graph.extreme("max", _number(schedule.split) // graph.extreme("max", groups, 1), 1)
        groups, steps = groups * pieces, graph.ceil_div(steps, pieces)
    if schedule.block:  # on the scale of `choices.estimate`, which it competes with
        batches = graph.ceil_div(steps, batch := max(1, schedule.keep))
        work = batches * batch * (3 * schedule.block + 1) + team.bit_length() * schedule.block // 4
        return graph.ceil_div(groups, schedule.block), work
    rereads = stage.kind == "row" and (stage.inner or len(totals.passes(stage.reductions)) > 1)
    if machine.serial and candidates.is_sparse(stage):
        return groups, length * (4 if vector == 1 else 3) + 8 * vector
    if machine.serial:
        halves = steps * (3 if rereads and not schedule.keep else 2) * (1 + (is_split and bool(stage.inner)))
        return groups, halves * step // 2 + 2 * team
    if rereads and schedule.keep:
        # What does not fit the registers is read again, with one load in flight.
        halves = (graph.extreme("max", steps - schedule.keep, 0) * 3 + schedule.keep) * 2
    else:
        batch = schedule.keep or LOADS_IN_FLIGHT
        halves = (
            graph.ceil_div(steps, batch) * batch * (4 if is_split and stage.inner else 3 if rereads else 2)
        )
    return groups, halves * (
        step + (along < COALESCING_THREADS) + 4 * (along == 1)
    ) // 2 + 2 * team.bit_length()
