"""The schedules worth trying for a program on a machine: a few for each kind of shape that it may meet."""

from collections.abc import Sequence
from dataclasses import replace

from kbuild.ir.program import MAX_VECTOR_BYTES, Machine
from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion.stages import Stage
from kbuild.tensor.fusion.strides import View
from kbuild.tensor.schedules import arithmetic, blocking, mixed, splitting, tables, totals
from kbuild.tensor.schedules.schedule import LOADS_IN_FLIGHT, Schedule
from kbuild.tensor.schedules.tiles import choices

GENERAL = Schedule()
"""It takes any size and alignment, so every kernel has it."""
# Enough groups to fill any GPU, and few enough for one group to merge their results.
GPU_PIECES = 1024
CPU_PIECES = 256
# Shorter pieces cost a CPU more in merging than they save.
MIN_CPU_PIECE = 4096
MIN_CPU_ROWS = 32
# A row's kept maths lives on the stack, and should stay in the second level of the cache.
CPU_KEPT_ELEMENTS = 65536
CPU_BLOCK = 4096
GPU_TILE, CPU_TILE = 64, 32
# Squares are on the stack, twice over, and should stay in the second level of the cache.
CPU_TILE_BYTES = 128 << 10
# A larger square would not fit a thread's registers.
MAX_SQUARE = 8
# Each total of each of a thread's columns takes 1 KiB of shared memory, and the least GPU has 16.
MAX_COLUMN_TOTALS = 12
# Where rows and columns are summed in one launch: the threads on a row, and the elements that each keeps.
MIXED_SHAPES = ((16, 8), (64, 16), (128, 16), (256, 16), (512, 8), (512, 16), (1024, 16))
# The least threads in such a group, and the least groups.
MIXED_GROUP, MIXED_GROUPS = 256, 128
# What all threads keep at once: about what a large GPU's registers hold. More groups only leave more to add.
MIXED_ELEMENTS = 2**20
# Of a matrix times a vector: the threads, the steps whose loads are in flight, and a team's outputs.
BLOCKS = (((32, 4), 2, 4), ((128, 1), 2, 2), ((256, 1), 4, 1))
# Packed weights have several of the vector's elements to each of their own bytes, so more rows share those.
PACKED_BLOCKS = (((32, 2), 1, 4), ((64, 1), 1, 16), ((128, 1), 1, 16))
_WEIGHTS = {"map": 0, "transpose": 1, "column": 2, "row": 3, "scan": 4, "scatter": 5, "contraction": 6}


def main_stage(stages: Sequence[Stage]) -> Stage:
    """The one that most likely takes longest: the first by its loops, its loads and its kind."""

    def weight(stage: Stage) -> tuple[bool, int, int]:
        extents = {one.index: one for one in (*stage.outer, *stage.inner)}
        extents |= {each.index: each for one in graph.find("reduce", *stage.nodes) for each in one.ranges}
        used = ([extents[index] for index in place.free if index in extents] for place in stage.offsets)
        if stage.is_contraction:
            used = (one for one in [list(extents.values())])
        degree = max(
            max(map(len, polynomial.of(polynomial.volume(own))), default=0) if own else 0 for own in used
        )
        return stage.is_contraction, degree, _WEIGHTS["scatter" if stage.is_scatter else stage.kind]

    return max(reversed(stages), key=weight)


def _vector(stage: Stage) -> int:
    """The elements in the widest access to the largest arrays."""
    accesses = [(load.args[1], load.type) for load in graph.find("load", *stage.nodes)]
    accesses += [(store.offset, store.value.type) for store in stage.stores]
    widest = max(len(offset.free) for offset, _ in accesses)
    return MAX_VECTOR_BYTES // max(type.size_bytes for offset, type in accesses if len(offset.free) == widest)


def is_sparse(stage: Stage) -> bool:
    """Whether data decides how long its rows are."""
    return any(end.reads_memory for one in stage.reductions for end in totals.ends(one))


def propose(stages: Sequence[Stage], machine: Machine, contraction: Stage | None) -> list[Schedule]:
    """Beside `GENERAL`. A contraction has its tilings, and for few rows or columns some of the others."""
    main = main_stage(stages)
    if contraction:
        plain = propose(stages, machine, None)
        few = [one for one in plain if one.split] if main.kind == "column" else plain[1:2] + plain[3:4]
        few = [*(few[::2] or plain)[:2], *(one for one in plain if one.block)]
        return list(dict.fromkeys([*choices.propose(contraction, machine), *few]))
    found = _for_cpus(main, machine) if machine.serial else _for_gpus(main, machine)
    if mix := mixed.find(stages):
        joined = _mixed(mix, machine)
        # Those that keep a row in registers would only be the same with another launch.
        found = (
            [*(one for one in found if machine.serial or not (joined and one.keep) or one.is_ragged), *joined]
            if main.kind == "row"
            else [*found, *joined]
        )
    fitting = (one for one in found if one.group_size <= machine.max_threads or machine.serial)
    usable = (one if splitting.can_split(main) else replace(one, split=0) for one in fitting)
    return list(dict.fromkeys(replace(one, is_narrow=True) for one in usable))


def for_views(stages: Sequence[Stage], machine: Machine, picked: Sequence[Schedule]) -> list[Schedule]:
    """Each picked one again for views of rows, and the general one for any. A GPU's is narrow too."""
    twins = [replace(one, view=View.ROWS) for one in picked if not one.table]
    general = replace(GENERAL, view=View.ANY)
    narrow = replace(completed(main_stage(stages), general, machine), is_narrow=True, is_ragged=False, tile=0)
    tiled = [replace(one, view=View.ANY) for one in picked if one.tiling and one.is_ragged]
    twins = [one for one in twins if not (one.tiling and one.is_ragged)]
    return [*twins, *tiled[: 1 if machine.serial else None], *[narrow] * (not machine.serial), general]


def _for_gpus(stage: Stage, machine: Machine) -> list[Schedule]:
    vector, widest = _vector(stage), min(machine.max_threads, 1024)
    if stage.kind == "column":
        # The pieces of an `arg` form also find its value, which makes three.
        each = sum(3 if one.data.op.startswith("arg") else 1 for one in stage.reductions)
        while vector > 1 and vector * each > MAX_COLUMN_TOTALS:
            vector //= 2

    def one(*threads: int, keep: int = 0, split: int = 0, ragged: bool = False, tile: int = 0) -> Schedule:
        return Schedule(vector, threads, keep, split * GPU_PIECES, ragged, tile)

    def scalar(*threads: int, keep: int = 0, split: int = 0, tile: int = 0) -> Schedule:
        return Schedule(1, threads, keep, split * GPU_PIECES, tile=tile)

    if stage.kind == "map":
        if not stage.outer or any(store.loops for store in stage.stores):
            return [scalar(64)]
        if stage.is_scatter:
            table = tables.capacity(stage)
            return [scalar(256, keep=4), *[replace(one(256, keep=4, ragged=True), table=table)] * bool(table)]
        return [one(128, keep=1), one(128, keep=2), one(256, keep=2, ragged=True)]
    if stage.kind == "transpose" and stage.transposed:
        square = min(vector, MAX_SQUARE)
        in_registers = [Schedule(square, threads, tile=square) for threads in ((8, 8), (8, 32))]
        # Memory serves lines of 256 bytes faster than shorter ones.
        loaded = sum(load.type.size_bytes for load in stage.transposed[1])
        fits = loaded * (2 * GPU_TILE) ** 2 < machine.shared_bytes
        wide = [one(256, tile=2 * GPU_TILE)] * (fits and loaded == 2 and vector == MAX_SQUARE)
        return [*in_registers, one(128, tile=GPU_TILE), *wide, scalar(256, tile=GPU_TILE)]
    if stage.kind == "column":
        wide = [one(128, 1), one(8, 32), one(32, 8, split=1), one(8, 32, split=1)]
        return [*wide, scalar(32, 8, keep=8, split=1), scalar(256, 1, keep=8)]
    if stage.scans_across:
        return [scalar(1, 128, keep=8), scalar(8, 32)]
    if stage.kind == "scan":
        whole = [
            one(8, 32, keep=2),
            one(32, 8, keep=2),
            one(128, keep=4),
            one(256, keep=4),
            one(256, keep=4, split=1),
        ]
        return [*whole, scalar(256, keep=8), scalar(256, keep=8, split=1)]
    if is_sparse(stage):
        return [
            scalar(1, 128),
            scalar(4, 64, keep=2),
            scalar(8, 32, keep=2),
            scalar(32, 8, keep=2),
            scalar(256),
        ]
    if not stage.outer:
        return [one(256, split=1), one(512, split=1, ragged=True), one(widest, ragged=True)]
    long = [one(256, split=2, ragged=True), one(min(512, widest), ragged=True)]
    if not stage.inner:
        count = blocking.terms_at_once(stage)
        blocks = PACKED_BLOCKS if count > MAX_VECTOR_BYTES else BLOCKS if count else ()
        # Over several ranges, each ragged window takes a division more.
        few = one(widest, keep=2 * LOADS_IN_FLIGHT * (widest < 512))
        in_lines = [one(256, split=1), few] * any(len(each.ranges) > 1 for each in stage.reductions)
        return [
            one(8, 32),
            one(32, 8),
            one(128),
            one(32, 8, ragged=True),
            *(in_lines or [one(256, ragged=True)]),
            *long,
            *(Schedule(count, threads, keep, block=block) for threads, keep, block in blocks),
        ]
    kept = [one(8, 32, keep=2), one(32, 8, keep=4), one(128, keep=4), one(256, keep=4), one(1024, keep=4)]
    return [*kept, one(32, 8, keep=2, ragged=True), one(256, keep=2, ragged=True), *long]


def _mixed(mix: mixed.Mix, machine: Machine) -> list[Schedule]:
    if machine.serial:
        return [Schedule(machine.simd_bytes, (1,), mix=CPU_PIECES // 4)]
    vector = _dividing(mix.rows, _vector(mix.rows))
    found = [
        Schedule(
            vector,
            (team, max(1, MIXED_GROUP // team)),
            max(1, each // vector),
            mix=max(MIXED_ELEMENTS // (max(team, MIXED_GROUP) * each), MIXED_GROUPS),
        )
        for team, each in MIXED_SHAPES
    ]
    least = mix.width.data if mix.width.kind == "const" else 0
    return [one for one in found if one.threads[0] * one.vector * one.keep >= least]


def _for_cpus(stage: Stage, machine: Machine) -> list[Schedule]:
    lanes = machine.simd_bytes // 2  # two vectors of f32, so that an addition does not wait for the last
    blocks = Schedule(lanes, (CPU_BLOCK // lanes,))
    if stage.kind == "map" or stage.scans_columns:
        return [blocks]
    if stage.kind == "transpose" and stage.transposed:
        # Each line of a square is in another page, and finding a page takes as long as copying many elements.
        element_bytes = sum(load.type.size_bytes for load in stage.transposed[1])
        side = 4 * CPU_TILE if element_bytes * (4 * CPU_TILE) ** 2 <= CPU_TILE_BYTES else 2 * CPU_TILE
        return [replace(blocks, tile=side // 2), replace(blocks, tile=side)]
    if stage.kind == "column":
        return [replace(blocks, split=CPU_PIECES // 4), Schedule(lanes, (CPU_BLOCK // 8 // lanes,))]
    if is_sparse(stage):
        return [Schedule(1, (1,)), Schedule(lanes // 2, (1,))]
    rows = Schedule(lanes, (1,))
    long = replace(rows, vector=2 * lanes)
    if stage.kind == "scan":
        return [rows, replace(long, split=CPU_PIECES)]
    if not stage.outer:
        return [replace(long, split=CPU_PIECES)]
    kept = (
        [replace(long, keep=CPU_KEPT_ELEMENTS)]
        if stage.inner and any(map(arithmetic.is_costly, graph.find("call", *stage.reductions)))
        else []
    )
    return [rows, long, *kept, replace(long, split=CPU_PIECES)]


def default(stage: Stage, like: Schedule, machine: Machine) -> Schedule:
    """For a stage of another kind than the one that `like` is for. It asks no more of the arrays."""
    vector = like.vector if machine.serial else min(like.vector, _vector(stage))
    plain = Schedule(vector, is_ragged=True, is_narrow=like.is_narrow)
    threads: tuple[int, ...]
    if machine.serial:
        threads = (1,) if stage.kind in ("row", "scan") else (CPU_BLOCK // vector,)
        return replace(
            plain, threads=threads, split=CPU_PIECES // 4 * (stage.kind == "column"), tile=CPU_TILE
        )
    if stage.is_scatter:
        return replace(plain, vector=1)
    if stage.kind == "map":
        is_ragged = like.is_ragged or len(stage.outer) == 1 or bool(like.tiling)
        return replace(plain, keep=2 * (vector > 1), is_ragged=is_ragged)
    if stage.kind == "row":
        return replace(plain, threads=(64, 4))
    threads = (32, 8) if stage.kind == "column" else (1, 256) if stage.scans_across else (256,)
    return replace(
        plain, vector=1, threads=threads, split=GPU_PIECES * (stage.kind == "column"), tile=GPU_TILE // 2
    )


def after_split(stage: Stage, like: Schedule, machine: Machine) -> Schedule:
    """For a stage that merges the pieces' results, or writes the elements."""
    if machine.serial or not stage.reductions:
        return completed(stage, default(stage, like, machine), machine)
    threads = (8, 32) if stage.kind == "column" else (64, 4) if stage.outer else (256,)
    return Schedule(1, threads, is_narrow=like.is_narrow)


def after_pieces(stage: Stage, *, is_chain: bool) -> Schedule:
    """For the stage that merges the pieces of a contraction's depth. A chain reads its many twice."""
    threads = (1, 128) if stage.kind != "column" else (32, 8) if is_chain else (64, 2)
    return Schedule(1, threads, keep=2 * LOADS_IN_FLIGHT, is_narrow=True)


def after_mix(stage: Stage, like: Schedule, machine: Machine) -> Schedule:
    """For the stage that adds up the teams' sums of the columns. Small teams leave the most of those."""
    if machine.serial:
        return replace(default(stage, like, machine), split=0)
    across = min(32 * like.threads[1], machine.max_threads // 8, 128)
    return Schedule(1, (8, across), keep=2 * LOADS_IN_FLIGHT, is_narrow=True)


def completed(stage: Stage, schedule: Schedule, machine: Machine) -> Schedule:
    """What a spec's own keys leave open, and what this stage cannot obey."""
    if not schedule.is_narrow:
        is_flat = len(stage.outer) + bool(stage.reductions or stage.inner) == 1
        pieces = CPU_PIECES if machine.serial else 2 * GPU_PIECES
        tile = CPU_TILE if machine.serial or schedule.vector == 1 else GPU_TILE
        split = schedule.split or pieces * (not stage.outer)
        schedule = replace(
            schedule, is_ragged=schedule.is_ragged or is_flat, split=split, tile=schedule.tile or tile
        )
    if machine.serial:
        return schedule
    if stage.kind == "transpose" and stage.transposed and len(loads := stage.transposed[1]) > 1:
        tile, loaded = schedule.tile, sum(load.type.size_bytes for load in loads)
        while tile > 2 * schedule.vector and loaded * tile * (tile + tile // 4) > machine.shared_bytes:
            tile //= 2
        schedule = replace(schedule, tile=tile)
    if schedule.table:
        schedule = replace(schedule, table=tables.capacity(stage))
    if any(store.loops for store in stage.stores) or stage.scans_across or schedule.vector.bit_count() > 1:
        return replace(schedule, vector=1)
    if stage.kind in ("column", "scan") or (stage.kind == "transpose" and schedule.tile):
        vector = _dividing(stage, schedule.vector)
        return replace(
            schedule,
            is_ragged=False,
            vector=vector,
            tile=vector if schedule.tile == schedule.vector else schedule.tile,
        )
    return schedule


def _dividing(stage: Stage, vector: int) -> int:
    """These kinds take only whole vectors, and a constant extent may be none."""
    ranges = [(stage.inner or stage.outer)[-1]]
    if stage.kind == "transpose" and stage.transposed:
        ranges.append(stage.transposed[0])
    while any(one.high.kind == "const" and one.high.data % vector for one in ranges):
        vector //= 2
    return vector


def least_piece(granule: int, stage: Stage, machine: Machine) -> int:
    if not machine.serial:
        return granule
    return MIN_CPU_ROWS if stage.kind == "column" else MIN_CPU_PIECE
