"""Lowers one outermost @outer nest to an entry point and its launch."""

from dataclasses import replace

from kbuild.core import plan
from kbuild.core.instance import Instance
from kbuild.okl import ir
from kbuild.okl.lower import contention, edits, grid
from kbuild.okl.lower.axes import assign_axes
from kbuild.okl.lower.barriers import place_barriers
from kbuild.okl.lower.crowds import Crowds, runs_once
from kbuild.okl.lower.layout import Layout, choose_layout
from kbuild.okl.lower.ranges import Ranges
from kbuild.okl.lower.scalars import HostScalars
from kbuild.okl.lower.serial import run_in_order
from kbuild.okl.lower.sharing import resolve_sharing
from kbuild.okl.lower.split import split_loops
from kbuild.okl.lower.threads import first_thread, map_to_threads
from kbuild.okl.lower.uniformity import prove_uniform
from kbuild.okl.program import Cause, Entry, Machine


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
    ranges = Ranges(nest, host)
    axes, body = grid.peel(nest, ranges, instance.in_place)
    try:
        body = _without_races(body, axes, crowds)
    except contention.OrderMatters:
        if not machine.serial:
            raise
        # One group runs the whole nest, in order.
        axes, body = [grid.Axis(replace(nest, index=ir.Var("group", "i32")), edits.ONE)], [nest]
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
    group = edits.constants(layout.group)
    cause = _cause_of_size(nest, layout, stated)
    return Entry(
        name, placed.body, nest.span, group, layout.bound, tuple(shared), fences_global, sized_by=cause
    )


def _cause_of_size(nest: ir.Parallel, layout: Layout, stated: tuple[int, ...] | None) -> Cause:
    if layout.longest is None:
        bound = "@max_inner_dims" if nest.max_inner_dims else "the spec's max_inner_dims"
        return Cause(nest.span, f"the group's size comes from {bound}; lower it")
    if stated is None and edits.constants([layout.longest.count]) is None and layout.flat_size:
        return Cause(layout.longest.span, "this loop's range is not constant; bound it with @max_inner_dims")
    return Cause(layout.longest.span, "this is the group's longest @inner loop; shorten it, or use @tile")


def _without_races(body: list[ir.Stmt], axes: list[grid.Axis], crowds: Crowds) -> list[ir.Stmt]:
    loops = [axis.loop for axis in axes if not runs_once(axis.count)]
    for loop in loops:
        body = contention.settle(body, loop, crowds, [other.index for other in loops if other is not loop])
    return body
