"""Finds the @outer loops that form a nest's grid, and gives each group its iteration of them."""

from collections.abc import Sequence
from dataclasses import replace

from kbuild import ir
from kbuild.ir import build, effects, walk
from kbuild.ir.program import INT32_MAX
from kbuild.passes.analyses.guards import Guard, Path
from kbuild.passes.analyses.ranges import extreme
from kbuild.passes.analyses.reachability import Reachability, runs_once
from kbuild.passes.context import Context
from kbuild.passes.races import OrderMatters, Settled, resolve_races

SHORT_AXIS = 65_535
"""The most groups on a grid's y and z axes everywhere, and on x in WebGPU."""
# Folding rounds the number of groups up by less than one row, and their numbers must still fit an int.
MAX_FOLDED_GROUPS = INT32_MAX - SHORT_AXIS


def form_grid(launch: ir.Launch, context: Context) -> ir.Launch:
    """The @outer loops that can be a grid are the launch's `loops`, and groups do not race on an element."""
    (nest,) = launch.body
    assert isinstance(nest, ir.Parallel)
    paths, body = _peel(nest, context.instance.in_place)
    reach = Reachability(context.procedure, launch)
    several = [loop for loop in paths if not runs_once(loop.count)]
    settled: Settled = set()
    try:
        for loop in several:
            body = resolve_races(
                body, paths[loop], reach, settled, [each.index for each in several if each is not loop]
            )
    except OrderMatters:
        if not context.machine.serial:
            raise
        # One group runs the whole nest, in order.
        return replace(launch, loops=(ir.GridLoop(ir.Var("group", ir.I32), build.ONE, nest.span),))
    return replace(launch, body=body, loops=tuple(paths), settled=frozenset(settled))


def _peel(nest: ir.Parallel, in_place: bool) -> tuple[dict[ir.GridLoop, Path], list[ir.Stmt]]:
    """The grid's loops, fastest first, and what one group runs. An @outer loop left in it runs in order."""
    paths: dict[ir.GridLoop, Path] = {}
    axes: dict[ir.GridLoop, int | None] = {}

    def take(loop: ir.Parallel, count: ir.Expr, path: Path) -> list[ir.Stmt]:
        taken = ir.GridLoop(loop.index, count, loop.span)
        paths[taken], axes[taken] = (*path, Guard(loop)), loop.axis
        return tail(loop.body, paths[taken])

    def tail(body: list[ir.Stmt], path: Path) -> list[ir.Stmt]:
        if not body or not _holds_outer(body[-1]) or not _can_repeat(body, in_place):
            return body
        *before, last = body
        if isinstance(last, ir.If) and not last.otherwise:
            return [*before, replace(last, then=tail(last.then, (*path, Guard(last))))]
        if isinstance(last, ir.Parallel) and last.kind == "inner":
            return [*before, replace(last, body=tail(last.body, (*path, Guard(last))))]
        if isinstance(last, ir.Parallel) and last.trips.exact and last.trips.ceiling:
            return before + take(last, last.trips.ceiling, path)
        return body

    body = take(nest, nest.count, ())
    order = {
        loop: depth if axis is None else axis for depth, (loop, axis) in enumerate(reversed(axes.items()))
    }
    return {loop: paths[loop] for loop in sorted(paths, key=order.__getitem__)}, body


def _holds_outer(stmt: ir.Stmt) -> bool:
    return any(type(inner) is ir.Parallel and inner.kind == "outer" for inner in walk.statements([stmt]))


def _can_repeat(body: list[ir.Stmt], in_place: bool) -> bool:
    """Whether what precedes the last statement's blocks gives the same values in many groups as in one."""
    *before, last = body
    if walk.contains(before, (ir.Parallel, ir.Barrier, ir.Print)) or effects.escaping(before):
        return False
    changed = set(effects.escaping([last]))
    prepared = effects.mentioned(before) | effects.own_reads(last)
    for stmt in before:
        if isinstance(stmt, ir.Declare) and (stmt.value is not None or stmt.var.space == "private"):
            prepared.add(stmt.var)
    if in_place and any(var.space == "global" for var in prepared):
        return False
    return not changed & prepared and not any(var.space == "shared" for var in effects.written(before))


def place_grid(launch: ir.Launch, context: Context) -> ir.Launch:
    """The launch has a `grid` that the hardware takes, and each group computes its loops' indices."""
    loops, body = launch.loops, launch.body
    grid: tuple[ir.Expr, ...]
    if context.machine.serial:
        grid = (context.bind("groups", _total(loops), launch.span),)
        body = _decode(ir.Builtin("group_x", (), ir.I64), loops, context) + body
    elif context.machine.long_grid_x:
        folded, body = _fold(loops[1:], body, "yz", context)
        grid = (loops[0].count, *folded)
        body = _decode(ir.Builtin("group_x", (), ir.I32), loops[:1], context) + body
    else:
        folded, body = _fold(loops, body, "xy", context)
        grid = (*folded, build.ONE)
    return replace(launch, body=body, loops=(), grid=grid)


def _total(axes: Sequence[ir.GridLoop]) -> ir.Expr:
    if len(axes) == 1:
        return build.cast(axes[0].count, ir.I64)
    return build.cast(build.product(extreme("max", [axis.count, build.ZERO]) for axis in axes), ir.I64)


def _fold(
    axes: Sequence[ir.GridLoop], body: list[ir.Stmt], names: str, context: Context
) -> tuple[tuple[ir.Expr, ir.Expr], list[ir.Stmt]]:
    """Spreads the iterations of any number of loops over two short axes of the hardware's grid."""
    total = _total(axes)
    column = ir.Builtin(f"group_{names[0]}", (), ir.I32)
    if isinstance(total, ir.Const) and total.value <= SHORT_AXIS:
        return (total, build.ONE), _decode(column, axes, context) + body
    span = axes[0].span
    message = f"the @outer loops at {span.file}:{span.line} have more than {MAX_FOLDED_GROUPS:,} iterations"
    context.require(build.arithmetic("<=", total, MAX_FOLDED_GROUPS), message, span)
    groups = context.bind("groups", build.cast(extreme("max", [total, build.ZERO]), ir.I32), span)
    rows = ir.Builtin("ceil_div", (groups, build.const(SHORT_AXIS)), ir.I32)
    columns = ir.Builtin("ceil_div", (groups, ir.Builtin("max", (rows, build.ONE), ir.I32)), ir.I32)
    row = ir.Builtin(f"group_{names[1]}", (), ir.I32)
    row_length = ir.Builtin(f"groups_{names[0]}", (), ir.I32)
    group = ir.Var("group", ir.I32)
    number = build.binary("+", column, build.binary("*", row, row_length))
    is_wanted = build.binary("<", build.load(group), groups)
    body = _decode(build.load(group), axes, context) + body
    return (columns, rows), [ir.Declare(group, number, span), ir.If(is_wanted, body, [], span)]


def _decode(number: ir.Expr, axes: Sequence[ir.GridLoop], context: Context) -> list[ir.Stmt]:
    declarations: list[ir.Stmt] = []
    # Nothing here is negative, and unsigned division is the cheaper.
    unsigned = number.type.unsigned
    for axis in axes:
        index, value = axis.index, number
        if axis is not axes[-1]:
            count = build.cast(context.bind(f"{index.name}_count", axis.count, axis.span), unsigned)
            value, number = (build.binary(op, build.cast(number, unsigned), count) for op in "%/")
        declarations.append(ir.Declare(index, build.cast(value, index.type), axis.span))
    return declarations
