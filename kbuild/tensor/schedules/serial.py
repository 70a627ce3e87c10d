"""What a CPU runs as one group, for each kind of stage. Each function gives the number of groups."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.stages import Stage, Store
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import whole
from kbuild.tensor.schedules import arithmetic, totals, transposes, windows
from kbuild.tensor.schedules.emitter import Emitter, Mutable
from kbuild.tensor.schedules.schedule import Schedule
from kbuild.tensor.schedules.totals import State
from kbuild.tensor.schedules.vector_loops import simd, sweep

# Fewer running totals would make a long sum both slow and inexact.
MIN_LANES = 8
# A block's running totals should stay in the first level of the cache.
MAX_COLUMNS = 4096
MIN_BLOCK = 64
# Up to this length, one running total is done before the lanes' would be merged.
SHORT_ROW = 12
# The share of a square below which copying its elements one by one is quicker than turning it.
SLIVER = 4
# Wide enough for memory to prefetch along, and narrow enough to give several cores a part of a row.
SCATTERED_COLUMNS = SCANNED_COLUMNS = 256
SCAN_STRIP = 256
SCAN_STEP = 4


def emit(emitter: Emitter, stage: Stage, schedule: Schedule) -> Node:
    if stage.pieces:
        return _rows_and_columns(emitter, stage, stage.pieces, schedule)
    if stage.scans_columns:
        return _column_scans(emitter, stage)
    if schedule.vector > 1 and stage.is_scatter and stage.outer:
        return _scatter(emitter, stage)
    return (_rows if stage.kind in ("row", "scan") else _blocks)(emitter, stage, schedule)


def block_size(stage: Stage, schedule: Schedule) -> int:
    size = max(MIN_BLOCK, schedule.threads[0] * schedule.vector)
    return min(size, MAX_COLUMNS) if stage.kind == "column" else size


def _enter(
    emitter: Emitter, ranges: Sequence[Range], sides: Mapping[Range, Node | int]
) -> tuple[list[Range], Node]:
    """The group's part of each range in `sides`, and the number of groups. Other indices get one value."""
    tiles = [one._replace(high=graph.ceil_div(one.high, sides.get(one, 1))) for one in ranges]
    own = []
    for one, place in zip(ranges, windows.locate(emitter, emitter.group_number(), tiles), strict=True):
        if one in sides:
            low = emitter.bind("start", place * sides[one])
            high = emitter.bind("end", graph.extreme("min", low + sides[one], one.high))
            own.append(Range(one.index, low, high))
        else:
            emitter.known[one.index] = emitter.value(place)
    return own, polynomial.volume(tiles, emitter.frame.offset_type)


def _sweep_all(
    emitter: Emitter, ranges: Sequence[Range], stores: Sequence[Store], most: int | None = None
) -> None:
    with emitter.loops(ranges[:-1]) as at:
        sweep(emitter, ranges[-1], [stages.at_point(store, at) for store in stores], most=most)


def _blocks(emitter: Emitter, stage: Stage, schedule: Schedule) -> Node:
    """A group takes a run of the last index, or several short lines, or for a transpose a square."""
    if not stage.outer:
        emitter.store(stage.stores)
        return emitter.number(1)
    last, size = stage.outer[-1], block_size(stage, schedule)
    if stage.kind == "transpose" and stage.transposed and schedule.tile:
        return _squares(emitter, stage, stage.transposed[0], schedule)
    sides: dict[Range, Node | int] = {last: size}
    if len(stage.outer) > 1 and not (stage.reductions or any(store.loops for store in stage.stores)):
        lines = emitter.number(size) // graph.extreme("max", last.high, 1)
        sides[stage.outer[-2]] = graph.extreme("max", lines, 1)
    own, groups = _enter(emitter, stage.outer, sides)
    if last.high.kind == "const" and last.high.data <= size:
        own[-1] = last
    stores = _columns(emitter, stage, own[-1], size) if stage.kind == "column" else stage.stores
    _sweep_all(emitter, own, stores, size if len(own) == 1 and stage.kind == "map" else None)
    return groups


def _squares(emitter: Emitter, stage: Stage, across: Range, schedule: Schedule) -> Node:
    """A square stays in the cache. Shuffles turn all of it, so a sliver of one is copied along its length."""
    side = schedule.tile
    (lines, columns), groups = _enter(emitter, stage.outer, {across: side, stage.outer[-1]: side})
    if schedule.vector == 1:
        _sweep_all(emitter, [lines, columns], stage.stores)
        return groups
    is_sliver = polynomial.volume([lines, columns]) <= side * side // SLIVER
    with emitter.when(is_sliver):
        _sweep_all(emitter, [lines, columns], stage.stores)
    with emitter.when(graph.unary("!", is_sliver)):
        _sweep_all(emitter, [lines, columns], transposes.by_shuffles(emitter, stage, lines, columns, side))
    return groups


def _scatter(emitter: Emitter, stage: Stage) -> Node:
    """With no atomics: a group makes every update to some columns, or one group makes them all."""
    emitter.is_alone = True
    *others, last = stage.outer
    if not all(_is_column(store.offset, last) and not store.loops for store in stage.stores):
        _sweep_all(emitter, stage.outer, stage.stores)
        return emitter.number(1)
    own, groups = _enter(emitter, [last], {last: SCATTERED_COLUMNS})
    stores = [replace(store, is_atomic=False) for store in stage.stores]
    _sweep_all(emitter, [*others, *own], stores, SCATTERED_COLUMNS)
    return groups


def _is_column(offset: Node, last: Range) -> bool:
    """Whether the offset is the index plus a multiple of its range, so that no two of its values meet."""
    if polynomial.stride(offset, last.index) != 1 or len(extent := polynomial.of(last.high)) != 1:
        return False
    ((factors, times),) = extent.items()
    rest = polynomial.of(offset - last.index)
    return all(count % times == 0 and Counter(factors) <= Counter(own) for own, count in rest.items())


class _Totals:
    """A reduction's running states, in arrays."""

    def __init__(self, emitter: Emitter, reduction: Node, count: int, used: Node | None = None) -> None:
        self.reduction, self.start = reduction, totals.start(reduction)
        self.names = [
            emitter.array(f"{reduction.data.name}_lanes", part.type.promoted, (count,)) for part in self.start
        ]
        with simd(emitter, used or emitter.number(count)) as lane:
            emitter.store(self.set(lane, self.start))

    def get(self, lane: Node) -> State:
        pairs = zip(self.names, self.start, strict=True)
        return tuple(
            graph.cast(stages.load(name, part.type.promoted, lane), part.type) for name, part in pairs
        )

    def set(self, lane: Node, state: State) -> list[Store]:
        return [Store(name, lane, graph.promoted(part)) for name, part in zip(self.names, state, strict=True)]

    def add(self, lane: Node, state: State, *, in_order: bool) -> list[Store]:
        return self.set(lane, totals.merged(self.reduction, self.get(lane), state, in_order=in_order))


def _columns(emitter: Emitter, stage: Stage, block: Range, size: int) -> list[Store]:
    """Runs the reductions outside the loop over the block. Gives the stores that read the results."""
    lane, results = block.index - block.low, dict[Node, Node]()
    for together in totals.passes(stage.reductions):
        states = [_Totals(emitter, one, size, block.high - block.low) for one in together]
        with emitter.loops(
            [Range(*(graph.substitute(part, results) for part in one)) for one in together[0].ranges]
        ) as at:
            terms = [
                tuple(graph.substitute(part, results) for part in totals.term(one, list(at.values())))
                for one in together
            ]
            pairs = zip(states, terms, strict=True)
            sweep(
                emitter,
                block,
                [store for state, term in pairs for store in state.add(lane, term, in_order=True)],
            )
        results |= {state.reduction: totals.result(state.reduction, state.get(lane)) for state in states}
    return [store.map(lambda one: graph.substitute(one, results)) for store in stage.stores]


def _rows(emitter: Emitter, stage: Stage, schedule: Schedule) -> Node:
    _, groups = _enter(emitter, stage.outer, {})
    _row(emitter, stage, schedule)
    return groups


def _rows_and_columns(emitter: Emitter, stage: Stage, pieces: Range, schedule: Schedule) -> Node:
    """A group takes a run of rows, and adds each to the piece's sums of the columns."""
    piece, sums = emitter.group_number(), stage.column_sums
    emitter.known[pieces.index] = emitter.value(piece)
    _sweep_all(
        emitter, stage.inner, [replace(one, op="=", value=graph.const(0, one.value.type)) for one in sums]
    )
    added = {
        one: replace(one, op="=", value=stages.load(one.buffer, one.value.type, one.offset) + one.value)
        for one in sums
    }
    rows = polynomial.volume(stage.outer)
    share = graph.ceil_div(rows, pieces.high)
    with emitter.loop("row", piece * share, graph.extreme("min", piece * share + share, rows)) as row:
        for index, value in windows.values(stage.outer, windows.locate(emitter, row, stage.outer)).items():
            emitter.known[index] = emitter.value(value)
        _row(emitter, replace(stage, stores=tuple(added.get(one, one) for one in stage.stores)), schedule)
    return pieces.high


def _row(emitter: Emitter, stage: Stage, schedule: Schedule) -> None:
    by_element = [store for store in stage.stores if stage.inner and not store.is_per_row]
    kept: dict[Node, Node] = {}
    for together in totals.passes(stage.reductions):
        is_single = schedule.vector == 1 and not together[0].ranges[-1].is_rectangular
        lanes = 1 << (max(schedule.vector, MIN_LANES) - 1).bit_length()
        lanes = 1 if is_single and graph.find("load", *together[0].args[2:]) else lanes
        keeping = _keeping(emitter, stage, together, schedule.keep, kept)
        emitter.hoist(arg for one in together for arg in one.args)
        length = polynomial.volume(together[0].ranges)
        if stage.outer and schedule.vector > 1 and length.is_uniform and length.kind != "const":
            results = _by_length(emitter, together, length <= SHORT_ROW, lanes, keeping)
        else:
            results = _reduce(emitter, together, lanes, keeping)
        for one, result in zip(together, results, strict=True):
            emitter.known[one] = emitter.value(emitter.bind(one.data.name, result))
    by_element = [store.map(lambda one: graph.substitute(one, kept)) for store in by_element]
    if stage.scans:
        _scan(emitter, stage.inner[0], by_element)
    elif by_element:
        _sweep_all(emitter, stage.inner, by_element)
    emitter.store([store for store in stage.stores if store.is_per_row or not stage.inner])


def _keeping(
    emitter: Emitter, stage: Stage, together: Sequence[Node], most: int, kept: dict[Node, Node]
) -> list[Store]:
    """The stores by which a pass keeps maths that the elements need again, which it adds to `kept`."""
    if not most or stage.scans or len(stage.inner) != 1 or totals.ends(together[0]) != stage.inner[0][1:]:
        return []
    along, binder = stage.inner[0], together[0].args[2]
    needed = set(graph.walk(*stage.nodes))
    stores = []
    for value in graph.find("call", *(part for one in together for part in totals.term(one, [along.index]))):
        if (
            along.index in value.free
            and value in needed
            and value not in kept
            and arithmetic.is_costly(value)
        ):
            name = emitter.array(f"{value.data}_kept", value.type, (most,))
            emitter.frame.require_at_most(along.high, most)
            kept[value] = stages.load(name, value.type, along.index)
            stores.append(
                Store(
                    name, binder, graph.substitute(value, {along.index: graph.cast(binder, along.index.type)})
                )
            )
    return stores


def _by_length(
    emitter: Emitter, reductions: Sequence[Node], is_short: Node, lanes: int, keeping: Sequence[Store]
) -> list[Node]:
    results = [Mutable(emitter, one.data.name, (graph.const(0, one.type),)) for one in reductions]
    for condition, own in ((is_short, 1), (graph.unary("!", is_short), lanes)):
        with emitter.when(condition):
            for result, value in zip(results, _reduce(emitter, reductions, own, keeping), strict=True):
                result.set((value,))
    return [one.get()[0] for one in results]


def _reduce(emitter: Emitter, reductions: Sequence[Node], lanes: int, keeping: Sequence[Store]) -> list[Node]:
    """Each lane has a total of its own, and the halves of the lanes are then merged until one is left."""
    states = [_Totals(emitter, one, lanes) for one in reductions]
    *slow, fast = reductions[0].ranges
    lane = whole("lane", fast.high).index
    with emitter.loops(slow) as at:
        terms = [totals.term(one, [*at.values(), fast.index]) for one in reductions]

        def updates(in_order: bool) -> list[Store]:
            pairs = zip(states, terms, strict=True)
            return [
                *keeping,
                *(store for state, term in pairs for store in state.add(lane, term, in_order=in_order)),
            ]

        sweep(emitter, fast, updates(True), lane, lanes, updates(False))
    while lanes := lanes // 2:
        with simd(emitter, emitter.number(lanes)) as own:
            emitter.store(
                [store for one in states for store in one.add(own, one.get(own + lanes), in_order=False)]
            )
    return [totals.result(state.reduction, state.get(emitter.number(0))) for state in states]


def _scan(emitter: Emitter, along: Range, stores: Sequence[Store]) -> None:
    """Costly maths before or after the scan has loops of its own over a strip, since only those vectorise."""
    nodes = [one for store in stores for one in store.nodes]
    emitter.hoist(nodes)
    scans = graph.find("scan", *nodes)
    carries = [Mutable(emitter, one.data.name, totals.start(one)) for one in scans]
    is_reversed = scans[0].data.is_reversed

    def advance(places: Sequence[Node], terms: Sequence[Node], made: Sequence[Store]) -> None:
        """The places are scanned apart from the carry, which so waits for one operation and not for each."""
        points = [{along.index: place} for place in places]
        results: list[dict[Node, Node]] = [{} for _ in points]
        for one, term, carry in zip(scans, terms, carries, strict=True):
            before = (emitter.bind("before", carry.get()[0]),)
            running = totals.running(one, [graph.substitute(term, at) for at in points])
            values = [before[0], *(totals.merged(one, before, (own,))[0] for own in running)]
            values[-1] = emitter.bind("after", values[-1])
            carry.set((values[-1],))
            for result, value in zip(results, values[not one.data.is_exclusive :], strict=False):
                result[one] = value
        pairs = list(zip(results, points, strict=True))
        emitter.store([stages.at_point(stages.at_point(one, own), at) for own, at in pairs for one in made])

    def run(over: Range, terms: Sequence[Node], made: Sequence[Store]) -> None:
        high = graph.extreme("max", over.low, over.high)
        rest = emitter.bind("rest", high - (high - over.low) % SCAN_STEP)
        for first, end, count in ((over.low, rest, SCAN_STEP), (rest, high, 1)):
            with emitter.loop(along.index.data.name, first, end, count) as step:
                steps = [step + lane for lane in range(count)]
                advance([high - 1 - (one - over.low) if is_reversed else one for one in steps], terms, made)

    if not any(arithmetic.is_costly(one) and along.index in one.free for one in graph.walk(*nodes)):
        run(along, [one.args[0] for one in scans], stores)
        return
    names = [emitter.array(f"{one.data.name}_strip", one.type.promoted, (SCAN_STRIP,)) for one in scans]
    with emitter.loop("strip", along.low, along.high, SCAN_STRIP) as first:
        ends = [first, graph.extreme("min", first + SCAN_STRIP, along.high)]
        ends = [along.high - end for end in ends[::-1]] if is_reversed else ends
        strip = Range(along.index, emitter.bind("start", ends[0]), emitter.bind("end", ends[1]))
        lane, pairs = along.index - strip.low, list(zip(names, scans, strict=True))
        held = {one: graph.cast(stages.load(name, one.type.promoted, lane), one.type) for name, one in pairs}
        sweep(emitter, strip, [Store(name, lane, graph.promoted(one.args[0])) for name, one in pairs])
        run(strip, list(held.values()), [Store(name, lane, graph.promoted(one)) for name, one in pairs])
        sweep(emitter, strip, [stages.at_point(store, held) for store in stores])


def _column_scans(emitter: Emitter, stage: Stage) -> Node:
    """Scans across memory: a group goes down some columns together, with a total for each."""
    (block,), groups = _enter(emitter, stage.outer, {stage.outer[-1]: SCANNED_COLUMNS})
    (along,), lane = stage.inner, block.index - block.low
    stores, results = [], {}
    for one in stage.scans:
        state = _Totals(emitter, one, SCANNED_COLUMNS, block.high - block.low)
        after = totals.merged(one, state.get(lane), one.args[:1])
        results[one] = (state.get(lane) if one.data.is_exclusive else after)[0]
        stores += state.set(lane, after)
    stores += [stages.at_point(store, results) for store in stage.stores]
    with emitter.loop(along.index.data.name, along.low, along.high) as step:
        at = {along.index: along.high - 1 - step if stage.scans[0].data.is_reversed else step}
        sweep(emitter, block, [stages.at_point(store, at) for store in stores])
    return groups
