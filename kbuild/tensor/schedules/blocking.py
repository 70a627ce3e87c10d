"""A matrix times a vector: a team takes several of the matrix's rows, so that they share the vector's loads.

A thread's consecutive terms are written out. A factor that they have in common, such as the scale of a group
of packed weights, then multiplies only their sum.
"""

from dataclasses import replace
from functools import reduce

from kbuild.ir.program import MAX_VECTOR_BYTES
from kbuild.tensor import factoring, graph, polynomial
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.stages import Stage
from kbuild.tensor.graph import Node
from kbuild.tensor.program import whole
from kbuild.tensor.schedules.emitter import Frame
from kbuild.tensor.schedules.tiles import operands

MOST_TERMS = 32
# In one term, which a block copies some hundreds of times.
MOST_NODES = 48


def terms_at_once(stage: Stage) -> int:
    """Those that take the widest load from the matrix. 0 for a stage that is no such product."""
    found = graph.find("reduce", *stage.nodes)
    if stage.kind != "row" or stage.inner or not stage.outer:
        return 0
    own, counts = [one for one in found if stage.outer[-1].index in one.free], []
    for one in own:
        (over, *others), loads = one.ranges, graph.find("load", one.args[0])
        is_plain = one.data.op == "sum" and one.args[1] is graph.TRUE and over.is_rectangular and not others
        is_short = sum(over.index in part.free for part in graph.walk(one.args[0])) <= MOST_NODES
        shared = [
            load for load in loads if over.index in load.free and stage.outer[-1].index not in load.free
        ]
        if not (is_plain and is_short and shared) or any(
            inner in own for inner in graph.find("reduce", *one.args)
        ):
            return 0
        for load in (load for load in loads if {over.index, stage.outer[-1].index} <= load.free):
            parts = (polynomial.division(part) for part in graph.find("binary", load.args[1]))
            sharing = min((part[0] for part in parts if part and part[1]), default=1)
            counts.append(MAX_VECTOR_BYTES // load.type.size_bytes * sharing)
    count = min(*counts, MOST_TERMS) if counts else 0
    is_whole = count and all(polynomial.of(one.ranges[0].high).get((), 0) % count == 0 for one in found)
    return count if is_whole and count.bit_count() == 1 and found == own else 0


def blocked(stage: Stage, outputs: int, count: int, frame: Frame) -> Stage:
    """The same stage with so many outputs at each point, and so many terms in each of its sums' own."""

    def written_out(one: Node) -> Node:
        if one.kind != "reduce":
            return one
        ((index, _, high),) = one.ranges
        frame.require_multiple(high, count)
        over = whole(index.data.name, high // count)
        moved = (
            operands.at(one.args[0], {index: over.index * count + lane}, lane, count) for lane in range(count)
        )
        parts = [factoring.factors(stages.with_normal_offsets(term)) for term in moved]
        common = [part for part in parts[0] if all(own.count(part) == 1 for own in parts)]
        rest = (factoring.product((part for part in own if part not in common), one.type) for own in parts)
        return graph.reduce(
            one.data, factoring.product(common, one.type, reduce(Node.__add__, rest)), graph.TRUE, [over]
        )

    stage, (*others, last) = stage.map(graph.rewriter(written_out)), stage.outer
    over, stores = whole(last.index.data.name, graph.ceil_div(last.high, outputs)), []
    for place in (over.index * outputs + step for step in range(outputs)):
        for store in stage.stores:
            own = stages.at_point(store, {last.index: graph.extreme("min", place, last.high - 1)})
            stores.append(replace(own, condition=graph.all_of([own.condition, place < last.high])))
    return replace(stage, outer=(*others, over), stores=tuple(stores))
