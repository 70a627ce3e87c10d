"""Lowers a group for a machine where one thread runs all of it."""

from collections.abc import Callable
from dataclasses import replace

from kbuild import ir
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.analyses import reductions
from kbuild.passes.analyses.dependence import invariant_stores
from kbuild.passes.axes import axis_of
from kbuild.passes.context import Context

Coordinates = dict[int, ir.Expr]


def mark_simd_loops(launch: ir.Launch, context: Context) -> ir.Launch:
    """Each innermost @inner loop whose iterations may run in the lanes of a vector has `simd`."""
    body = rewrite.innermost_loops(launch.body, lambda loop: [replace(loop, simd=_lane_reductions(loop))])
    return replace(launch, body=body)


def serialise(launch: ir.Launch, context: Context) -> ir.Launch:
    """One thread runs the group: variables with copies are arrays, and there are no barriers."""
    return serialised(launch, keeps_sharing=False)


def serialised(launch: ir.Launch, *, keeps_sharing: bool) -> ir.Launch:
    """With `keeps_sharing`, shared variables are declared where they were, and keep their atomics."""
    lowering = _Serial(launch.group, keeps_sharing)
    body = rewrite.rename(lowering.block(launch.body, {}, False), lowering.single)
    return replace(launch, body=body, group=ir.Group(), per_thread=True, shared=tuple(lowering.shared))


class _Serial:
    def __init__(self, group: ir.Group, keeps_sharing: bool) -> None:
        self.group, self.keeps_sharing = group, keeps_sharing
        self.atomic_spaces = ir.MEMORY if keeps_sharing else ("global",)
        self.shared: list[ir.Var] = []
        self.arrays: dict[ir.Var, ir.Var] = {}
        """For each variable with copies, the array that holds them all."""
        self.single: dict[ir.Var, ir.Var] = {}
        """For each exclusive that needs no more than one, a private variable."""

    def block(self, body: list[ir.Stmt], at: Coordinates, innermost: bool) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for stmt in body:
            if isinstance(stmt, ir.Loop):
                stmt = rewrite.with_private_step(stmt)
            elif isinstance(stmt, ir.Atomic) and stmt.var.space not in self.atomic_spaces:
                result += self.block(build.as_stores(stmt), at, innermost)
                continue
            if isinstance(stmt, ir.Declare) and stmt.var.space in ("exclusive", "shared"):
                result += self._declare(stmt, at)
            elif isinstance(stmt, ir.Parallel):
                inside = self.block(stmt.body, {**at, axis_of(stmt): build.load(stmt.index)}, stmt.innermost)
                result.append(self._own(replace(stmt, body=inside), at))
            elif walk.blocks(stmt):
                result.append(rewrite.map_blocks(self._own(stmt, at), lambda b: self.block(b, at, innermost)))
            elif not isinstance(stmt, ir.Barrier):
                result += self._placed([stmt], at) if innermost else self._for_each_copy(stmt, at)
        return result

    def _declare(self, declaration: ir.Declare, at: Coordinates) -> list[ir.Stmt]:
        var, axes = declaration.var, declaration.var.axes.difference(at)
        stored = var if var.space == "shared" else replace(var, space="private")
        if axes:
            stored = self.arrays[var] = replace(stored, shape=(*var.shape, self._copies(axes)), axes=axes)
        elif stored is not var:
            self.single[var] = stored
        stores = [
            each for store in build.initial_store(declaration) for each in self._for_each_copy(store, at)
        ]
        if var.space == "shared" and not self.keeps_sharing:
            self.shared.append(stored)
            return stores
        return [ir.Declare(stored, None, declaration.span), *stores]

    def _copies(self, axes: frozenset[int]) -> int:
        copies = build.product(self.group.extents[axis] for axis in sorted(axes))
        return int(copies.value) if isinstance(copies, ir.Const) else self.group.capacity

    def _for_each_copy(self, stmt: ir.Stmt, at: Coordinates) -> list[ir.Stmt]:
        """Outside the innermost loops, a store to an exclusive sets each of the copies."""
        copied = [self.arrays[var] for var in effects.targets(stmt) if var in self.arrays]
        free = sorted(axis for axis in copied[0].axes - at.keys()) if copied else []
        indices = {axis: ir.Var("copy", ir.I32) for axis in free if self.group.extents[axis] != build.ONE}
        body = self._placed([stmt], {**at, **{axis: build.load(var) for axis, var in indices.items()}})
        for axis, index in indices.items():
            body = [ir.Parallel("inner", index, self.group.extents[axis], body, stmt.span, axis)]
        return body

    def _own(self, stmt: ir.Stmt, at: Coordinates) -> ir.Stmt:
        """Places the accesses in a condition or a count."""
        if not self.arrays:
            return stmt
        (holder,) = self._placed([ir.Return(walk.own_expressions(stmt)[0], stmt.span)], at)
        return rewrite.map_own(stmt, lambda _: walk.own_expressions(holder)[0])

    def _placed(self, body: list[ir.Stmt], at: Coordinates) -> list[ir.Stmt]:
        used = self.arrays.keys() & effects.mentioned(body) if self.arrays else ()
        return rewrite.relocate(body, {var: self._mover(var, at) for var in used}) if used else body

    def _mover(self, var: ir.Var, at: Coordinates) -> Callable[[ir.Expr | None], rewrite.Place]:
        """The copies of one element are neighbours, so that a vector of iterations loads them at once."""
        array = self.arrays[var]
        axes, copies = sorted(array.axes), self._copies(array.axes)
        copy = build.flat_index(
            [at.get(axis, build.ZERO) for axis in axes], [self.group.extents[a] for a in axes]
        )
        return lambda index: (array, build.arithmetic("+", build.arithmetic("*", index or 0, copies), copy))


def _lane_reductions(loop: ir.Parallel) -> tuple[tuple[str, ir.Var], ...] | None:
    """The loop's reductions, if nothing else passes from one iteration to the next."""
    if walk.contains(loop.body, (ir.Atomic, ir.Print)):
        return None
    reduced: list[tuple[str, ir.Var]] = []
    memory = set()
    for var in effects.escaping(loop.body):
        if var.volatile:
            return None
        if var.space in ir.MEMORY:
            memory.add(var)
        elif loop.axis not in var.axes:
            is_plain = var.space == "private" and var.count is None and var.type == var.type.promoted
            op = reductions.reduction_operation(loop.body, var) if is_plain else None
            if op is None:
                return None
            reduced.append((op, var))
    return None if invariant_stores(loop, memory) else tuple(reduced)
