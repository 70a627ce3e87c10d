"""Finds the @outer loops that form a nest's grid, and gives each group its iteration of them."""

from dataclasses import dataclass, replace

from kbuild import ir
from kbuild.ir import build, effects, walk
from kbuild.ir.program import INT32_MAX, Machine
from kbuild.passes.ranges import Ranges, extreme
from kbuild.passes.scalars import HostScalars

SHORT_AXIS = 65_535
"""The most groups on a grid's y and z axes everywhere, and on x in WebGPU."""
# Folding rounds the number of groups up by less than one row, and their numbers must still fit an int.
MAX_FOLDED_GROUPS = INT32_MAX - SHORT_AXIS


@dataclass(frozen=True)
class Axis:
    loop: ir.Parallel
    count: ir.Expr
    """The host knows it."""


@dataclass(frozen=True)
class Grid:
    launch: tuple[str, ...]
    body: list[ir.Stmt]
    groups: ir.Expr | None = None


def peel(nest: ir.Parallel, ranges: Ranges, in_place: bool) -> tuple[list[Axis], list[ir.Stmt]]:
    """The grid's axes, fastest first, and what one group runs. An @outer loop left in it runs in order."""
    axes = [Axis(nest, nest.count)]

    def tail(body: list[ir.Stmt]) -> list[ir.Stmt]:
        if not body or not _holds_outer(body[-1]) or not _can_repeat(body, in_place):
            return body
        *before, last = body
        if isinstance(last, ir.If) and not last.otherwise:
            return [*before, replace(last, then=tail(last.then))]
        if isinstance(last, ir.Parallel) and last.kind == "inner":
            return [*before, replace(last, body=tail(last.body))]
        if isinstance(last, ir.Parallel) and (count := ranges.of(last.count).exact):
            axes.append(Axis(last, count))
            return before + tail(last.body)
        return body

    body = tail(nest.body)
    order = {id(axis): depth for depth, axis in enumerate(reversed(axes))}
    axes.sort(key=lambda axis: order[id(axis)] if axis.loop.axis is None else axis.loop.axis)
    return axes, body


def _holds_outer(stmt: ir.Stmt) -> bool:
    return any(isinstance(inner, ir.Parallel) and inner.kind == "outer" for inner in walk.statements([stmt]))


def _can_repeat(body: list[ir.Stmt], in_place: bool) -> bool:
    """Whether what precedes the last statement's blocks gives the same values in many groups as in one."""
    *before, last = body
    if walk.contains(before, (ir.Parallel, ir.Barrier)) or effects.escaping(before):
        return False
    changed = set(effects.escaping([last]))
    prepared = effects.mentioned(before) | effects.own_reads(last)
    for stmt in before:
        if isinstance(stmt, ir.Declare) and (stmt.value is not None or stmt.var.space == "private"):
            prepared.add(stmt.var)
    if in_place and any(var.space == "global" for var in prepared):
        return False
    return not changed & prepared and not any(var.space == "shared" for var in effects.written(before))


def place(axes: list[Axis], body: list[ir.Stmt], host: HostScalars, machine: Machine) -> Grid:
    """Declares the axes' indices ahead of the body, and sizes the launch."""
    if machine.serial:
        groups = host.bind("groups", _total(axes))
        indices = _decode(ir.Builtin("group_x", (), ir.I64), axes, host)
        return Grid(("1", "1", "1"), indices + body, groups)
    if not machine.long_grid_x:
        launch, body = _fold(axes, body, "xy", host)
        return Grid((*launch, "1"), body)
    launch, body = _fold(axes[1:], body, "yz", host)
    first = _decode(ir.Builtin("group_x", (), ir.I32), axes[:1], host)
    return Grid((host.text(axes[0].count), *launch), first + body)


def _total(axes: list[Axis]) -> ir.Expr:
    if len(axes) == 1:
        return build.cast(axes[0].count, ir.I64)
    return build.cast(build.product(extreme("max", [axis.count, build.ZERO]) for axis in axes), ir.I64)


def _fold(
    axes: list[Axis], body: list[ir.Stmt], names: str, host: HostScalars
) -> tuple[tuple[str, str], list[ir.Stmt]]:
    """Spreads the iterations of any number of loops over two short axes of the hardware's grid."""
    total = _total(axes)
    column = ir.Builtin(f"group_{names[0]}", (), ir.I32)
    if isinstance(total, ir.Const) and total.value <= SHORT_AXIS:
        return (host.text(total), "1"), _decode(column, axes, host) + body
    span = axes[0].loop.span
    message = f"the @outer loops at {span.file}:{span.line} have more than {MAX_FOLDED_GROUPS:,} iterations"
    host.require(build.arithmetic("<=", total, MAX_FOLDED_GROUPS), message)
    groups = host.bind("groups", build.cast(extreme("max", [total, build.ZERO]), ir.I32))
    rows = f"ceil_div({host.text(groups)}, {SHORT_AXIS})"
    columns = f"ceil_div({host.text(groups)}, max({rows}, 1))"
    row, row_length = (
        ir.Builtin(f"group_{names[1]}", (), ir.I32),
        ir.Builtin(f"groups_{names[0]}", (), ir.I32),
    )
    group = ir.Var("group", ir.I32)
    number = build.binary("+", column, build.binary("*", row, row_length))
    is_wanted = build.binary("<", build.load(group), groups)
    body = _decode(build.load(group), axes, host) + body
    return (columns, rows), [ir.Declare(group, number, span), ir.If(is_wanted, body, [], span)]


def _decode(number: ir.Expr, axes: list[Axis], host: HostScalars) -> list[ir.Stmt]:
    declarations: list[ir.Stmt] = []
    # Nothing here is negative, and unsigned division is the cheaper.
    unsigned = number.type.unsigned
    for axis in axes:
        index, value = axis.loop.index, number
        if axis is not axes[-1]:
            count = build.cast(host.bind(f"{index.name}_count", axis.count), unsigned)
            value, number = (build.binary(op, build.cast(number, unsigned), count) for op in "%/")
        declarations.append(ir.Declare(index, build.cast(value, index.type), axis.loop.span))
    return declarations
