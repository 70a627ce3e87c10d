"""What each thread of a GPU runs, for each kind of stage. Each function gives the number of groups."""

from dataclasses import replace

from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.stages import Stage
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.schedules import tables, totals, transposes, windows
from kbuild.tensor.schedules.emitter import Emitter, Mutable
from kbuild.tensor.schedules.held_rows import Held
from kbuild.tensor.schedules.schedule import LOADS_IN_FLIGHT, Schedule
from kbuild.tensor.schedules.sweeps import Sweeper
from kbuild.tensor.schedules.teams import Team


def emit(emitter: Emitter, stage: Stage, schedule: Schedule) -> Node:
    if schedule.table:
        return tables.scatter(emitter, stage, schedule)
    if stage.pieces:
        return _rows_and_columns(emitter, stage, stage.pieces, schedule)
    if stage.kind == "transpose" and schedule.tile:
        through = transposes.in_registers if schedule.tile == schedule.vector else transposes.in_shared_memory
        return through(emitter, stage, schedule)
    return {"row": _rows, "scan": _rows, "column": _columns}.get(stage.kind, _map)(emitter, stage, schedule)


def _map(emitter: Emitter, stage: Stage, schedule: Schedule) -> Node:
    """A thread takes some windows, a group's width apart. Ragged lines' ends have groups of their own."""
    size, group, thread = schedule.group_size, emitter.group_number(), emitter.thread_number()
    is_light = schedule.vector == 1 and not graph.find("reduce", *stage.nodes) and not stage.stores[0].loops
    groups, batch = emitter.number(0), schedule.keep or (LOADS_IN_FLIGHT if is_light and stage.outer else 1)
    streams = windows.streams(emitter, stage.outer, schedule.vector, stage.offsets)
    for stream, taken in zip(streams, (batch, 1), strict=False):
        first, groups = groups, groups + graph.ceil_div(stream.count, size * taken)
        is_ours = graph.all_of([first <= group, group < groups]) if len(streams) > 1 else graph.TRUE
        with emitter.when(is_ours):
            start = emitter.bind("start", (group - first) * (size * taken) + thread)
            own = stream.take(emitter, [start + step * size for step in range(taken)])
            emitter.store_batch(
                [(window.is_real, window.stores(stage.stores, stage.outer)) for window in own]
            )
    return groups


def _columns(emitter: Emitter, stage: Stage, schedule: Schedule) -> Node:
    """Neighbouring threads take neighbouring outputs, and a team across them shares each reduction."""
    across, size = schedule.threads[0], schedule.group_size
    group, thread = emitter.group_number(), emitter.thread_number()
    team = Team(emitter, thread, size, size // across, across)
    stream, *ends = windows.streams(emitter, stage.outer, schedule.vector, ())
    if ends:  # another stage needs sizes that leave these outputs no whole vectors
        (stream,) = windows.streams(emitter, stage.outer, 1, ())
    (window,) = stream.take(emitter, [group * across + (team.number if team.size > 1 else thread)])
    lanes = [windows.values(stage.outer, point) for point in window.points]
    reductions = [graph.substitute(one, values) for one in stage.reductions for values in lanes]
    Sweeper(team, 1, 0, schedule.keep or LOADS_IN_FLIGHT).reduce(list(dict.fromkeys(reductions)))
    with emitter.when(graph.all_of([window.is_real, graph.binary("==", team.rank, 0)])):
        emitter.store(window.stores(stage.stores, stage.outer))
    return graph.ceil_div(stream.count, across)


def _rows(emitter: Emitter, stage: Stage, schedule: Schedule) -> Node:
    """A team to a row. Past the last row a team repeats it, so that every thread reaches every barrier."""
    group, thread = emitter.group_number(), emitter.thread_number()
    team = Team(emitter, thread, schedule.group_size, schedule.threads[0])
    rows, teams = polynomial.volume(stage.outer, group.type), schedule.group_size // team.size
    _row(team, stage, schedule, group * teams + team.number)
    return graph.ceil_div(rows, teams)


def _row(team: Team, stage: Stage, schedule: Schedule, wanted: Node, held: Held | None = None) -> None:
    emitter, rows = team.emitter, polynomial.volume(stage.outer, wanted.type)
    is_alone = team.size == team.group_size
    is_real = graph.TRUE if is_alone else wanted < rows
    row = emitter.bind("row", wanted if is_alone else graph.extreme("min", wanted, rows - 1))
    for index, value in windows.values(stage.outer, windows.locate(emitter, row, stage.outer)).items():
        emitter.known[index] = emitter.value(value)
    is_kept = stage.kind == "row" and (stage.inner or len(totals.passes(stage.reductions)) > 1)
    keep, batch = (schedule.keep, LOADS_IN_FLIGHT) if is_kept else (0, schedule.keep or LOADS_IN_FLIGHT)
    read = {load.data for load in graph.find("load", *stage.nodes)}
    only_reads = read.isdisjoint(store.buffer for store in stage.stores)
    sweeper = Sweeper(team, schedule.vector, keep, batch, may_reread=only_reads)
    if held:
        sweeper.keep_whole(stage.inner[0], held.stream, held.windows)
    sweeper.reduce(stage.reductions)
    by_element = [store for store in stage.stores if stage.inner and not store.is_per_row]
    if stage.scans:
        _scan(team, replace(stage, stores=tuple(by_element)), schedule.vector, batch, is_real)
    elif by_element:
        nodes = [node for store in by_element for node in store.nodes]
        stores = [store for store in by_element if store not in stage.column_sums]
        for own, _ in sweeper.batches(stage.inner, nodes, [store.offset for store in by_element]):
            if held:
                held.add_row(is_real)
            emitter.store_batch(
                [(graph.all_of([is_real, one.is_real]), one.stores(stores, stage.inner)) for one in own],
            )
    if by_row := [store for store in stage.stores if store not in by_element]:
        if {store.buffer for store in by_row} & read:
            emitter.barrier()
        with emitter.when(graph.all_of([is_real, graph.binary("==", team.rank, 0)])):
            emitter.store(by_row)


def _rows_and_columns(emitter: Emitter, stage: Stage, pieces: Range, schedule: Schedule) -> Node:
    """Each team is a piece. Its registers hold a whole row, and its part of each column's sum."""
    group, thread = emitter.group_number(), emitter.thread_number()
    team = Team(emitter, thread, schedule.group_size, schedule.threads[0])
    rows, teams = polynomial.volume(stage.outer, group.type), schedule.group_size // team.size
    piece = emitter.bind("piece", group * teams + team.number)
    emitter.known[pieces.index] = emitter.value(piece)
    held = Held(team, stage, schedule)
    turns = graph.ceil_div(graph.extreme("max", rows - group * teams, 0), pieces.high)
    held.load_first(piece)
    with emitter.loop("turn", emitter.number(0), turns, unroll=1) as turn:
        with held.loading_next((row := turn * pieces.high + piece) + pieces.high):
            _row(team, stage, schedule, row, held)
        if emitter.shared:  # the next row's reductions use the same arrays
            emitter.barrier()
    held.store_sums()
    return pieces.high // teams


def _scan(team: Team, stage: Stage, vector: int, batch: int, is_real: Node) -> None:
    """One pass: the team scans a batch of windows at a time, and carries the total on to the next."""
    emitter, (along,), scans = team.emitter, stage.inner, stage.scans
    order = slice(None, None, -1 if scans[0].data.is_reversed else 1)
    emitter.hoist(stage.nodes)
    count = along.high // vector
    carries = [Mutable(emitter, one.data.name, totals.start(one)) for one in scans]
    results = {one: graph.index(one.data.name, one.type) for one in scans}
    stores = [store.map(lambda one: graph.substitute(one, results)) for store in stage.stores]
    with emitter.loop("step", emitter.number(0), count, batch * team.size, unroll=1) as step:
        numbers = [step + turn * team.size + team.rank for turn in range(batch)]
        # What lies past the end comes last, so it spoils no total that is used.
        places = [graph.extreme("min", number, count - 1) for number in numbers]
        firsts = [
            emitter.bind("window", count - 1 - one if order.step < 0 else one) * vector for one in places
        ]
        points = [[{along.index: first + lane} for lane in range(vector)[order]] for first in firsts]
        terms = {
            one: [[graph.substitute(one.args[0], at) for at in lanes] for lanes in points] for one in scans
        }
        emitter.prepare([term for own in terms.values() for lanes in own for term in lanes])
        running = {one: [totals.running(one, lanes) for lanes in terms[one]] for one in scans}
        prefixes = iter(team.prefixes([(one, (lanes[-1],)) for one in scans for lanes in running[one]]))
        for one, carry in zip(scans, carries, strict=True):
            total = team.held(carry.get())
            for lanes, own in zip(points, running[one], strict=True):
                earlier, whole = next(prefixes)
                start, total = (
                    team.held(totals.merged(one, total, earlier)),
                    team.held(totals.merged(one, total, whole)),
                )
                values = [start[0], *(totals.merged(one, start, (value,))[0] for value in own)]
                for at, value in zip(lanes, values[not one.data.is_exclusive :], strict=False):
                    at[results[one]] = value
            carry.set(total)
        made = [[stages.at_point(store, at) for store in stores for at in lanes] for lanes in points]
        emitter.store_batch(
            [
                (graph.all_of([is_real, number < count]), own)
                for number, own in zip(numbers, made, strict=True)
            ],
        )
