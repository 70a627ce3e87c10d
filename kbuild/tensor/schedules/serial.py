"""What a CPU runs as one group, for each kind of stage. Each function gives the number of groups."""

from collections.abc import Sequence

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


def emit(emitter: Emitter, stage: Stage, schedule: Schedule) -> Node:
    return (_rows if stage.kind in ("row", "scan") else _blocks)(emitter, stage, schedule)


def _enter(emitter: Emitter, ranges: Sequence[Range]) -> tuple[Node, ...]:
    return windows.locate(emitter, emitter.group_number(), ranges)


def block_size(stage: Stage, schedule: Schedule) -> int:
    size = max(MIN_BLOCK, schedule.threads[0] * schedule.vector)
    return min(size, MAX_COLUMNS) if stage.kind == "column" else size


def _blocks(emitter: Emitter, stage: Stage, schedule: Schedule) -> Node:
    """A group takes a run of the last index, or for a transpose a square, which stays in the cache."""
    if not stage.outer:
        emitter.store(stage.stores)
        return emitter.number(1)
    sides = {stage.outer[-1]: block_size(stage, schedule)}
    if stage.kind == "transpose" and stage.transposed and schedule.tile:
        sides = {stage.transposed[0]: schedule.tile, stage.outer[-1]: schedule.tile}
    tiles = [one._replace(high=graph.ceil_div(one.high, sides.get(one, 1))) for one in stage.outer]
    own = []
    for one, place in zip(stage.outer, _enter(emitter, tiles), strict=True):
        if one in sides:
            low = emitter.bind("start", place * sides[one])
            own.append(
                Range(one.index, low, emitter.bind("end", graph.extreme("min", low + sides[one], one.high)))
            )
        else:
            emitter.known[one.index] = emitter.value(place)
    stores: Sequence[Store] = stage.stores
    if stage.kind == "column":
        stores = _columns(emitter, stage, own[-1], sides[stage.outer[-1]])
    elif len(own) == 2 and schedule.vector > 1:
        stores = transposes.by_shuffles(emitter, stage, own[0], own[1], schedule.tile)
    with emitter.loops(own[:-1]) as at:
        sweep(emitter, own[-1], [stages.at_point(store, at) for store in stores])
    return polynomial.volume(tiles)


class _Totals:
    """A reduction's running states, in arrays."""

    def __init__(self, emitter: Emitter, reduction: Node, count: int) -> None:
        self.reduction, self.start = reduction, totals.start(reduction)
        self.names = [
            emitter.array(f"{reduction.data.name}_lanes", part.type.promoted, (count,)) for part in self.start
        ]
        with simd(emitter, emitter.number(count)) as lane:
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
        states = [_Totals(emitter, one, size) for one in together]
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
    for one, place in zip(stage.outer, _enter(emitter, stage.outer), strict=True):
        emitter.known[one.index] = emitter.value(place)
    by_element = [store for store in stage.stores if stage.inner and not store.is_per_row]
    kept: dict[Node, Node] = {}
    for together in totals.passes(stage.reductions):
        is_single = schedule.vector == 1 and not together[0].ranges[-1].is_rectangular
        lanes = 1 << (max(schedule.vector, MIN_LANES) - 1).bit_length()
        lanes = 1 if is_single and graph.find("load", *together[0].args[2:]) else lanes
        _reduce(emitter, together, lanes, _keeping(emitter, stage, together, schedule.keep, kept))
    by_element = [store.map(lambda one: graph.substitute(one, kept)) for store in by_element]
    if stage.scans:
        _scan(emitter, stage.inner[0], by_element)
    elif by_element:
        with emitter.loops(stage.inner[:-1]) as at:
            sweep(emitter, stage.inner[-1], [stages.at_point(store, at) for store in by_element])
    emitter.store([store for store in stage.stores if store.is_per_row or not stage.inner])
    return polynomial.volume(stage.outer, emitter.frame.offset_type)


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
            emitter.frame.at_most[along.high] = most
            kept[value] = stages.load(name, value.type, along.index)
            stores.append(
                Store(
                    name, binder, graph.substitute(value, {along.index: graph.cast(binder, along.index.type)})
                )
            )
    return stores


def _reduce(emitter: Emitter, reductions: Sequence[Node], lanes: int, keeping: Sequence[Store]) -> None:
    """Each lane has a total of its own, and the halves of the lanes are then merged until one is left."""
    emitter.hoist(arg for one in reductions for arg in one.args)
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
    for state in states:
        result = totals.result(state.reduction, state.get(emitter.number(0)))
        emitter.known[state.reduction] = emitter.value(emitter.bind(state.reduction.data.name, result))


def _scan(emitter: Emitter, along: Range, stores: Sequence[Store]) -> None:
    nodes = [one for store in stores for one in store.nodes]
    emitter.hoist(nodes)
    carries = {one: Mutable(emitter, one.data.name, totals.start(one)) for one in graph.find("scan", *nodes)}
    with emitter.loop(along.index.data.name, along.low, along.high) as step:
        is_reversed = next(iter(carries)).data.is_reversed
        at = {along.index: along.high - 1 - step if is_reversed else step}
        results = {}
        for one, carry in carries.items():
            before = emitter.bind("before", carry.get()[0])
            carry.set(totals.merged(one, (before,), (graph.substitute(one.args[0], at),)))
            results[one] = before if one.data.is_exclusive else carry.get()[0]
        emitter.store(
            [stages.at_point(store.map(lambda one: graph.substitute(one, results)), at) for store in stores]
        )
