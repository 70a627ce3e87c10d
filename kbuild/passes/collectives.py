"""Combines a value across threads: by shuffles where the machine has them, else through shared memory."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from kbuild import ir
from kbuild.core.records import frozen
from kbuild.ir import build
from kbuild.passes.analyses import reductions

# Up to this many values, each thread reading them all is cheaper than another barrier or round of shuffles.
MAX_DIRECT_READS = 8
# The most scratch cells of one type. A browser offers 16 KiB of shared memory, and most is the kernel's.
MAX_CELLS = 1024


@frozen
class Threads:
    """Where the running thread is in its group."""

    group: ir.Group
    coordinates: tuple[ir.Expr, ...]
    number: ir.Expr
    subgroup_size: int | None

    def rank(self, axes: Iterable[int]) -> ir.Expr:
        """Its place among the threads that differ from it only along the axes."""
        order = sorted(axes)
        return build.flat_index([self.coordinates[a] for a in order], [self.group.extents[a] for a in order])

    def size(self, axes: Iterable[int]) -> ir.Expr:
        return build.product(self.group.extents[axis] for axis in sorted(axes))

    def most(self, axes: Iterable[int]) -> int:
        size = self.size(axes)
        return int(size.value) if isinstance(size, ir.Const) else self.group.capacity

    def is_first(self, axes: Iterable[int]) -> ir.Expr:
        return build.all_of(build.binary("==", self.coordinates[axis], build.ZERO) for axis in sorted(axes))

    def is_real(self) -> ir.Expr:
        """Whether it is not one of the spare threads that fill a group of fixed size."""
        size, launched = self.size(ir.AXES), self.group.flat_size
        has_spares = isinstance(launched, ir.Const) and launched != size
        return build.binary("<", self.number, size) if has_spares else build.TRUE


@dataclass
class SharedMemory:
    variables: list[ir.Var] = field(default_factory=list)
    cells: dict[tuple[ir.Type, int], ir.Var] = field(default_factory=dict)
    """The arrays with a cell for each thread, by type and number. Being large, they are reused."""

    def add(self, name: str, type: ir.Type, count: int) -> ir.Var:
        self.variables.append(ir.Var(name, type, "shared", (count,)))
        return self.variables[-1]


def expand_reduce(reduce: ir.Reduce, threads: Threads, shared: SharedMemory, repeats: bool) -> list[ir.Stmt]:
    """`repeats` says that it is in a loop, so its scratch memory is written again."""
    size, lanes = threads.size(reduce.axes), threads.subgroup_size
    if size == build.ONE:
        return []
    last: list[ir.Stmt] = [ir.Barrier(reduce.span)] if repeats else []
    if lanes and isinstance(size, ir.Const) and _is_contiguous(reduce.axes, threads, lanes):
        members = int(size.value)
        if lanes % members == 0:
            return _Exchange(reduce, threads, shared).shuffles(members)
        if members % lanes == 0:
            return _Exchange(reduce, threads, shared).by_subgroups(lanes, members // lanes) + last
    steps: list[ir.Stmt] = []
    at_once = max(1, MAX_CELLS // threads.group.capacity)
    for start in range(0, len(reduce.items), at_once):
        some = replace(reduce, items=reduce.items[start : start + at_once])
        steps += _Exchange(some, threads, shared).through_memory()
    return steps + last


def _is_contiguous(axes: frozenset[int], threads: Threads, lanes: int) -> bool:
    """Whether the threads that combine are neighbours, and every subgroup is whole."""
    group, total = threads.group, threads.size(ir.AXES)
    if not isinstance(total, ir.Const) or total.value % lanes or threads.is_real() != build.TRUE:
        return False
    inside = [axis in axes for axis in range(3) if group.extents[axis] != build.ONE]
    return inside == sorted(inside, reverse=True)


class _Exchange:
    def __init__(self, reduce: ir.Reduce, threads: Threads, shared: SharedMemory) -> None:
        self.items = reduce.items
        self.span = reduce.span
        self.threads = threads
        self.shared = shared
        self.axes = reduce.axes
        self.rank = threads.rank(reduce.axes)
        self.row = threads.rank(ir.AXES - reduce.axes)
        self.rows = threads.most(ir.AXES - reduce.axes)

    def shuffles(self, members: int) -> list[ir.Stmt]:
        """A butterfly, after which every lane has the very same bits."""
        steps: list[ir.Stmt] = []
        for bit in reversed(range(members.bit_length() - 1)):
            for op, var in self.items:
                other = ir.Builtin("shuffle_xor", (build.load(var), build.const(1 << bit)), var.type)
                steps.append(ir.Store(var, None, build.combine(op, build.load(var), other), self.span))
        return steps

    def by_subgroups(self, lanes: int, subgroups: int) -> list[ir.Stmt]:
        lane = build.arithmetic("&", self.threads.number, lanes - 1)
        subgroup = build.arithmetic(">>", self.threads.number, lanes.bit_length() - 1)
        scratch = [self.shared.add(f"{var.name}s", var.type, self.rows * subgroups) for _, var in self.items]
        is_first = build.binary("==", lane, build.ZERO)
        steps = [*self.shuffles(lanes), *self._publish(scratch, subgroup, is_first)]
        start = build.arithmetic("*", self.row, subgroups)
        if subgroups <= MAX_DIRECT_READS or lanes % subgroups:
            return steps + self._gather(scratch, start, build.ZERO, build.const(subgroups), 1)
        mine = build.arithmetic("+", start, build.arithmetic("&", lane, subgroups - 1))
        return (
            steps
            + self._each(scratch, lambda op, var, array: build.load(array, mine))
            + self.shuffles(subgroups)
        )

    def through_memory(self) -> list[ir.Stmt]:
        threads, is_real = self.threads, self.threads.is_real()
        size, most = threads.size(self.axes), threads.most(self.axes)
        scratch, is_reused = self._cells()
        start = build.arithmetic("*", self.row, size)
        steps: list[ir.Stmt] = [ir.Barrier(self.span)] if is_reused else []
        steps += self._publish(scratch, build.arithmetic("+", start, self.rank), is_real)
        if most > 2 * MAX_DIRECT_READS:
            # A few threads each fold a column into its first cell, which no other column touches.
            columns = 1 << (math.isqrt(most).bit_length() - 1)
            heads_column = build.binary("&&", is_real, build.arithmetic("<", self.rank, columns))
            if isinstance(size, ir.Const) and size.value % columns == 0:
                # Every column is as long, so the loop is unrolled and its reads overlap.
                top = build.arithmetic("+", start, self.rank)
                fold = self._gather(scratch, top, build.ZERO, size, columns)
            else:
                fold = self._gather(scratch, start, self.rank, size, columns)
            steps += build.guarded(heads_column, fold, self.span)
            steps += self._publish(scratch, build.arithmetic("+", start, self.rank), heads_column)
            size = build.builtin("min", (size, build.const(columns)), ir.I32)
        # Spare threads need the result too, since it may decide whether they reach a barrier.
        if start != build.ZERO:
            start = build.select(is_real, start, build.ZERO)
        return steps + self._gather(scratch, start, build.ZERO, size, 1)

    def _cells(self) -> tuple[list[ir.Var], bool]:
        """An array for each variable, and whether an earlier reduction may still be reading one."""
        cells, keys = self.shared.cells, [(var.type, number) for number, (_, var) in enumerate(self.items)]
        is_reused = any(key in cells for key in keys)
        for type, number in keys:
            if (type, number) not in cells:
                cells[type, number] = self.shared.add(f"reduction_{type}", type, self.threads.group.capacity)
        return [cells[key] for key in keys], is_reused

    def _each(self, scratch: list[ir.Var], value: Callable[[str, ir.Var, ir.Var], ir.Expr]) -> list[ir.Stmt]:
        return [
            ir.Store(var, None, value(op, var, array), self.span)
            for (op, var), array in zip(self.items, scratch, strict=True)
        ]

    def _publish(self, scratch: list[ir.Var], cell: ir.Expr, condition: ir.Expr) -> list[ir.Stmt]:
        stores: list[ir.Stmt] = [
            ir.Store(array, cell, build.load(var), self.span)
            for (_, var), array in zip(self.items, scratch, strict=True)
        ]
        return [*build.guarded(condition, stores, self.span), ir.Barrier(self.span)]

    def _gather(
        self, scratch: list[ir.Var], start: ir.Expr, first: ir.Expr, end: ir.Expr, step: int
    ) -> list[ir.Stmt]:
        """Sets each variable to the combination of some cells of its row."""
        member = ir.Var("member", ir.I32)
        cell = build.arithmetic("+", start, build.load(member))
        fold = self._each(
            scratch, lambda op, var, array: build.combine(op, build.load(var), build.load(array, cell))
        )
        declaration, loop = build.stepping(member, first, end, build.const(step), fold, self.span)
        is_fixed = isinstance(first, ir.Const) and isinstance(end, ir.Const)
        reset = self._each(scratch, lambda op, var, array: reductions.identity(op, var.type))
        return [*reset, declaration, replace(loop, unroll=0 if is_fixed else None)]
