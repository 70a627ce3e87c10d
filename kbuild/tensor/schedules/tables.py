"""Scatters into few elements, as in a histogram, where atomics in global memory would wait for each other.

Each group adds into a table of its own in shared memory, and then adds that table to the target.
"""

from dataclasses import replace

from kbuild import ir
from kbuild.tensor import graph
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.stages import Stage, Store
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules import windows
from kbuild.tensor.schedules.emitter import Emitter
from kbuild.tensor.schedules.schedule import Schedule

# Every GPU has this much, and several groups that take it fit one multiprocessor.
TABLE_BYTES = 16 << 10
# Enough to fill any GPU. Each further group would add a whole table to the target.
MAX_GROUPS = 1024
# A thread takes at least so many batches, or clearing and merging the table would outweigh them.
MIN_STEPS = 4


def capacity(stage: Stage) -> int:
    """The elements that each target may have. 0 if tables do not suit, as where the points size a target."""
    sizes = set(graph.find("size", *(one.high for one in stage.outer)))
    most = TABLE_BYTES // sum(store.value.type.size_bytes for store in stage.stores)
    for store in stage.stores:
        if store.length is None or store.op not in ("+", "-") or store.loops:
            return 0
        if not sizes.isdisjoint(graph.find("size", store.length)) or (store.length <= most) is graph.FALSE:
            return 0
    return most if stage.outer else 0


def scatter(emitter: Emitter, stage: Stage, schedule: Schedule) -> Node:
    size, batch = schedule.group_size, schedule.keep
    group, thread = emitter.group_number(), emitter.thread_number()
    tables: list[tuple[Store, str, Node]] = []
    for store in stage.stores:
        assert store.length is not None
        count = store.length.data if store.length.kind == "const" else schedule.table
        emitter.frame.require_at_most(store.length, schedule.table)
        name = emitter.array(f"{store.buffer}_table", store.value.type, (max(1, count),), "shared")
        tables.append((store, name, store.length))
        with emitter.loop("cell", thread, store.length, size) as cell:
            emitter.store([Store(name, cell, graph.const(0, store.value.type))])
    emitter.barrier()
    stores = [replace(store, buffer=name) for store, name, _ in tables]
    streams = windows.streams(emitter, stage.outer, schedule.vector, stages.offsets_in(stage.nodes))
    groups = graph.extreme("min", streams[0].count // (size * batch * MIN_STEPS) + 1, MAX_GROUPS)
    for stream, taken in zip(streams, (batch, 1), strict=False):
        share = graph.ceil_div(stream.count, groups * size) * size
        first = emitter.bind("start", group * share)
        end = emitter.bind("end", graph.extreme("min", first + share, stream.count))
        with emitter.loop("step", first + thread, end, size * taken, unroll=1) as step:
            own = replace(stream, count=end).take(emitter, [step + turn * size for turn in range(taken)])
            emitter.store_batch([(one.is_real, one.stores(stores, stage.outer)) for one in own])
    emitter.barrier()
    for store, name, length in tables:
        with emitter.loop("cell", thread, length, size) as cell:
            total = stages.load(name, store.value.type, cell)
            emitter.store([Store(store.buffer, cell, total, graph.cast(total, ir.BOOL), "+", is_atomic=True)])
    return groups
