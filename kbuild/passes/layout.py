"""Chooses how many threads a group has on each axis, and checks the launch bound.

A loop that uses an exclusive is pinned: it needs a thread for each iteration. Any other may be strided.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from kbuild import ir
from kbuild.core.errors import SourceError
from kbuild.ir import build, effects, walk
from kbuild.ir.program import Machine
from kbuild.passes.axes import axis_of
from kbuild.passes.ranges import Range, Ranges, extreme
from kbuild.passes.scalars import HostScalars

MAX_THREADS = 1024
MAX_THREADS_Z = 64
# What every WebGPU device takes, and enough to fill a GPU.
DEFAULT_THREADS = 256
# Threads go to x first, until neighbours' accesses fill a memory transaction.
COALESCED_THREADS = 32
WHOLE_GROUP = 3
"""The axis of a lone @inner loop beside deeper nests, which is spread over all of the group's threads."""


@dataclass(frozen=True)
class Layout:
    extents: tuple[ir.Expr, ...]
    """The threads on each axis: constants, or values from the host."""
    capacity: int
    """A number that their product never exceeds."""
    bound: tuple[int, ...] | None
    flat_size: ir.Expr | None = None
    """Where the hardware's group is one row of threads that the kernel divides into axes, its length."""
    longest: ir.Parallel | None = None
    """The loop that asks for the most threads, unless a stated bound alone decides their number."""

    @property
    def group(self) -> tuple[ir.Expr, ...]:
        return self.extents if self.flat_size is None else (self.flat_size, build.ONE, build.ONE)

    @property
    def has_spare_threads(self) -> bool:
        return isinstance(self.flat_size, ir.Const) and self.flat_size != build.product(self.extents)


@dataclass(frozen=True)
class _Use:
    loop: ir.Parallel
    range: Range
    copy_axes: frozenset[int]
    """The axes of the variables with copies that it uses."""

    @property
    def pinned(self) -> bool:
        return self.loop.axis in self.copy_axes

    @property
    def constant(self) -> int | None:
        return self.range.limit if isinstance(self.range.exact, ir.Const) else None


def choose_layout(
    body: list[ir.Stmt], stated: tuple[int, ...] | None, ranges: Ranges, machine: Machine
) -> Layout:
    """Also sets `strided` on each loop, and `axis` on those that are spread over the whole group."""
    uses = list(_uses(body, ranges))
    _spread_lone_loops(uses)
    return _Chooser(uses, stated, ranges.host, machine).choose()


def _uses(body: list[ir.Stmt], ranges: Ranges) -> Iterator[_Use]:
    statements = list(walk.statements(body))
    variables = (stmt.var for stmt in statements if isinstance(stmt, ir.Declare))
    copied = {var for var in variables if var.space != "private" and var.axes}
    for loop in statements:
        if isinstance(loop, ir.Parallel):
            used = (copied & effects.mentioned(loop.body)) - effects.declared(loop.body) if copied else set()
            yield _Use(loop, ranges.of(loop.count), frozenset(axis for var in used for axis in var.axes))


def _spread_lone_loops(uses: list[_Use]) -> None:
    nested = {id(stmt) for use in uses if not use.loop.innermost for stmt in walk.statements(use.loop.body)}
    if any(id(use.loop) in nested for use in uses):
        for use in uses:
            if use.loop.innermost and id(use.loop) not in nested and not use.copy_axes:
                use.loop.axis = WHOLE_GROUP


class _Chooser:
    def __init__(
        self, uses: list[_Use], stated: tuple[int, ...] | None, host: HostScalars, machine: Machine
    ) -> None:
        self.uses = uses
        self.by_axis = [[use for use in uses if use.loop.axis == axis] for axis in range(3)]
        self.stated = stated
        self.host = host
        self.machine = machine
        self.is_fixed = machine.fixed_group or (machine.exact_bound and stated is not None)
        self.limits = [_limit(on_axis) for on_axis in self.by_axis]

    def choose(self) -> Layout:
        levels = max((axis + 1 for axis in range(3) if self.by_axis[axis]), default=0)
        if self.stated is not None and len(self.stated) >= levels:
            layout = self._within_axis_bounds((*self.stated, 1, 1)[:3])
        else:
            layout = self._within_product(math.prod(self.stated) if self.stated else None)
        for use in self.uses:
            if use.loop.axis == WHOLE_GROUP:
                self._check([use], math.prod(self.stated) if self.stated else None)
                extent = layout.flat_size or build.product(layout.extents)
            else:
                extent = layout.extents[axis_of(use.loop)]
            limit = use.range.limit
            fits = limit is not None and isinstance(extent, ir.Const) and limit <= extent.value
            is_required = (
                self.stated is not None and len(self.stated) >= levels and use.range.exact is not None
            )
            use.loop.strided = not (fits or use.pinned or (is_required and use.loop.axis != WHOLE_GROUP))
        if self.stated is not None and self.is_fixed:
            return layout
        return replace(layout, longest=self._longest(layout))

    def _longest(self, layout: Layout) -> ir.Parallel | None:
        def threads(use: _Use) -> tuple[int, int]:
            extent = layout.extents[axis_of(use.loop)]
            limit = use.range.limit or layout.capacity
            return int(extent.value) if isinstance(extent, ir.Const) else limit, limit

        uses = [use for on_axis in self.by_axis for use in on_axis]
        if not uses or (self.stated is not None and max(uses, key=threads).range.limit is None):
            return None
        return max(uses, key=threads).loop

    def _within_axis_bounds(self, bound: tuple[int, ...]) -> Layout:
        sizes = []
        for on_axis, limit, most in zip(self.by_axis, self.limits, bound, strict=True):
            for use in on_axis:
                self._check([use], most)
            sizes.append(most if limit is None or self.is_fixed else min(limit, most))
        return _fixed(sizes, bound)

    def _within_product(self, most: int | None) -> Layout:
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

    def _sized(self, sizes: list[int], most: int | None, *, is_inferred: bool) -> Layout:
        if most is None:
            layout = _fixed(sizes, None)
            return replace(layout, bound=build.constants(layout.group)) if is_inferred else layout
        layout = _fixed(sizes, (most, 1, 1))
        return replace(layout, flat_size=build.const(most)) if self.is_fixed else layout

    def _sized_at_run_time(self, pinned: list[list[_Use]], most: int | None) -> Layout:
        capacity = most or MAX_THREADS
        uses = [use for on_axis in pinned for use in on_axis]
        self._check(uses, capacity, stated=most is not None)
        extents = []
        for name, on_axis in zip("xyz", pinned, strict=True):
            ceilings = [_ceiling(use) for use in on_axis]
            extent = build.cast(extreme("max", [*ceilings, build.ONE]), ir.I32)
            extents.append(self.host.bind(f"threads_{name}", extent))
        size = build.const(capacity) if self.is_fixed else build.product(extents)
        return Layout(tuple(extents), capacity, None if most is None else (most, 1, 1), size)

    def _check(self, uses: list[_Use], most: int | None, *, stated: bool = True) -> None:
        """Makes sure that the product over the axes of the loops' longest ranges is within `most`."""
        if most is None or not uses:
            return
        what = f"@max_inner_dims allows {most}" if stated else f"exclusive variables allow {most}"
        constants: dict[int, int] = {}
        ceilings: dict[int, list[ir.Expr]] = {}
        for use in uses:
            axis = axis_of(use.loop)
            constants[axis] = max(constants.get(axis, 1), use.constant or 1)
            if (needed := math.prod(constants.values())) > most:
                hint = (
                    "raise the bound, or shorten the loop" if stated else "use @tile to make smaller groups"
                )
                raise SourceError(f"this needs {needed} @inner iterations, but {what}", use.loop.span, hint)
            if use.pinned or use.range.exact is not None:
                ceilings.setdefault(axis, []).append(_ceiling(use))
        floor = [build.ONE] if len(ceilings) > 1 else []
        total = build.product(extreme("max", on_axis + floor) for on_axis in ceilings.values())
        span = uses[0].loop.span
        fits = build.arithmetic("<=", total, most)
        if fits == build.FALSE:
            raise SourceError(f"this may need more @inner iterations than {what}", span)
        if len(uses) > 1 or uses[0].range.limit is None or uses[0].range.limit > most:
            self.host.require(fits, f"too many @inner iterations at {span.file}:{span.line}: {what}")


def _limit(uses: list[_Use]) -> int | None:
    limits = [use.range.limit for use in uses if use.range.limit is not None]
    return max([1, *limits]) if len(limits) == len(uses) else None


def _ceiling(use: _Use) -> ir.Expr:
    if use.range.ceiling is None:
        message = "this loop needs a thread for each iteration, but its range is not known before the launch"
        hint = (
            "it uses @exclusive, or a value across a @barrier; loop to a constant and test the range inside"
        )
        raise SourceError(message, use.loop.span, hint)
    return use.range.ceiling


def _fixed(sizes: list[int], bound: tuple[int, ...] | None) -> Layout:
    threads = math.prod(sizes)
    extents = tuple(map(build.const, sizes))
    if sizes[2] <= MAX_THREADS_Z:
        return Layout(extents, threads, bound)
    return Layout(extents, threads, bound and (math.prod(bound), 1, 1), build.const(threads))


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
