"""The launch of a contraction: which tile a group takes, and its steps along the depth."""

from collections.abc import Sequence

from kbuild.core.records import frozen
from kbuild.ir.tiles import Level
from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import whole
from kbuild.tensor.schedules import windows
from kbuild.tensor.schedules.emitter import Emitter
from kbuild.tensor.schedules.schedule import Schedule
from kbuild.tensor.schedules.tiles import results
from kbuild.tensor.schedules.tiles.bulk import WARPGROUP, Bulk
from kbuild.tensor.schedules.tiles.by_threads import ByThreads
from kbuild.tensor.schedules.tiles.by_units import BySubgroups, ByWarpgroups
from kbuild.tensor.schedules.tiles.by_vectors import ByVectors
from kbuild.tensor.schedules.tiles.copies import Copier
from kbuild.tensor.schedules.tiles.engines import Engine, Term
from kbuild.tensor.schedules.tiles.layouts import Layouts
from kbuild.tensor.schedules.tiles.memory import Allocate, Tile, operate
from kbuild.tensor.schedules.tiles.operands import Span, Window
from kbuild.tensor.schedules.tiles.pipelines import InCache, Lockstep, Pipeline
from kbuild.tensor.schedules.tiles.rescaling import Rescaling, keys_of

# Groups go down so many tiles before they move right, so that those at work share operands in the cache.
BAND = 8
# Sums that leave a thread this many of a multiprocessor's registers or fewer let two groups of 256 share one.
HALF_REGISTERS_SUMS = 64


@frozen
class Tiled:
    layouts: Layouts
    pieces: Range | None = None
    """Where groups share the depth."""

    @property
    def tiles(self) -> tuple[Node, Node]:
        """Down, in whole clusters, and across."""
        own, tiling = self.layouts.contraction, self.layouts.tiling
        down = graph.ceil_div(own.rows.length, tiling.rows * max(1, tiling.cluster))
        return down, graph.ceil_div(own.columns.length, tiling.columns)

    @property
    def count(self) -> Node:
        batch = [*filter(None, [self.pieces]), *self.layouts.contraction.batch]
        return polynomial.volume(batch, self.tiles[0].type) * self.tiles[0] * self.tiles[1]


def threads_of(schedule: Schedule) -> int:
    return schedule.group_size + WARPGROUP * bool(schedule.tiling and schedule.tiling.persists)


def emit(emitter: Emitter, tiled: Tiled, schedule: Schedule, allocate: Allocate) -> Node:
    """Gives the number of groups."""
    layouts, own, tiling = tiled.layouts, tiled.layouts.contraction, tiled.layouts.tiling
    for value, most in own.at_most:
        emitter.frame.require_at_most(value, most)
    engine, pipeline = _parts(emitter, layouts, schedule, allocate)
    chain = Rescaling(layouts, engine, pipeline) if own.softmax else None
    product = None if chain else _Product(layouts, engine, pipeline)
    if isinstance(pipeline, Bulk):
        pipeline.plan_output()

    def work(number: Node) -> None:
        window = _enter(emitter, tiled, number, pipeline.rank if isinstance(pipeline, Bulk) else 0)
        keys, unmasked = keys_of(engine, window)
        if tiled.pieces:
            keys = _piece_of(emitter, keys, tiled.pieces, tiling.depth)
        if chain:
            chain.run({**window, own.depth: keys}, unmasked)
        elif product:
            product.run({**window, own.depth: keys})

    return pipeline.run(tiled.count, work)


def _parts(
    emitter: Emitter, layouts: Layouts, schedule: Schedule, allocate: Allocate
) -> tuple[Engine, Pipeline]:
    own, unit, tiling = layouts.contraction, layouts.unit, layouts.tiling
    if emitter.machine.serial:
        return ByVectors(emitter, own, schedule), InCache(emitter)
    thread, engine = emitter.thread_number(), None
    if unit:
        kind = ByWarpgroups if unit.level == Level.WARPGROUP else BySubgroups
        engine = kind(emitter, own, schedule, thread, unit)
    if engine and tiling.persists:
        return engine, Bulk(emitter, own, schedule, thread, allocate)
    sums = tiling.rows * tiling.columns * len(own.products) * own.type.size_bytes // 4 // schedule.group_size
    if (
        emitter.machine.async_copies
        and schedule.group_size == 256
        and sums <= HALF_REGISTERS_SUMS
        and not own.softmax
    ):
        operate(emitter, "expect_groups", form=(2,))
    copier = Copier(emitter, thread, schedule.group_size, schedule.is_ragged)
    pipeline = Lockstep(emitter, copier, publishes=isinstance(engine, ByWarpgroups))
    return engine or ByThreads(emitter, own, schedule, thread), pipeline


def _enter(emitter: Emitter, tiled: Tiled, number: Node, rank: Node | int) -> Window:
    """The rows and columns of a tile. Its batch's indices become known."""
    own, tiling, (down, across) = tiled.layouts.contraction, tiled.layouts.tiling, tiled.tiles
    batch = [*filter(None, [tiled.pieces]), *own.batch]
    *place, number = windows.locate(emitter, number, [*batch, whole("tile", down * across)])
    for index, value in windows.values(batch, tuple(place)).items():
        emitter.known[index] = emitter.value(value)
    if own.softmax:  # under a causal mask the last rows take longest, so they start first
        column, row = windows.divided(emitter, number, down)
        row = down - 1 - row
    else:
        band, number = windows.divided(emitter, number, across * BAND)
        column, row = windows.divided(emitter, number, graph.extreme("min", down - band * BAND, BAND))
        row += band * BAND
    row = emitter.bind("tile_row", row * max(1, tiling.cluster) + rank)
    return {
        own.rows: Span(row * tiling.rows, own.rows.length),
        own.columns: Span(column * tiling.columns, own.columns.length),
    }


def _piece_of(emitter: Emitter, keys: Span, pieces: Range, step: int) -> Span:
    steps = graph.ceil_div(polynomial.at_least_zero(keys.end - keys.first), step)
    each = emitter.bind("steps", graph.ceil_div(steps, pieces.high))
    first = keys.first + emitter.bind("first", pieces.index * each) * step
    return Span(first, emitter.bind("end", graph.extreme("min", first + each * step, keys.end)))


class _Product:
    def __init__(self, layouts: Layouts, engine: Engine, pipeline: Pipeline) -> None:
        self.own, self.engine, self.pipeline, tiling = layouts.contraction, engine, pipeline, layouts.tiling
        tiles = list(map(layouts.tile, self.own.operands))
        self.stream = pipeline.stream(tiles, self.own.depth, tiling.depth, tiling.stages)

    def run(self, window: Window) -> None:
        own, engine, pipeline = self.own, self.engine, self.pipeline
        if not pipeline.computes:
            pipeline.each(self.stream, window, lambda *_: None)
            return
        sums = {
            one.result: engine.fragment(one.result.data.name, own.columns, engine.tiling.columns)
            for one in own.products
        }
        for one in sums.values():
            one.clear(window)

        def step(at: Window, tiles: Sequence[Tile]) -> None:
            of = {tile.operand: tile for tile in tiles}
            engine.multiply([Term(sums[one.result], of[one.left], of[one.right]) for one in own.products], at)

        pipeline.each(self.stream, window, step, lambda pending: engine.settle(list(sums.values()), pending))
        results.write(engine, pipeline, window, sums, {})
