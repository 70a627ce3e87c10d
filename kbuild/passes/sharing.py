"""Decides what becomes of a variable that an @inner loop writes and that outlives an iteration.

Every thread has its own copy of such a variable. So it is either a reduction, whose parts are combined after
the loop, or it moves to shared memory, or the kernel is refused.
"""

from dataclasses import replace

from kbuild import ir
from kbuild.core.errors import SourceError
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.analyses import reductions
from kbuild.passes.analyses.dependence import dependents
from kbuild.passes.analyses.guards import Guard, Path, path_into
from kbuild.passes.analyses.reachability import Reachability
from kbuild.passes.axes import axis_of
from kbuild.passes.context import Context
from kbuild.passes.races import Settled, resolve_races

LEADER = ir.Builtin("leader", (), ir.BOOL)
# Each element of a reduced array takes a register in every thread, and an exchange of its own.
MAX_REDUCED_ELEMENTS = 64


def resolve_sharing(launch: ir.Launch, context: Context) -> ir.Launch:
    """What an @inner loop writes for later code is reduced, shared or atomic, so threads do not race."""
    sharing = _Sharing(Reachability(context.procedure, launch))
    body = sharing.block(launch.body, frozenset(), ())
    body = rewrite.rename(body, sharing.moved)
    if sharing.fetches:
        body = _broadcast_old_values(body, frozenset())
    return replace(launch, body=body, settled=launch.settled | sharing.settled)


def _broadcast_old_values(body: list[ir.Stmt], axes: frozenset[int]) -> list[ir.Stmt]:
    """Outside the innermost loops one leader makes an atomic, and all the threads go on with its result."""

    def change(stmt: ir.Stmt) -> list[ir.Stmt]:
        if isinstance(stmt, ir.Parallel):
            inside = stmt.body if stmt.innermost else _broadcast_old_values(stmt.body, axes | {axis_of(stmt)})
            return [replace(stmt, body=inside)]
        if not isinstance(stmt, ir.Atomic) or not (old := stmt.old) or stmt.var.space not in ir.MEMORY:
            return [stmt]
        passed, span = ir.Var(f"{stmt.var.name}_fetched", old.type, "shared", axes=axes), stmt.span
        handing = ir.Store(passed, None, build.load(old), span), ir.Store(old, None, build.load(passed), span)
        return [ir.Declare(passed, None, span), stmt, *handing]

    return rewrite.outermost(body, (ir.Atomic, ir.Parallel), change)


class _Sharing:
    def __init__(self, reach: Reachability) -> None:
        self.reach = reach
        self.settled: Settled = set()
        self.fetches = False
        """Whether an atomic outside the innermost loops gives its old value."""
        self.partials: set[ir.Var] = set()
        self.axes_around: dict[ir.Var, frozenset[int]] = {}
        """Those of the loops around each variable's declaration."""
        self.moved: dict[ir.Var, ir.Var] = {}
        """What an earlier loop sent to shared memory. A later one may still reduce the scalars."""

    def block(self, body: list[ir.Stmt], axes: frozenset[int], path: Path) -> list[ir.Stmt]:
        def inside(stmt: ir.Stmt) -> ir.Stmt:
            return rewrite.map_blocks(
                stmt, lambda block: self.block(block, axes, path + path_into(stmt, block))
            )

        result: list[ir.Stmt] = []
        for stmt in body:
            if isinstance(stmt, ir.Declare):
                self.axes_around[stmt.var] = axes
            elif isinstance(stmt, ir.Atomic) and stmt.old:
                self.fetches = True
            result += self._loop(stmt, axes, path) if isinstance(stmt, ir.Parallel) else [inside(stmt)]
        return result

    def _share(self, var: ir.Var, body: list[ir.Stmt]) -> list[ir.Stmt]:
        shared = self.moved[var] = replace(var, space="shared", axes=var.axes | self.axes_around[var])
        self.reach.stores[shared] = self.reach.stores[var]
        return rewrite.rename(body, {var: shared})

    def _loop(self, loop: ir.Parallel, axes: frozenset[int], path: Path) -> list[ir.Stmt]:
        axis, span = axis_of(loop), loop.span
        before: list[ir.Stmt] = []
        after: list[ir.Stmt] = []
        items: list[tuple[str, ir.Var]] = []
        body = rewrite.rename(loop.body, self.moved)
        if any(map(_changes_nothing, walk.statements(body))):
            body = rewrite.outermost(body, ir.Store, lambda store: [] if _changes_nothing(store) else [store])
        for var, store in effects.escaping(body).items():
            is_moved = var in self.moved.values() and not var.shape and var.axes == axes
            if (var.space in ir.MEMORY and not is_moved) or axis in var.axes or var in self.partials:
                continue
            op = (
                reductions.reduction_operation(body, var)
                if (var.count or 1) <= MAX_REDUCED_ELEMENTS
                else None
            )
            if op is None:
                if not is_moved:
                    _check_shareable(var, store, replace(loop, body=body))
                    body = self._share(var, body)
                continue
            partial = ir.Var(f"{var.name}_part", var.type, shape=var.shape, span=var.span)
            self.partials.add(partial)
            body = rewrite.rename(body if loop.innermost else _once_a_row(body, var), {var: partial})
            before += _start(partial, reductions.identity(op, var.type), loop)
            for index in _elements(var):
                total = ir.Var(f"{var.name}_total", var.type.promoted)
                items.append((op, total))
                part = build.cast(ir.Load(partial, index, var.type), total.type)
                folded = build.combine(op, ir.Load(var, index, var.type), build.load(total))
                after.insert(len(items) - 1, ir.Declare(total, part, span))
                after.append(ir.Store(var, index, folded, span))
        if items:
            after.insert(len(items), ir.Reduce(span, items=tuple(items), axes=ir.AXES - axes))
        path = (*path, Guard(loop))
        body = resolve_races(body, path, self.reach, self.settled)
        if not loop.innermost:
            body = self.block(body, axes | {axis}, path)
        return [*before, replace(loop, body=body), *after]


def _changes_nothing(stmt: ir.Stmt) -> bool:
    """`s = s`, which is what `s += 0` folds to."""
    if not isinstance(stmt, ir.Store) or stmt.var.volatile:
        return False
    return isinstance(stmt.value, ir.Load) and (stmt.value.var, stmt.value.index) == (stmt.var, stmt.index)


def _elements(var: ir.Var) -> list[ir.Expr | None]:
    return [None] if var.count is None else [build.const(element) for element in range(var.count)]


def _start(partial: ir.Var, value: ir.Expr, loop: ir.Parallel) -> list[ir.Stmt]:
    if partial.count is None:
        return [ir.Declare(partial, value, loop.span)]
    stores = [ir.Store(partial, index, value, loop.span) for index in _elements(partial)]
    return [ir.Declare(partial, None, loop.span), *stores]


def _once_a_row(body: list[ir.Stmt], var: ir.Var) -> list[ir.Stmt]:
    """All the threads of a row run the code between two @inner levels, but only one may count."""
    result: list[ir.Stmt] = []
    for stmt in body:
        if isinstance(stmt, ir.Loop) and var in effects.written(stmt.step):
            stmt = rewrite.with_step_in_body(stmt)
        if reductions.update_operation(stmt, var):
            stmt = ir.If(LEADER, [stmt], [], stmt.span)
        elif not (isinstance(stmt, ir.Parallel) and stmt.innermost):
            stmt = rewrite.map_blocks(stmt, lambda block: _once_a_row(block, var))
        result.append(stmt)
    return result


def _check_shareable(var: ir.Var, first_store: ir.Stmt, loop: ir.Parallel) -> None:
    """Refuses a variable whose value, were it shared, would depend on the order of the iterations."""
    inputs = effects.read(loop.body)
    varying = dependents(loop.body, [loop.index, *(each for each in inputs if each.space == "exclusive")])
    stores = [stmt for stmt in walk.statements(loop.body) if var in effects.targets(stmt)]
    # Iterations do not collide on elements of their own, by atomics, or where they all store one constant.
    contended = [
        stmt for stmt in stores if isinstance(stmt, ir.Store) and not effects.reads(stmt.index, varying)
    ]
    if not contended:
        return
    values = {stmt.value if isinstance(stmt, ir.Store) else None for stmt in stores}
    is_flag = len(values) == 1 and None not in values and not effects.reads(values.pop(), varying | {var})
    if var in inputs and not _has_one_user(var, loop.body, loop):
        message = f"'{var.name}' carries a value from one iteration of an @inner loop to the next"
        hint = "a reduction may only update its variable, by one operation; for a copy each, use @exclusive"
        raise SourceError(message, first_store.span, hint)
    common = {id(stmt) for stmt in reductions.common_stores(loop.body, varying)}
    # If all make the same stores, whichever iteration is last leaves the same values.
    is_alike = var not in varying and not walk.contains(loop.body, (ir.Parallel, ir.Atomic))
    for stmt in contended:
        if id(stmt) in common and not (is_flag or is_alike):
            message = f"every iteration of an @inner loop overwrites '{var.name}', which is read afterwards"
            raise SourceError(message, stmt.span, "declare it @exclusive to give each iteration its own copy")


def _has_one_user(var: ir.Var, body: list[ir.Stmt], loop: ir.Parallel) -> bool:
    """Whether all uses of the variable are within one `if (index == constant)`."""
    users = [stmt for stmt in body if var in effects.mentioned([stmt])]
    if len(users) != 1 or not isinstance(branch := users[0], ir.If) or branch.otherwise:
        return False
    if var in effects.own_reads(branch):
        return False
    match branch.condition:
        case ir.Binary(op="==", left=ir.Load(var=tested), right=ir.Const()) if tested is loop.index:
            return not walk.contains(branch.then, ir.Parallel)
    return _has_one_user(var, branch.then, loop)
