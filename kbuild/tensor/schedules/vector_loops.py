"""Loops for a CPU's compiler to vectorise: free of guards in the middle, with f16 converted in vectors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from kbuild import ir
from kbuild.ir import build
from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.stages import Store
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.schedules.emitter import Emitter

# Two of the widest vectors' worth, so that converting f16 overlaps with the arithmetic.
F16_STRIP = 32


@contextmanager
def simd(emitter: Emitter, count: Node, is_independent: bool = True) -> Iterator[Node]:
    var, end = ir.Var("lane", count.type), emitter.value(count)
    with emitter.nested() as body:
        yield emitter.leaf(build.load(var))
    emitter.block.append(
        ir.Parallel("inner", var, end, body, emitter.span, simd=() if is_independent else None)
    )


def sweep(
    emitter: Emitter,
    over: Range,
    stores: Sequence[Store],
    lane: Node | None = None,
    lanes: int = 0,
    at_edges: Sequence[Store] | None = None,
    *,
    most: int | None = None,
) -> None:
    """Makes the stores at each point of the range. They may use `lane`, which counts round so many `lanes`.

    The points where some guard fails come last, and make `at_edges` instead, if that is given. `most` is
    a length that the range never exceeds, by which the backend judges whether to wake other cores.
    """
    index, low, high = over
    nodes = [one for store in stores for one in store.nodes]
    emitter.hoist([*nodes, low, high])
    is_independent = not any(store.is_atomic or store.loops for store in stores)
    first, last, simpler = _interior(emitter, over, stores)
    inside = [store.map(lambda one: graph.substitute(one, simpler)) for store in stores]
    converts = (
        emitter.machine.f16_lanes
        and emitter.vector > 1
        and any(one.type == ir.F16 for one in graph.walk(*nodes))
    )
    if lanes := lanes or (F16_STRIP if converts else 0):
        whole = emitter.bind("whole", last - (last - first) % lanes)
        with emitter.loop("strip", first, whole, lanes) as strip:
            own = [
                stages.at_point(store, {index: strip + index} | ({lane: index} if lane else {}))
                for store in inside
            ]
            _strip(emitter, index, own, lanes, is_independent, bool(converts))
    else:
        whole = first
    if lanes != 1:
        count = graph.extreme("min", last - whole, most) if most and not lanes else last - whole
        with simd(emitter, count, is_independent) as step:
            at = {index: whole + step} | ({lane: step} if lane else {})
            emitter.store([stages.at_point(store, at) for store in inside])
    if simpler:
        with emitter.loop("edge", low, high - (last - first)) as step:
            at = {
                index: emitter.bind(index.data.name, graph.select(step < first, step, step + (last - first)))
            }
            at |= {lane: (step - low) % lanes} if lane else {}
            emitter.store([stages.at_point(store, at) for store in at_edges or stores])


def _interior(emitter: Emitter, over: Range, stores: Sequence[Store]) -> tuple[Node, Node, dict[Node, Node]]:
    """The part of the range where guards hold and clamps and wraps do nothing, and their values there."""
    index, low, high = over
    nodes = list(graph.walk(*(one for store in stores for one in store.nodes)))
    guards = [*(one.args[0] for one in nodes if one.kind == "load"), *(store.condition for store in stores)]
    first, last, fixed, simpler = low, high, [], {}

    def limit(margin: Node) -> bool:
        """Keeps to where it is not negative, if that is a range."""
        nonlocal first, last
        step = polynomial.stride(margin, index) if margin.type == index.type else None
        rest = graph.substitute(margin, {index: graph.const(0, index.type)})
        if step not in (1, -1) or not rest.free <= emitter.known.keys():
            return False
        if step == 1:
            first = graph.extreme("max", first, polynomial.normal(graph.unary("-", rest)))
        else:
            last = graph.extreme("min", last, polynomial.normal(rest + 1))
        return True

    for test in graph.conjuncts(graph.all_of(guards)):
        if test.free <= emitter.known.keys():
            fixed.append(test)
        elif (
            test.kind != "binary"
            or test.data not in ("<", ">=")
            or not test.args[0].type.is_signed
            or not limit(
                test.args[0] - test.args[1] if test.data == ">=" else test.args[1] - test.args[0] - 1
            )
        ):
            continue
        simpler[test] = graph.TRUE
    for one in (
        one for one in nodes if one.kind == "call" and one.data in ("min", "max") and index in one.free
    ):
        moving, end = sorted(
            (graph.substitute(arg, simpler) for arg in one.args), key=lambda arg: index not in arg.free
        )
        if index not in end.free and limit(moving - end if one.data == "max" else end - moving):
            simpler[one] = moving
    for one in (one for one in nodes if one.kind == "binary" and one.data == "%" and index in one.free):
        # As in `(i + 1) % n` and `(i + n - 1) % n`, which wrap only at the ends.
        moving, period = (graph.substitute(arg, simpler) for arg in one.args)
        for value in (
            (moving, moving - period) if moving.type == index.type and period.kind != "const" else ()
        ):
            is_near = polynomial.constant(polynomial.of(value - index)) is not None
            if is_near and index not in period.free and limit(period - 1 - value) and limit(value):
                simpler[one] = polynomial.normal(value)
                break
    high = graph.extreme("max", low, high)
    if not simpler:
        return low, high, {}
    first = emitter.bind("first", graph.extreme("min", first, high))
    return (
        first,
        emitter.bind("last", graph.select(graph.all_of(fixed), graph.extreme("max", first, last), first)),
        simpler,
    )


def _strip(
    emitter: Emitter, index: Node, stores: list[Store], lanes: int, is_independent: bool, converts: bool
) -> None:
    """`index` counts the lanes."""
    zero, afterwards = {index: graph.const(0, index.type)}, []
    type = ir.F32.vector(lanes)

    def is_whole(offset: Node, guard: Node, of: ir.Type) -> bool:
        is_plain = guard is graph.TRUE and offset.free - {index} <= emitter.known.keys()
        return of == ir.F16 and is_plain and polynomial.stride(offset, index) == 1

    if converts and lanes % emitter.machine.f16_lanes == 0:
        widened = {}
        for load in graph.find("load", *(one for store in stores for one in store.nodes)):
            if is_whole(load.args[1], load.args[0], load.type):
                name = emitter.array(f"{load.data}_lanes", ir.F32, (lanes,))
                whole = ir.Load(
                    emitter.buffers[load.data],
                    emitter.value(graph.substitute(load.args[1], zero)),
                    ir.F16.vector(lanes),
                )
                emitter.block.append(
                    ir.Store(emitter.buffers[name], build.ZERO, build.cast(whole, type), emitter.span)
                )
                widened[graph.cast(load, ir.F32)] = stages.load(name, ir.F32, index)
        stores = [store.map(lambda one: graph.substitute(one, widened)) for store in stores]
        for position, store in enumerate(stores):
            if (
                store.op == "="
                and store.value.kind == "cast"
                and is_whole(store.offset, store.condition, store.value.type)
            ):
                name = emitter.array(f"{store.buffer}_lanes", ir.F32, (lanes,))
                stores[position] = replace(store, buffer=name, offset=index, value=store.value.args[0])
                values = build.pack(
                    [build.load(emitter.buffers[name], build.const(lane)) for lane in range(lanes)]
                )
                offset = emitter.value(graph.substitute(store.offset, zero))
                afterwards.append(
                    ir.Store(
                        emitter.buffers[store.buffer],
                        offset,
                        build.cast(values, ir.F16.vector(lanes)),
                        emitter.span,
                    )
                )
    with simd(emitter, graph.const(lanes, index.type), is_independent) as lane:
        emitter.store([stages.at_point(store, {index: lane}) for store in stores])
    emitter.block += afterwards
