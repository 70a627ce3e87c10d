"""Chooses how many threads a group has on each axis, and checks the launch bound.

A loop that uses an exclusive is pinned: it needs a thread for each iteration. Any other may be strided.
"""

import math
from dataclasses import replace

from kbuild import ir
from kbuild.core.errors import SourceError
from kbuild.core.records import frozen
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.analyses.ranges import Ranges, extreme
from kbuild.passes.axes import axis_of
from kbuild.passes.context import Context

MAX_THREADS = 1024
MAX_THREADS_Z = 64
# What every WebGPU device takes, and enough to fill a GPU.
DEFAULT_THREADS = 256
# Threads go to x first, until neighbours' accesses fill a memory transaction.
COALESCED_THREADS = 32
WHOLE_GROUP = 3
"""The axis of a lone @inner loop beside deeper nests, which is spread over all of the group's threads."""


def bound_loops(launch: ir.Launch, context: Context) -> ir.Launch:
    """Each nested parallel loop has its `trips`, found before later passes move definitions."""
    (nest,) = launch.body
    assert isinstance(nest, ir.Parallel)
    ranges = Ranges(nest)

    def bound(loop: ir.Parallel) -> list[ir.Stmt]:
        trips = loop.trips if loop is nest else ranges.of(loop.count)
        return [replace(loop, body=rewrite.outermost(loop.body, ir.Parallel, bound), trips=trips)]

    return replace(launch, body=bound(nest))


def size_group(launch: ir.Launch, context: Context) -> ir.Launch:
    """The launch has its `group`, and each @inner loop that may outnumber its threads is `strided`."""
    uses = _uses(launch.body)
    chooser = _Chooser(uses, launch, context)
    group = chooser.choose()
    by_loop = {id(use.loop): use for use in uses}

    def mark(loop: ir.Parallel) -> list[ir.Stmt]:
        use = by_loop[id(loop)]
        body = loop.body if loop.innermost else rewrite.outermost(loop.body, ir.Parallel, mark)
        return [
            replace(loop, body=body, axis=use.axis, trips=ir.Trips(), strided=chooser.strides(use, group))
        ]

    return replace(launch, body=rewrite.outermost(launch.body, ir.Parallel, mark), group=group)


@frozen
class _Use:
    loop: ir.Parallel
    axis: int
    trips: ir.Trips
    pinned: bool

    @property
    def constant(self) -> int | None:
        return self.trips.limit if self.trips.exact and isinstance(self.trips.ceiling, ir.Const) else None


def _uses(body: list[ir.Stmt]) -> list[_Use]:
    statements = walk.statements(body)
    copied = {stmt.var for stmt in statements if isinstance(stmt, ir.Declare) and stmt.var.axes}
    loops = [stmt for stmt in statements if isinstance(stmt, ir.Parallel)]
    nested = {id(stmt) for loop in loops if not loop.innermost for stmt in walk.statements(loop.body)}
    has_levels = any(id(loop) in nested for loop in loops)
    uses = []
    for loop in loops:
        used = (copied & effects.mentioned(loop.body)) - effects.declared(loop.body) if copied else set()
        is_lone = has_levels and loop.innermost and id(loop) not in nested and not used
        axis = WHOLE_GROUP if is_lone else axis_of(loop)
        uses.append(_Use(loop, axis, loop.trips, any(axis in var.axes for var in used)))
    return uses


class _Chooser:
    def __init__(self, uses: list[_Use], launch: ir.Launch, context: Context) -> None:
        self.uses, self.launch, self.context, self.machine = uses, launch, context, context.machine
        self.by_axis = [[use for use in uses if use.axis == axis] for axis in range(3)]
        self.limits = [_limit(on_axis) for on_axis in self.by_axis]
        self.stated = launch.max_inner_dims or context.instance.max_inner_dims
        self.bounds_each_axis = self.stated is not None and not any(self.by_axis[len(self.stated) :])
        self.is_fixed = self.machine.fixed_group or (self.machine.exact_bound and self.stated is not None)

    def choose(self) -> ir.Group:
        most = math.prod(self.stated) if self.stated else None
        if self.stated and self.bounds_each_axis:
            group = self._within_axis_bounds((*self.stated, 1, 1)[:3])
        else:
            group = self._within_product(most)
        for use in self.uses:
            if use.axis == WHOLE_GROUP:
                self._check([use], most)
        return replace(group, sized_by=self._cause(group))

    def strides(self, use: _Use, group: ir.Group) -> bool:
        extent = build.product(group.launched) if use.axis == WHOLE_GROUP else group.extents[use.axis]
        fits = (
            use.trips.limit is not None and isinstance(extent, ir.Const) and use.trips.limit <= extent.value
        )
        is_checked = self.bounds_each_axis and use.trips.exact and use.axis != WHOLE_GROUP
        return not (fits or use.pinned or is_checked)

    def _cause(self, group: ir.Group) -> ir.Cause:
        """The loop that asks for the most threads, unless a stated bound alone decides their number."""

        def threads(use: _Use) -> tuple[int, int]:
            extent, limit = group.extents[use.axis], use.trips.limit or group.capacity
            return int(extent.value) if isinstance(extent, ir.Const) else limit, limit

        longest = max((use for on_axis in self.by_axis for use in on_axis), key=threads, default=None)
        if longest is None or (self.stated and (self.is_fixed or longest.trips.limit is None)):
            bound = "@max_inner_dims" if self.launch.max_inner_dims else "the spec's max_inner_dims"
            return ir.Cause(self.launch.span, f"the group's size comes from {bound}; lower it")
        loop = longest.loop
        if self.stated is None and not isinstance(loop.count, ir.Const) and group.flat_size:
            return ir.Cause(loop.span, "this loop's range is not constant; bound it with @max_inner_dims")
        return ir.Cause(loop.span, "this is the group's longest @inner loop; shorten it, or use @tile")

    def _within_axis_bounds(self, bound: tuple[int, ...]) -> ir.Group:
        sizes = []
        for on_axis, limit, most in zip(self.by_axis, self.limits, bound, strict=True):
            for use in on_axis:
                self._check([use], most)
            sizes.append(most if limit is None or self.is_fixed else min(limit, most))
        return _fixed(sizes, bound)

    def _within_product(self, most: int | None) -> ir.Group:
        if most is not None:
            self._check([use for on_axis in self.by_axis for use in on_axis], most)
        known = [limit for limit in self.limits if limit is not None]
        if len(known) == 3 and math.prod(known) <= (most or MAX_THREADS):
            return self._sized(known, most, is_inferred=True)
        pinned = [[use for use in on_axis if use.pinned] for on_axis in self.by_axis]
        needed = [_limit(on_axis) for on_axis in pinned]
        least = [size for size in needed if size is not None]
        if len(least) == 3 and (self.machine.serial or math.prod(least) <= (most or MAX_THREADS)):
            sizes = _grow(least, self.limits, min(most or DEFAULT_THREADS, MAX_THREADS))
            return self._sized(sizes, most, is_inferred=len(known) == 3)
        return self._sized_at_run_time(pinned, most)

    def _sized(self, sizes: list[int], most: int | None, *, is_inferred: bool) -> ir.Group:
        if most is None:
            group = _fixed(sizes, None)
            return replace(group, bound=build.constants(group.launched)) if is_inferred else group
        group = _fixed(sizes, (most, 1, 1))
        return replace(group, flat_size=build.const(most)) if self.is_fixed else group

    def _sized_at_run_time(self, pinned: list[list[_Use]], most: int | None) -> ir.Group:
        capacity = most or MAX_THREADS
        uses = [use for on_axis in pinned for use in on_axis]
        self._check(uses, capacity, stated=most is not None)
        extents = []
        for name, on_axis in zip("xyz", pinned, strict=True):
            ceilings = [_ceiling(use) for use in on_axis]
            extent = build.cast(extreme("max", [*ceilings, build.ONE]), ir.I32)
            extents.append(self.context.bind(f"threads_{name}", extent, self.launch.span))
        size = build.const(capacity) if self.is_fixed else build.product(extents)
        return ir.Group(tuple(extents), capacity, None if most is None else (most, 1, 1), size)

    def _check(self, uses: list[_Use], most: int | None, *, stated: bool = True) -> None:
        """Makes sure that the product over the axes of the loops' longest ranges is within `most`."""
        if most is None or not uses:
            return
        what = f"@max_inner_dims allows {most}" if stated else f"exclusive variables allow {most}"
        constants: dict[int, int] = {}
        ceilings: dict[int, list[ir.Expr]] = {}
        for use in uses:
            axis = use.axis
            constants[axis] = max(constants.get(axis, 1), use.constant or 1)
            if (needed := math.prod(constants.values())) > most:
                hint = (
                    "raise the bound, or shorten the loop" if stated else "use @tile to make smaller groups"
                )
                raise SourceError(f"this needs {needed} @inner iterations, but {what}", use.loop.span, hint)
            if use.pinned or use.trips.exact:
                ceilings.setdefault(axis, []).append(_ceiling(use))
        floor = [build.ONE] if len(ceilings) > 1 else []
        total = build.product(extreme("max", on_axis + floor) for on_axis in ceilings.values())
        span = uses[0].loop.span
        fits = build.arithmetic("<=", total, most)
        if fits == build.FALSE:
            raise SourceError(f"this may need more @inner iterations than {what}", span)
        if len(uses) > 1 or uses[0].trips.limit is None or uses[0].trips.limit > most:
            self.context.require(fits, f"too many @inner iterations at {span.file}:{span.line}: {what}", span)


def _limit(uses: list[_Use]) -> int | None:
    limits = [use.trips.limit for use in uses if use.trips.limit is not None]
    return max([1, *limits]) if len(limits) == len(uses) else None


def _ceiling(use: _Use) -> ir.Expr:
    if use.trips.ceiling is None:
        message = "this loop needs a thread for each iteration, but its range is not known before the launch"
        hint = (
            "it uses @exclusive, or a value across a @barrier; loop to a constant and test the range inside"
        )
        raise SourceError(message, use.loop.span, hint)
    return use.trips.ceiling


def _fixed(sizes: list[int], bound: tuple[int, ...] | None) -> ir.Group:
    threads = math.prod(sizes)
    extents = tuple(map(build.const, sizes))
    if sizes[2] <= MAX_THREADS_Z:
        return ir.Group(extents, threads, bound)
    return ir.Group(extents, threads, bound and (math.prod(bound), 1, 1), build.const(threads))


def _grow(least: list[int], limits: list[int | None], budget: int) -> list[int]:
    """Doubles axes, up to their loops' ranges, for as long as the group stays within the budget."""
    sizes = list(least)

    def double(axis: int) -> bool:
        size = min(2 * sizes[axis], limits[axis] or budget)
        if size <= sizes[axis] or math.prod(sizes) // sizes[axis] * size > budget:
            return False
        sizes[axis] = size
        return True

    while sizes[0] < COALESCED_THREADS and double(0):
        pass
    while double(1) or double(2) or double(0):
        pass
    return sizes
