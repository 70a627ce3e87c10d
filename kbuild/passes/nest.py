"""Lowers one outermost @outer nest to an entry point and its launch."""

from dataclasses import replace

from kbuild import ir
from kbuild.core import plan
from kbuild.core.instance import Instance
from kbuild.ir import build
from kbuild.ir.program import Entry, Machine
from kbuild.passes import contention, grid
from kbuild.passes.axes import assign_axes
from kbuild.passes.barriers import place_barriers
from kbuild.passes.crowds import Crowds, runs_once
from kbuild.passes.layout import Layout, choose_layout
from kbuild.passes.ranges import Ranges
from kbuild.passes.scalars import HostScalars
from kbuild.passes.serial import run_in_order
from kbuild.passes.sharing import resolve_sharing
from kbuild.passes.split import split_loops
from kbuild.passes.threads import first_thread, map_to_threads
from kbuild.passes.uniformity import prove_uniform


def lower_nest(
    nest: ir.Parallel,
    name: str,
    host: HostScalars,
    instance: Instance,
    machine: Machine,
    written_arrays: set[ir.Var],
    crowds: Crowds,
) -> Entry:
    """Adds the launch, and the steps that it needs first, to the host's."""
    if nest.threads:
        return _scheduled(nest, name, host, machine, written_arrays)
    ranges = Ranges(nest, host)
    axes, body = grid.peel(nest, ranges, instance.in_place)
    try:
        body = _without_races(body, axes, crowds)
    except contention.OrderMatters:
        if not machine.serial:
            raise
        # One group runs the whole nest, in order.
        axes, body = [grid.Axis(replace(nest, index=ir.Var("group", ir.I32)), build.ONE)], [nest]
    body = split_loops(assign_axes(body), threaded=False)
    stated = next(filter(None, (axis.loop.max_inner_dims for axis in axes)), instance.max_inner_dims)

    if machine.serial:
        body, shared = run_in_order(body, choose_layout(body, stated, ranges, machine), machine.vectorise)
        placed = grid.place(axes, body, host, machine)
        host.steps.append(plan.Launch(name))
        return Entry(name, placed.body, nest.span, shared=tuple(shared), groups=placed.groups)

    body, fences_global = place_barriers(resolve_sharing(body, crowds), instance.in_place)
    layout = choose_layout(body, stated, ranges, machine)
    body, shared = map_to_threads(body, layout, machine, nest.span)
    if machine.proves_uniformity:
        body = prove_uniform(body, shared, written_arrays, first_thread(layout))
    placed = grid.place(axes, body, host, machine)
    host.steps.append(plan.Launch(name, placed.launch, tuple(map(host.text, layout.group))))
    group = build.constants(layout.group)
    cause = _cause_of_size(nest, layout, stated)
    return Entry(
        name, placed.body, nest.span, group, layout.bound, tuple(shared), fences_global, sized_by=cause
    )


def _scheduled(
    nest: ir.Parallel, name: str, host: HostScalars, machine: Machine, written_arrays: set[ir.Var]
) -> Entry:
    """Its shared variables are declared at the top level of its body."""
    shared = [stmt.var for stmt in nest.body if isinstance(stmt, ir.Declare) and stmt.var.space == "shared"]
    body = [stmt for stmt in nest.body if not (isinstance(stmt, ir.Declare) and stmt.var in shared)]
    if machine.proves_uniformity:
        is_first = build.binary("==", ir.Builtin("thread_x", (), ir.I32), build.ZERO)
        body = prove_uniform(body, shared, written_arrays, is_first)
    placed = grid.place([grid.Axis(nest, nest.count)], body, host, machine)
    group = (nest.threads or 1, 1, 1)
    host.steps.append(plan.Launch(name, placed.launch, tuple(map(str, group))))
    return Entry(name, placed.body, nest.span, group, group, tuple(shared), groups=placed.groups)


def _cause_of_size(nest: ir.Parallel, layout: Layout, stated: tuple[int, ...] | None) -> ir.Cause:
    if layout.longest is None:
        bound = "@max_inner_dims" if nest.max_inner_dims else "the spec's max_inner_dims"
        return ir.Cause(nest.span, f"the group's size comes from {bound}; lower it")
    if stated is None and build.constants([layout.longest.count]) is None and layout.flat_size:
        return ir.Cause(
            layout.longest.span, "this loop's range is not constant; bound it with @max_inner_dims"
        )
    return ir.Cause(layout.longest.span, "this is the group's longest @inner loop; shorten it, or use @tile")


def _without_races(body: list[ir.Stmt], axes: list[grid.Axis], crowds: Crowds) -> list[ir.Stmt]:
    loops = [axis.loop for axis in axes if not runs_once(axis.count)]
    for loop in loops:
        body = contention.settle(body, loop, crowds, [other.index for other in loops if other is not loop])
    return body
