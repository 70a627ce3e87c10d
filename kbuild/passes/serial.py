"""Lowers a group for a machine where one thread runs all of it: exclusives become arrays, barriers vanish."""

from collections.abc import Callable
from dataclasses import replace

from kbuild import ir
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes import updates
from kbuild.passes.analyses.dependence import dependents
from kbuild.passes.axes import axis_of
from kbuild.passes.interchange import swap_strided_loops
from kbuild.passes.layout import Layout

Coordinates = dict[int, ir.Expr]


def run_in_order(body: list[ir.Stmt], layout: Layout, vectorise: bool) -> tuple[list[ir.Stmt], list[ir.Var]]:
    """The group's code, and its shared variables."""
    lowering = _Serial(layout, vectorise)
    if vectorise:
        body = lowering.swapped(body)
    return lowering.block(body, {}, False), lowering.shared


class _Serial:
    def __init__(self, layout: Layout, vectorise: bool) -> None:
        self.layout = layout
        self.vectorise = vectorise
        self.shared: list[ir.Var] = []
        self.arrays: dict[ir.Var, ir.Var] = {}
        """For each variable with copies, the array that holds them all."""
        self.carried: set[ir.Var] = set()

    def swapped(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for stmt in body:
            if isinstance(stmt, ir.Parallel) and stmt.innermost:
                result += swap_strided_loops(stmt, self.carried)
            else:
                result.append(rewrite.map_blocks(stmt, self.swapped))
        return result

    def block(self, body: list[ir.Stmt], at: Coordinates, innermost: bool) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for stmt in body:
            if isinstance(stmt, ir.Loop):
                stmt = rewrite.with_private_step(stmt)
            elif isinstance(stmt, ir.Atomic) and stmt.var.space != "global":
                stmt = build.as_store(stmt)
            if isinstance(stmt, ir.Declare) and stmt.var.space in ("exclusive", "shared"):
                result += self._declare(stmt, at)
            elif isinstance(stmt, ir.Parallel):
                result.append(self._loop(stmt, at))
            elif walk.blocks(stmt):
                result.append(rewrite.map_blocks(self._own(stmt, at), lambda b: self.block(b, at, innermost)))
            elif not isinstance(stmt, ir.Barrier):
                result += self._placed([stmt], at) if innermost else self._for_each_copy(stmt, at)
        return result

    def _declare(self, declaration: ir.Declare, at: Coordinates) -> list[ir.Stmt]:
        var = stored = declaration.var
        if var.axes - at.keys():
            var.axes -= at.keys()
            stored = self.arrays[var] = replace(var, shape=(*var.shape, self._copies(var)))
        result: list[ir.Stmt] = []
        if var.space == "shared":
            self.shared.append(stored)
        else:
            stored.space = "private"
            result.append(ir.Declare(stored, None, declaration.span))
        if declaration.value is not None:
            result += self._for_each_copy(ir.Store(var, None, declaration.value, declaration.span), at)
        return result

    def _copies(self, var: ir.Var) -> int:
        copies = build.product(self.layout.extents[axis] for axis in sorted(var.axes))
        return int(copies.value) if isinstance(copies, ir.Const) else self.layout.capacity

    def _loop(self, loop: ir.Parallel, at: Coordinates) -> ir.Stmt:
        simd = _lane_reductions(loop, self.carried) if self.vectorise and loop.innermost else None
        body = self.block(loop.body, {**at, axis_of(loop): build.load(loop.index)}, loop.innermost)
        placed = self._own(loop, at)
        assert isinstance(placed, ir.Parallel)
        return replace(placed, body=body, simd=simd)

    def _for_each_copy(self, stmt: ir.Stmt, at: Coordinates) -> list[ir.Stmt]:
        """Outside the innermost loops, a store to an exclusive sets each of the copies."""
        copied = [var for var in effects.targets(stmt) if var in self.arrays]
        free = sorted(axis for axis in copied[0].axes - at.keys()) if copied else []
        indices = {axis: ir.Var("copy", ir.I32) for axis in free if self.layout.extents[axis] != build.ONE}
        body = self._placed([stmt], {**at, **{axis: build.load(var) for axis, var in indices.items()}})
        for axis, index in indices.items():
            body = [ir.Parallel("inner", index, self.layout.extents[axis], body, stmt.span, axis)]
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
        axes = sorted(var.axes)
        copy = build.flat_index(
            [at.get(axis, build.ZERO) for axis in axes], [self.layout.extents[a] for a in axes]
        )
        array, copies = self.arrays[var], self._copies(var)
        return lambda index: (array, build.arithmetic("+", build.arithmetic("*", index or 0, copies), copy))


def _lane_reductions(loop: ir.Parallel, carried: set[ir.Var]) -> tuple[tuple[str, ir.Var], ...] | None:
    """The loop's reductions, if nothing else passes from one iteration to the next."""
    if walk.contains(loop.body, ir.Atomic):
        return None
    reductions: list[tuple[str, ir.Var]] = []
    memory = set()
    for var in effects.escaping(loop.body):
        if var.volatile:
            return None
        if var.space in ir.MEMORY:
            memory.add(var)
        elif loop.axis not in var.axes and var not in carried:
            is_plain = var.space == "private" and var.count is None and var.type == var.type.promoted
            op = updates.reduction_operation(loop.body, var) if is_plain else None
            if op is None:
                return None
            reductions.append((op, var))
    return None if _updates_one_element(loop, memory) else tuple(reductions)


def _updates_one_element(loop: ir.Parallel, memory: set[ir.Var]) -> bool:
    """Whether some store to memory has the same index in every iteration."""
    if not memory:
        return False
    stores = [s for s in walk.statements(loop.body) if isinstance(s, ir.Store) and s.var in memory]
    if all(effects.reads(store.index, {loop.index}) for store in stores):
        return False
    varying = dependents(loop.body, [loop.index])
    return not all(effects.reads(store.index, varying) for store in stores)
