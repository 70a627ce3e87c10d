"""Makes a contraction's stores from its finished sums."""

from collections.abc import Mapping

from kbuild import ir
from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion import stages
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.schedules.tiles import operands
from kbuild.tensor.schedules.tiles.bulk import Bulk
from kbuild.tensor.schedules.tiles.by_vectors import InCache
from kbuild.tensor.schedules.tiles.engines import Engine, Fragment, InRegisters
from kbuild.tensor.schedules.tiles.memory import Array, high_bits, word
from kbuild.tensor.schedules.tiles.operands import Window
from kbuild.tensor.schedules.tiles.pipelines import Pipeline
from kbuild.tensor.schedules.vector_loops import sweep


def write(
    engine: Engine,
    pipeline: Pipeline,
    window: Window,
    sums: Mapping[Node, Fragment],
    by_row: Mapping[Node, Array],
) -> None:
    """`sums` and `by_row` are by the nodes that stand for them."""
    first = next(iter(sums.values()))
    if isinstance(first, InCache):
        _from_cache(engine, window, first, sums, by_row)
        return
    assert isinstance(first, InRegisters)
    emitter, own = engine.emitter, engine.contraction
    is_bulk = isinstance(pipeline, Bulk) and pipeline.output
    words = Array.private(emitter, "results", ir.U32, first.count // 2) if is_bulk else None
    lanes = 1 if engine.schedule.is_ragged else operands.whole_lanes(own.columns, len(first.across.offsets))
    if lanes > 1:
        emitter.frame.require_multiple(own.columns.ranges[-1].high, lanes)
    emitter.vector = lanes
    with first.runs(window) as runs:
        # Past the edge, a thread repeats the last elements. So its loads need no guard, and go out early.
        columns, batch = [], []
        for step in range(0, len(runs[0].places), lanes):
            wanted, end = runs[0].column + step, window[own.columns].end
            number = emitter.bind("column", high_bits(graph.extreme("min", wanted, end - 1), lanes))
            columns.append((step, wanted < end, operands.points(emitter, own.columns, number * lanes, lanes)))
        for (state, position), _, places in runs:
            row = emitter.bind("row", graph.extreme("min", position, window[own.rows].end - 1))
            (values,) = operands.points(emitter, own.rows, row)
            values |= {result: array.final(state) for result, array in by_row.items()}
            for step, is_inside, points in columns:
                at = [
                    values | point | {result: one.array.final(place) for result, one in sums.items()}
                    for point, place in zip(points, places[step:], strict=False)
                ]
                stores = [stages.at_point(store, one) for store in own.stores for one in at]
                batch.append((graph.all_of([position < window[own.rows].end, is_inside]), stores))
        if words is None:
            emitter.store_batch(batch)
        else:
            results = [store.value for _, stores in batch for store in stores]
            emitter.prepare(results)
            for pair, run in enumerate(runs):
                words[high_bits(run.places[0], 2)] = word(emitter, results[2 * pair :][:2])
    if words and isinstance(pipeline, Bulk):
        pipeline.store(first, words, window)


def _from_cache(
    engine: Engine,
    window: Window,
    first: InCache,
    sums: Mapping[Node, Fragment],
    by_row: Mapping[Node, Array],
) -> None:
    emitter, own, zero = engine.emitter, engine.contraction, engine.emitter.number(0)
    column = graph.index("column", zero.type)
    with emitter.loop("row", zero, window[own.rows].count_in(engine.tiling.rows)) as row:
        (values,) = operands.points(emitter, own.rows, emitter.bind("position", window[own.rows].first + row))
        position = window[own.columns].first + column
        values |= {own.columns.index: position, **polynomial.unravel(position, own.columns.ranges)}
        values |= {result: array.final(row) for result, array in by_row.items()}
        values |= {result: one.array.final(first.place(row, column)) for result, one in sums.items()}
        over = Range(column, zero, window[own.columns].count_in(engine.tiling.columns))
        sweep(emitter, over, [stages.at_point(store, values) for store in own.stores])
