"""The tilings worth trying for a contraction on a machine, and an estimate of each one's time."""

import math
from collections.abc import Iterator
from dataclasses import replace

from kbuild import ir
from kbuild.core.rounding import round_up
from kbuild.ir.program import MAX_VECTOR_BYTES, Machine
from kbuild.ir.tiles import LINE_BYTES, Level, MatrixUnit
from kbuild.tensor import graph, polynomial
from kbuild.tensor.contractions.forms import Contraction, Operand
from kbuild.tensor.contractions.reading import contraction_of
from kbuild.tensor.fusion.stages import Stage
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules.emitter import Frame
from kbuild.tensor.schedules.schedule import Schedule, Tiling
from kbuild.tensor.schedules.tiles import bulk, launches, layouts, operands
from kbuild.tensor.schedules.tiles.kernels import Tiled
from kbuild.tensor.schedules.tiles.layouts import Layouts

# Those of an H100 or H200 on an SXM board. A search also tries other chips'.
MULTIPROCESSORS = 132
# A tile of no more rows than this takes, as rows, the heads that share their keys.
FEW_ROWS = 16
HEAD_SIZES = (64, 128, 256)
# In the unit of `costs`, for one multiprocessor or core: a multiply-add by level, and an element of a tile.
MULTIPLY_ADD = {Level.THREAD: 12, Level.SUBGROUP: 1.25, Level.WARPGROUP: 0.7}
CPU_MULTIPLY_ADD, TILE_ELEMENT, CPU_TILE_ELEMENT, CPU_CORES = 1 / 8, 32, 2, 4
# For a depth that data decides.
ASSUMED_DEPTH = 4096


def layouts_of(stage: Stage, schedule: Schedule, machine: Machine) -> Layouts:
    tiling = schedule.tiling
    assert tiling is not None
    own = contraction_of(stage, machine.index_type, joins_heads=tiling.rows <= FEW_ROWS)
    assert own is not None
    unit = layouts.unit_for(own, machine, tiling.level, stage.may_round) if tiling.level else None
    return Layouts(own, tiling, machine, unit)


def propose(stage: Stage, machine: Machine) -> list[Schedule]:
    """The best unit's come first, and of those the one for large sizes."""
    own = contraction_of(stage, machine.index_type)
    assert own is not None
    if machine.serial:
        return list(_for_cpus(own, machine))
    levels = (Level.WARPGROUP, Level.SUBGROUP)
    units = [unit for level in levels if (unit := layouts.unit_for(own, machine, level, stage.may_round))]
    found = [one for unit in units for one in (_chains if own.softmax else _products)(own, unit, machine)]
    if (rows := own.rows.length).kind == "const" and rows.data <= FEW_ROWS:
        found = [one for one in found if not is_for_many_rows(one)]
    plain = list(_by_threads(own, machine))
    # A unit that rounds may fail its checks, and one around a softmax takes only some depths.
    is_sure = units and not layouts.rounding_of(own, units[-1])
    found += [] if is_sure else plain[-1:] if units else plain
    return list(dict.fromkeys(filter(None, (fitted(stage, one, machine) for one in found))))


def has_softmax(stage: Stage, index_type: ir.Type) -> bool:
    own = contraction_of(stage, index_type)
    return bool(own and own.softmax)


def is_for_many_rows(schedule: Schedule) -> bool:
    """Such a one refuses few rows. Its arch is a device's favourite, so a cost would not rule it out."""
    return bool(schedule.tiling and schedule.tiling.level == Level.WARPGROUP)


def like(stage: Stage, schedule: Schedule, machine: Machine) -> Schedule:
    """The nearest to a schedule that was picked for another contraction."""
    wanted = schedule.tiling
    assert wanted is not None
    is_chain = has_softmax(stage, machine.index_type)

    def distance(one: Schedule) -> tuple[object, ...]:
        assert one.tiling is not None
        is_stricter = schedule.is_ragged > one.is_ragged, bool(one.split) > bool(schedule.split)
        level = one.tiling.level > wanted.level, -one.tiling.level
        narrower = one.tiling.columns < wanted.columns and is_chain
        return is_stricter, level, narrower, one.is_ragged, abs(math.log2(one.tiling.rows / wanted.rows))

    return replace(min(propose(stage, machine), key=distance), view=schedule.view)


def _schedule(
    vector: int, threads: tuple[int, int], tiling: Tiling, *, split: int = 0, ragged: bool = False
) -> Schedule:
    return Schedule(vector, threads, split=split, is_ragged=ragged, is_narrow=True, tiling=tiling)


def _for_cpus(own: Contraction, machine: Machine) -> Iterator[Schedule]:
    lanes, share = machine.simd_bytes // 2, own.type.size_bytes // 4 * len(own.products)
    shapes = (
        [(64, 128, 120), (128, 128, 240)]
        if own.softmax
        else [(96, 128, 256), (192, 256, 128), (384, 256, 192)]
    )
    for rows, columns, depth in shapes:
        columns = max(64, columns >> share.bit_length() - 1)
        yield replace(_schedule(lanes, (1, 1), Tiling(rows, columns, depth), ragged=True), threads=(1,))


def _by_threads(own: Contraction, machine: Machine) -> Iterator[Schedule]:
    """The last takes any sizes."""
    vector, is_roomy = MAX_VECTOR_BYTES // own.type.size_bytes, machine.shared_bytes >= 48 << 10
    if own.softmax:
        rows, keys = (64, 64) if is_roomy else (32, 32)
        extent = own.columns.length
        columns = 64 if extent.kind == "const" and extent.data <= 64 else 128
        tiling, threads = Tiling(rows, columns, keys, 1), (8, rows // 4)
        yield _schedule(vector, threads, tiling)
        yield _schedule(vector, (8, 8), Tiling(8, columns, 64, 1), split=8 * MULTIPROCESSORS)
        yield _schedule(1, threads, tiling, ragged=True)
        return
    columns = max(64, 128 >> (own.type.size_bytes // 4 * len(own.products) - 1).bit_length())
    # WGSL reads by vectors only what was written by vectors, which a tile that is turned on its way is not.
    yield _schedule(vector, (16, 16), Tiling(128, columns, 8, 2, pack=not is_roomy))
    if machine.async_copies:
        yield _schedule(vector, (16, 8), Tiling(128, columns, 16, 3, pack=True))
        yield _schedule(vector, (16, 16), Tiling(128, columns, 16, 3, pack=True))
    yield _schedule(vector, (16, 8), Tiling(64, 64, 16, 2))
    yield _schedule(vector, (16, 4), Tiling(16, 64, 16, 2), split=8 * MULTIPROCESSORS)
    yield _schedule(1, (16, 16), Tiling(64, 64, 8, 2), ragged=True)


def _products(own: Contraction, unit: MatrixUnit, machine: Machine) -> Iterator[Schedule]:
    depth, vector = LINE_BYTES // unit.type.size_bytes, MAX_VECTOR_BYTES // unit.type.size_bytes
    # The products share a thread's registers, with the partial sums that 8-bit ones need.
    share = (len(own.products) + (unit.type.bits == 8) - 1).bit_length()

    def one(
        rows: int,
        columns: int,
        across: int,
        down: int,
        stages: int,
        *,
        split: int = 0,
        ragged: bool = False,
        **more: int,
    ) -> Schedule:
        columns = (
            columns
            if rows * columns // (across * down * unit.threads) << share <= 128
            else max(64, columns >> share)
        )
        tiling = Tiling(rows, columns, depth, stages, unit.level, **more)  # type: ignore[arg-type]
        return _schedule(vector, (across * unit.threads, down), tiling, split=split, ragged=ragged)

    if unit.level == Level.WARPGROUP:
        yield one(128, 256, 1, 2, 4, persists=MULTIPROCESSORS, cluster=2)
        yield one(128, 128, 1, 2, 6, persists=MULTIPROCESSORS)
        yield one(64, 128, 1, 1, 8, persists=MULTIPROCESSORS)
        yield one(64, 128, 1, 1, 8, persists=MULTIPROCESSORS, split=MULTIPROCESSORS)
        yield one(128, 256, 1, 2, 4, persists=MULTIPROCESSORS, cluster=2, ragged=True)
        return
    packs = machine.async_copies
    yield one(128, 128, 2, 2, 3, pack=packs)
    yield one(64, 64, 2, 2, 4)
    few = one(16, 64, 4, 1, 4, split=4 * MULTIPROCESSORS)
    if few.tiling and any(
        map(operands.is_packed, own.operands)
    ):  # which come through registers, a step ahead
        few = replace(few, split=8 * MULTIPROCESSORS, tiling=few.tiling._replace(depth=2 * depth, stages=2))
    yield few
    yield one(128, 128, 2, 2, 3, pack=True, ragged=True)


def _chains(own: Contraction, unit: MatrixUnit, machine: Machine) -> Iterator[Schedule]:
    assert own.softmax is not None
    extents = (own.columns.length, own.softmax.scores[0].left.depth.length)
    sizes = HEAD_SIZES
    if all(one.kind == "const" for one in extents):
        sizes = (min(round_up(max(1, extents[0].data), HEAD_SIZES[0]), HEAD_SIZES[-1]),) * (
            extents[1].data <= 2 * HEAD_SIZES[-1]
        )
    vector, count = MAX_VECTOR_BYTES // unit.type.size_bytes, len(own.softmax.scores)

    def one(
        rows: int,
        size: int,
        keys: int,
        down: int,
        stages: int,
        *,
        split: int = 0,
        ragged: bool = False,
        **more: int,
    ) -> Schedule:
        tiling = Tiling(rows, size, keys, stages, unit.level, **more)  # type: ignore[arg-type]
        return _schedule(vector, (unit.threads, down), tiling, split=split, ragged=ragged)

    for size in sizes:
        keys = (128 if size <= 128 else 64) // count
        if unit.level == Level.WARPGROUP:
            yield one(128, size, keys, 2, 2 if size > 64 else 4, persists=MULTIPROCESSORS)
            if size == 64:
                yield one(192, size, keys, 3, 4, persists=MULTIPROCESSORS)
        else:
            yield one(64 if size > 64 else 128, size, 64 if size <= 128 else 32, 4, 2)
            yield one(16, size, 32, 1, 3, split=4 * MULTIPROCESSORS)
    for size in sizes[1:2] or sizes:
        if unit.level == Level.WARPGROUP:
            yield one(
                128, size, (128 if size <= 128 else 64) // count, 2, 2, persists=MULTIPROCESSORS, ragged=True
            )
        else:
            yield one(64, size, 64 if size <= 128 else 32, 4, 2, pack=True, ragged=True)


def _waiting(stage: Stage, own: Layouts, schedule: Schedule) -> list[Operand]:
    """The operands that cannot be copied as they are."""
    frame, sides = Frame(own.machine, stage.outer[0].index.type, {}), own.contraction.operands
    return [
        one for one in sides if not launches.is_copied_as_it_is(own, one, schedule.is_ragged, frame, stage)
    ]


def fitted(stage: Stage, schedule: Schedule, machine: Machine) -> Schedule | None:
    """With no more stages than shared memory holds, and bulk copies only if all operands can have them."""
    own, tiling = layouts_of(stage, schedule, machine), schedule.tiling
    assert tiling is not None
    if machine.serial:
        return schedule
    waiting = _waiting(stage, own, schedule)
    if tiling.persists and not all(launches.can_pack(own, one) for one in waiting):
        if schedule.is_ragged or schedule.threads[1].bit_count() > 1:
            return None
        tiling = tiling._replace(persists=0, cluster=0, stages=min(tiling.stages, 3))
    elif tiling.persists and waiting and tiling.rows <= 64:
        return None  # with few rows, packing would take longer than the product
    tiling = tiling._replace(pack=tiling.pack and bool(waiting))
    room = (machine.dynamic_shared_bytes or machine.shared_bytes) - own.resident_bytes
    room -= bulk.RESERVED_BYTES * bool(tiling.persists)
    each = own.stage_bytes
    if tiling.pack and not own.unit and all(launches.can_pack(own, one) for one in waiting):
        tiles = map(own.tile, own.contraction.operands)  # which need no padding, since none is turned
        each = sum(one.across * one.depth * one.type.size_bytes for one in tiles)
    stages = min(tiling.stages, room // each)
    if stages < 1 + bool(tiling.persists) or schedule.group_size > machine.max_threads:
        return None
    return replace(schedule, tiling=tiling._replace(stages=stages))


def estimate(stage: Stage, schedule: Schedule, machine: Machine) -> tuple[Node, int]:
    """The time of the slowest multiprocessor or core, and how many more launches there are."""
    own = layouts_of(stage, schedule, machine)
    contraction, tiling, wide = own.contraction, own.tiling, ir.I64
    count = graph.cast(Tiled(own).count, wide) * max(1, tiling.cluster)
    depth = graph.cast(contraction.depth.extent or graph.const(ASSUMED_DEPTH, wide), wide)
    steps, workers = graph.ceil_div(depth, tiling.depth) + 2, CPU_CORES if machine.serial else MULTIPROCESSORS
    if schedule.split:
        pieces = graph.extreme("max", graph.const(schedule.split, wide) // graph.extreme("max", count, 1), 1)
        count, steps = count * pieces, graph.ceil_div(steps, pieces) + 2
    products = len(contraction.products) + bool(contraction.softmax)
    each, element = (
        (CPU_MULTIPLY_ADD, CPU_TILE_ELEMENT) if machine.serial else (MULTIPLY_ADD[tiling.level], TILE_ELEMENT)
    )
    step = (
        tiling.rows * tiling.columns * products * each + (tiling.rows + tiling.columns * products) * element
    )
    time = (
        graph.ceil_div(count, workers)
        * steps
        * int(step * tiling.depth * (1.25 if schedule.is_ragged else 1))
    )
    packs = tiling.packs and bool(_waiting(stage, own, schedule))
    if packs:
        sides = graph.cast(contraction.rows.length + contraction.columns.length, wide)
        time += (
            graph.cast(polynomial.volume(contraction.batch, contraction.rows.length.type), wide)
            * sides
            * depth
            * 4
        )
    return time, bool(schedule.split) + 2 * bool(packs)


def terms_in(stage: Stage, machine: Machine) -> Node:
    own = contraction_of(stage, machine.index_type)
    assert own is not None
    lengths = [*(one.high for one in own.batch), own.rows.length, own.columns.length]
    depth = own.depth.extent or graph.const(ASSUMED_DEPTH, ir.I64)
    terms = graph.product((graph.cast(one, ir.I64) for one in (*lengths, depth)), ir.I64)
    return terms * (len(own.products) + bool(own.softmax))


def few_outputs(stage: Stage, machine: Machine) -> Node:
    """How many rows or columns it has, whichever are fewer."""
    own = contraction_of(stage, machine.index_type)
    assert own is not None
    return own.rows.length if own.softmax else graph.extreme("min", own.rows.length, own.columns.length)
