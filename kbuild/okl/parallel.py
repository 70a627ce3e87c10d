"""Elaborates loops marked `@outer`, `@inner` or `@tile`."""

from dataclasses import replace
from typing import Literal, NamedTuple

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build, effects, walk
from kbuild.okl import attributes, bodies, exits, operands, ranges, syntax
from kbuild.okl.context import Context
from kbuild.okl.values import ZERO, Cell, Place

_AXES = 3
_KINDS = ("@outer", "@inner", "@tile")
_TILE_FORM = "write @tile(size, @outer, @inner), and check=false last if every tile is whole"
_NO_EXIT = "its iterations run together; use continue, or put the rest under an if"


class _Level(NamedTuple):
    """One loop to make. A tile's may be serial."""

    kind: Literal["outer", "inner"] | None
    axis: int | None = None
    max_inner_dims: tuple[int, ...] | None = None
    nobarrier: bool = False


class _Tiling(NamedTuple):
    size: syntax.Expr
    is_checked: bool


def loop(ctx: Context, node: syntax.Loop, marks: dict[str, syntax.Attribute]) -> bool:
    """Returns False, having done nothing, for a loop that is only tiled and so means what it did."""
    kinds = [marks[name] for name in _KINDS if name in marks]
    if len(kinds) != 1:
        mark = kinds[1] if kinds else next(iter(marks.values()))
        raise SourceError(f"a loop with {mark.name} needs exactly one of @outer, @inner and @tile", mark.span)
    tiling, levels = _tile(ctx, kinds[0]) if "@tile" in marks else (None, [_level(ctx, kinds[0])])
    if len(marks) == 1 and not any(level.kind for level in levels):
        return False
    header = ranges.read_header(ctx, node)
    size = _tile_size(ctx, tiling.size, header.total.type) if tiling else None
    reads = header.reads | {load.var for load in walk.loads(size or ZERO)}
    body = _body(
        ctx, node, header, reads, "inner" if any(level.kind == "inner" for level in levels) else "outer"
    )
    for mark in (mark for name, mark in marks.items() if name not in _KINDS):
        _annotate(ctx, levels, mark)
    if tiling and size:
        ctx.block += _tiled(header, size, tiling.is_checked, levels, body, node.span)
    else:
        ctx.block += _plain(header, levels[0], body, node.span)
    return True


def _level(ctx: Context, mark: syntax.Attribute) -> _Level:
    axis = None
    if mark.args:
        axis = operands.integer_constant(ctx, attributes.expressions(mark, 1, 1)[0], "an axis")
        if not 0 <= axis < _AXES:
            raise SourceError(f"an axis is 0, 1 or 2, not {axis}", mark.span)
    return _Level("outer" if mark.name == "@outer" else "inner", axis)


def _tile(ctx: Context, mark: syntax.Attribute) -> tuple[_Tiling, list[_Level]]:
    args, is_checked = list(mark.args), True
    match args[-1:]:
        case [syntax.Assign(op="", target=syntax.Name(text="check"), value=value)]:
            is_checked = bool(operands.integer_constant(ctx, value, "check"))
            args.pop()
    if not 1 <= len(args) <= 3 or args[0] is None or isinstance(args[0], syntax.Attribute):
        raise SourceError("@tile takes a size, then up to two loop attributes", mark.span, _TILE_FORM)
    levels = []
    for arg in [*args[1:], None, None][:2]:
        if arg is not None and not (isinstance(arg, syntax.Attribute) and arg.name in ("@outer", "@inner")):
            raise SourceError("expected @outer or @inner", arg.span, _TILE_FORM)
        levels.append(_Level(None) if arg is None else _level(ctx, arg))
    return _Tiling(args[0], is_checked), levels


def _tile_size(ctx: Context, node: syntax.Expr, type: ir.Type) -> ir.Expr:
    size = operands.scalar(ctx, node)
    if size.type.is_float or (isinstance(size, ir.Const) and not 1 <= size.value < 2**31):
        raise SourceError("a tile's size is a positive integer", node.span)
    return ranges.at_least_one(build.cast(size, type))


def _body(
    ctx: Context, node: syntax.Loop, header: ranges.Range, reads: set[ir.Var], level: str
) -> list[ir.Stmt]:
    iterator, returns = header.iterator, ctx.frames[-1].returns
    assert returns is not None
    if iterator in reads:
        raise SourceError(f"a tile's size cannot depend on '{iterator.name}'", node.span)
    ctx.scope.names[iterator.name] = Place(iterator.type, (Cell(iterator, ZERO),), is_const=True)
    ctx.fixed.add(iterator)
    ctx.iterators.add(iterator)
    first_store, state = len(ctx.stores), (ctx.level, returns.refusal, ctx.reducible)
    ctx.level, returns.refusal, ctx.reducible = level, _NO_EXIT, frozenset(ctx.mutable)
    labels, ctx.frames[-1].labels = ctx.frames[-1].labels, {}
    body = bodies.loop_body(ctx, node, exits.Label("", refusal=_NO_EXIT))
    ctx.frames[-1].labels = labels
    ctx.level, returns.refusal, ctx.reducible = state
    for var in ctx.stores[first_store:]:
        if var in reads:
            store = next((stmt for stmt in walk.statements(body) if var in effects.targets(stmt)), node)
            raise SourceError(
                f"'{var.name}' gives a parallel loop its range, so its body cannot change it", store.span
            )
    if header.outer is not None:
        ctx.spent.add(header.outer)
    return body


def _make(level: _Level, index: ir.Var, count: ir.Expr, body: list[ir.Stmt], span: Span) -> list[ir.Stmt]:
    kind, axis, max_inner_dims, nobarrier = level
    if kind is not None:
        return [ir.Parallel(kind, index, count, body, span, axis, max_inner_dims, nobarrier)]
    return [*build.stepping(index, ZERO, count, build.const(1), body, span)]


def _plain(header: ranges.Range, level: _Level, body: list[ir.Stmt], span: Span) -> list[ir.Stmt]:
    iterator = header.iterator
    index = ir.Var(f"{iterator.name}_index", header.total.type, span=span)
    value = header.at(build.load(index))
    if value == build.load(index):
        return _make(level, iterator, header.total, body, span)
    return _make(level, index, header.total, [ir.Declare(iterator, value, span), *body], span)


def _tiled(
    header: ranges.Range,
    size: ir.Expr,
    is_checked: bool,
    levels: list[_Level],
    body: list[ir.Stmt],
    span: Span,
) -> list[ir.Stmt]:
    name, total = header.iterator.name, header.total
    tile, item = ir.Var(f"{name}_tile", total.type, span=span), ir.Var(f"{name}_item", total.type, span=span)
    first = build.binary("*", build.load(tile), size)
    hoisted: list[ir.Parallel] = []
    if [level.kind for level in levels] == ["outer", "inner"]:
        hoisted, body = _outer_loops(body, header.iterator)
    body = [ir.Declare(header.iterator, header.at(build.binary("+", first, build.load(item))), span), *body]
    if is_checked and build.binary("%", total, size) != ir.Const(0, total.type):
        body = [ir.If(build.binary("<", build.load(item), build.binary("-", total, first)), body, [], span)]
    body = _make(levels[1], item, size, body, span)
    for outer in reversed(hoisted):
        body = [replace(outer, body=body)]
    return _make(levels[0], tile, ranges.ceil_div(total, size), body, span)


def _outer_loops(body: list[ir.Stmt], iterator: ir.Var) -> tuple[list[ir.Parallel], list[ir.Stmt]]:
    """Splits off the @outer loops that are the whole of a tile's body, to stand above its @inner loop."""
    found: list[ir.Parallel] = []
    kept: list[ir.Stmt] = []
    while body and isinstance(last := body[-1], ir.Parallel) and last.kind == "outer":
        declared = [stmt.var for stmt in kept + body if isinstance(stmt, ir.Declare)]
        is_alone = len(declared) == len(kept) + len(body) - 1
        if not is_alone or any(load.var in (iterator, *declared) for load in walk.loads(last.count)):
            break
        found.append(last)
        kept, body = kept + body[:-1], last.body
    return found, kept + body


def _positive(ctx: Context, mark: syntax.Attribute, most: int) -> tuple[int, ...]:
    what = f"each value of {mark.name}"
    values = [operands.integer_constant(ctx, node, what) for node in attributes.expressions(mark, 1, most)]
    if min(values) < 1:
        raise SourceError(f"{what} must be at least 1", mark.span)
    return tuple(values)


def _annotate(ctx: Context, levels: list[_Level], mark: syntax.Attribute) -> None:
    """Gives the attribute to the first of the levels that it can stand on."""
    kind = "inner" if mark.name == "@nobarrier" else "outer"
    first = next((position for position, level in enumerate(levels) if level.kind == kind), None)
    if first is None or (kind == "outer" and ctx.level != "host"):
        place = "an @inner loop" if kind == "inner" else "the outermost @outer loop"
        raise SourceError(f"{mark.name} cannot stand here", mark.span, f"it goes on {place}")
    if mark.name == "@max_inner_dims":
        levels[first] = levels[first]._replace(max_inner_dims=_positive(ctx, mark, _AXES))
    elif mark.name == "@simd_length":
        _positive(ctx, mark, 1)  # the backend's compiler chooses the width
    else:
        levels[first] = levels[first]._replace(nobarrier=True)
