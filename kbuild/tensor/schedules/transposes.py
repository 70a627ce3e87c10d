"""Stages that read along one index and write along another, in squares, so that both go along memory."""

from functools import cache

from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.stages import Stage, Store
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.schedules import windows
from kbuild.tensor.schedules.emitter import Emitter
from kbuild.tensor.schedules.schedule import Schedule
from kbuild.tensor.schedules.vector_loops import simd, sweep

# A tile's rows are this many bytes longer, which moves each to another bank of shared memory.
TILE_PADDING_BYTES = 4


def in_registers(emitter: Emitter, stage: Stage, schedule: Schedule) -> Node:
    """A thread loads a square of vectors along the inputs, and stores it as vectors along the outputs."""
    assert stage.transposed is not None
    across, along, vector = stage.transposed[0], stage.outer[-1], schedule.vector
    group, thread = emitter.group_number(), emitter.thread_number()
    sides = {along: schedule.threads[0], across: schedule.group_size // schedule.threads[0]}
    tiles = [
        one._replace(high=graph.ceil_div(one.high // vector, sides[one])) if one in sides else one
        for one in stage.outer
    ]
    corner = windows.values(stage.outer, windows.locate(emitter, group, tiles))
    is_real = graph.TRUE
    for one, place in zip(
        (across, along), windows.divided(emitter, thread, emitter.number(sides[along])), strict=True
    ):
        emitter.frame.require_multiple(one.high, vector)
        number = corner[one.index] * sides[one] + place
        is_real = graph.all_of([is_real, number < one.high // vector])
        corner[one.index] = emitter.bind(one.index.data.name, number) * vector
    points = [
        corner | {across.index: corner[across.index] + line, along.index: corner[along.index] + lane}
        for line in range(vector)
        for lane in range(vector)
    ]
    with emitter.when(is_real):
        emitter.store([stages.at_point(store, at) for store in stage.stores for at in points])
    return polynomial.volume(tiles)


def in_shared_memory(emitter: Emitter, stage: Stage, schedule: Schedule) -> Node:
    """A group loads a square along the inputs into shared memory, and computes it along the outputs."""
    assert stage.transposed is not None
    (across, loads), along, side, vector = stage.transposed, stage.outer[-1], schedule.tile, schedule.vector
    group, thread = emitter.group_number(), emitter.thread_number()
    tiles = [
        one._replace(high=graph.ceil_div(one.high, side)) if one in (across, along) else one
        for one in stage.outer
    ]
    corner = windows.values(stage.outer, windows.locate(emitter, group, tiles))
    count, width = side * side // vector, side // vector
    is_even = schedule.group_size % width == 0 and count % schedule.group_size == 0
    places: list[tuple[Node, Node, Node]] = []
    bound = cache(emitter.bind)
    for first in range(0, count, schedule.group_size):
        if is_even and first:
            # Constant steps leave the registers for loads in flight, where addresses would take them.
            places.append((graph.TRUE, places[0][1] + first // width, places[0][2]))
        else:
            number = thread if is_even else graph.extreme("min", thread + first, count - 1)
            is_real = graph.TRUE if is_even else thread + first < count
            places.append((is_real, *windows.divided(emitter, number, emitter.number(width))))

    def own_windows(fast: Range, slow: Range) -> list[tuple[Node, list[tuple[dict[Node, Node], Node, Node]]]]:
        """For each of a thread's windows: whether it is real, and its lanes' indices and places."""
        emitter.frame.require_multiple(fast.high, vector)
        found = []
        for is_inside, line, place in places:
            row, column = corner[slow.index] * side + line, corner[fast.index] * width + place
            is_real = graph.all_of([row < slow.high, column < fast.high // vector, is_inside])
            row = bound(slow.index.data.name, graph.extreme("min", row, slow.high - 1))
            column = bound("window", graph.extreme("min", column, fast.high // vector - 1))
            lanes = [corner | {slow.index: row, fast.index: column * vector + lane} for lane in range(vector)]
            found.append((is_real, [(at, line, place * vector + lane) for lane, at in enumerate(lanes)]))
        return found

    pads = {load: max(1, TILE_PADDING_BYTES // load.type.size_bytes) for load in loads}
    arrays = {
        load: emitter.array(
            f"{load.data}_tile", load.type, (side * (side + pads[load]) + width * pads[load],), "shared"
        )
        for load in loads
    }

    def cell(load: Node, row: Node, column: Node) -> Node:
        """Neighbouring threads read rows that are a vector apart, so those have more padding between them."""
        skew = graph.binary(">>", row, vector.bit_length() - 1) * pads[load] if vector > 1 else 0
        return polynomial.normal(row * (side + pads[load]) + skew + column)

    emitter.store(
        [
            Store(arrays[load], cell(load, line, place), graph.substitute(load, at))
            for _, lanes in own_windows(across, along)
            for load in loads
            for at, line, place in lanes
        ]
    )
    emitter.barrier()
    line, place = graph.index("line", group.type), graph.index("place", group.type)
    staged = {load: stages.load(arrays[load], load.type, cell(load, place, line)) for load in loads}
    stores = [store.map(lambda one: graph.substitute(one, staged)) for store in stage.stores]
    emitter.store_batch(
        [
            (
                is_real,
                [stages.at_point(store, at | {line: y, place: x}) for store in stores for at, y, x in lanes],
            )
            for is_real, lanes in own_windows(along, across)
        ],
    )
    return polynomial.volume(tiles)


def by_shuffles(emitter: Emitter, stage: Stage, across: Range, along: Range, side: int) -> list[Store]:
    """For a CPU: copies a square of each input and turns it over. Gives the stores, which then read those.

    Interleaving an array's halves moves each bit of an element's place up by one, and compiles to vector
    shuffles. Quarters move them by two. Once they have moved by half their number, lines and columns have
    changed places.
    """
    assert stage.transposed is not None
    line, column, staged = along.index - along.low, across.index - across.low, {}
    for load in stage.transposed[1]:
        old, new = (emitter.array(f"{load.data}_tile", load.type, (side, side)) for _ in range(2))
        with emitter.loops([along]) as at:
            sweep(emitter, across, [stages.at_point(Store(old, line * side + column, load), at)])
        bits = side.bit_length() - 1
        for parts in [4] * (bits // 2) + [2] * (bits % 2):
            count = side * side // parts
            with simd(emitter, emitter.number(count)) as lane:
                loads = (stages.load(old, load.type, lane + part * count) for part in range(parts))
                emitter.store([Store(new, lane * parts + part, one) for part, one in enumerate(loads)])
            old, new = new, old
        staged[load] = stages.load(old, load.type, column * side + line)
    return [store.map(lambda one: graph.substitute(one, staged)) for store in stage.stores]
