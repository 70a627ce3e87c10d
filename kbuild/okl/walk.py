"""Generic traversal and rewriting of the IR. Nothing here enters a called `Function` unless it says so."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import cast

from kbuild.okl import build, ir

Rewrite = Callable[[ir.Expr], ir.Expr]


def operands(expr: ir.Expr) -> tuple[ir.Expr, ...]:
    if isinstance(expr, ir.Load):
        return () if expr.index is None else (expr.index,)
    if isinstance(expr, ir.Binary):
        return expr.left, expr.right
    if isinstance(expr, ir.Const):
        return ()
    if isinstance(expr, (ir.Cast, ir.Unary)):
        return (expr.operand,)
    if isinstance(expr, ir.Select):
        return expr.condition, expr.then, expr.otherwise
    return expr.args


def subexpressions(*roots: ir.Expr) -> Iterator[ir.Expr]:
    """The given expressions and all within them, parents first."""
    pending = list(reversed(roots))
    while pending:
        expr = pending.pop()
        yield expr
        pending.extend(operands(expr)[::-1])


def loads(*roots: ir.Expr) -> Iterator[ir.Load]:
    return (expr for expr in subexpressions(*roots) if isinstance(expr, ir.Load))


def own_expressions(stmt: ir.Stmt) -> tuple[ir.Expr, ...]:
    """What a statement evaluates, leaving out its blocks. A `WideLoad`'s places count by their indices."""
    found: tuple[ir.Expr | None, ...]
    if isinstance(stmt, (ir.Store, ir.Atomic)):
        found = stmt.index, stmt.value
    elif isinstance(stmt, (ir.Declare, ir.Return)):
        found = (stmt.value,)
    elif isinstance(stmt, (ir.If, ir.Loop)):
        return (stmt.condition,)
    elif isinstance(stmt, ir.Parallel):
        return (stmt.count,)
    elif isinstance(stmt, ir.WideLoad):
        found = stmt.index, *(place.index for place in stmt.places)
    elif isinstance(stmt, ir.WideStore):
        return stmt.index, *stmt.values
    else:
        return ()
    return tuple([expr for expr in found if expr is not None])


def blocks(stmt: ir.Stmt) -> tuple[list[ir.Stmt], ...]:
    """The statement's own lists of statements, a loop's step included."""
    if isinstance(stmt, ir.If):
        return stmt.then, stmt.otherwise
    if isinstance(stmt, ir.Loop):
        return stmt.body, cast(list[ir.Stmt], stmt.step)
    return (stmt.body,) if isinstance(stmt, ir.Parallel) else ()


def statements(body: Iterable[ir.Stmt]) -> Iterator[ir.Stmt]:
    """Every statement at any depth, in source order, parents first."""
    pending = list(body)[::-1]
    while pending:
        stmt = pending.pop()
        yield stmt
        for block in blocks(stmt)[::-1]:
            pending.extend(block[::-1])


def expressions(body: Iterable[ir.Stmt]) -> Iterator[ir.Expr]:
    """Every expression and subexpression at any depth."""
    return subexpressions(*[expr for stmt in statements(body) for expr in own_expressions(stmt)])


def targets(stmt: ir.Stmt) -> tuple[ir.Var, ...]:
    """The variables that the statement itself stores to. Declaring is not storing."""
    if isinstance(stmt, (ir.Store, ir.Atomic, ir.WideStore)):
        return (stmt.var,)
    return tuple(place.var for place in stmt.places) if isinstance(stmt, ir.WideLoad) else ()


def written(body: Iterable[ir.Stmt]) -> set[ir.Var]:
    return {var for stmt in statements(body) for var in targets(stmt)}


def read(body: Iterable[ir.Stmt]) -> set[ir.Var]:
    """The variables that are loaded, widely or not. An `Atomic`'s target is only `written`."""
    found: set[ir.Var] = set()
    for stmt in statements(body):
        found.update(load.var for load in loads(*own_expressions(stmt)))
        if isinstance(stmt, ir.WideLoad):
            found.add(stmt.var)
    return found


def functions(body: Iterable[ir.Stmt]) -> list[ir.Function]:
    """The functions that the statements call, directly or not, each after those it calls."""
    found: dict[ir.Function, None] = {}

    def visit(block: Iterable[ir.Stmt]) -> None:
        for expr in expressions(block):
            if isinstance(expr, ir.Call) and expr.function not in found:
                visit(expr.function.body)
                found[expr.function] = None

    visit(body)
    return list(found)


def rewrite(expr: ir.Expr, change: Rewrite) -> ir.Expr:
    """Applies `change` to every node, operands first. Nodes whose operands changed are folded again."""
    old = operands(expr)
    if old:
        new = tuple([rewrite(operand, change) for operand in old])
        if any(a is not b for a, b in zip(old, new, strict=True)):
            expr = with_operands(expr, new)
    return change(expr)


def with_operands(expr: ir.Expr, new: tuple[ir.Expr, ...]) -> ir.Expr:
    match expr:
        case ir.Load():
            return build.load(expr.var, *new)
        case ir.Binary():
            return build.binary(expr.op, *new)
        case ir.Cast():
            return build.cast(new[0], expr.type)
        case ir.Unary():
            return build.unary(expr.op, *new)
        case ir.Select():
            return build.select(*new)
        case ir.Builtin():
            return build.builtin(expr.name, new, expr.type)
        case ir.Call():
            return ir.Call(expr.function, new, expr.type)
    return expr


def substitute(expr: ir.Expr, values: Mapping[ir.Var, ir.Expr]) -> ir.Expr:
    """Replaces loads of scalars."""
    return rewrite(expr, lambda node: values.get(node.var, node) if isinstance(node, ir.Load) else node)


def map_own(stmt: ir.Stmt, change: Rewrite) -> ir.Stmt:
    """A copy with `change` applied to each of `own_expressions` as a whole. Blocks are shared."""

    def optional(expr: ir.Expr | None) -> ir.Expr | None:
        return None if expr is None else change(expr)

    match stmt:
        case ir.Store():
            return ir.Store(stmt.var, optional(stmt.index), change(stmt.value), stmt.span)
        case ir.Declare():
            return ir.Declare(stmt.var, optional(stmt.value), stmt.span)
        case ir.Atomic():
            return replace(stmt, index=optional(stmt.index), value=change(stmt.value))
        case ir.If() | ir.Loop():
            return replace(stmt, condition=change(stmt.condition))
        case ir.Parallel():
            return replace(stmt, count=change(stmt.count))
        case ir.Return():
            return ir.Return(change(stmt.value), stmt.span)
        case ir.WideLoad():
            places = tuple(ir.Load(place.var, optional(place.index), place.type) for place in stmt.places)
            return ir.WideLoad(places, stmt.var, change(stmt.index), stmt.span)
        case ir.WideStore():
            return ir.WideStore(stmt.var, change(stmt.index), tuple(map(change, stmt.values)), stmt.span)
    return stmt


def map_blocks(stmt: ir.Stmt, change: Callable[[list[ir.Stmt]], list[ir.Stmt]]) -> ir.Stmt:
    """A copy with `change` applied to each of `blocks`. A statement that has none is returned as it is."""
    if isinstance(stmt, ir.If):
        return ir.If(stmt.condition, change(stmt.then), change(stmt.otherwise), stmt.span)
    if isinstance(stmt, ir.Loop):
        body, step = map(change, blocks(stmt))
        return ir.Loop(stmt.condition, body, cast(list[ir.Store], step), stmt.span, stmt.unroll)
    return replace(stmt, body=change(stmt.body)) if isinstance(stmt, ir.Parallel) else stmt


def rewrite_body(body: list[ir.Stmt], change: Rewrite) -> list[ir.Stmt]:
    """A copy with `rewrite` applied to every expression at any depth. Stores keep their variables."""

    def block(stmts: list[ir.Stmt]) -> list[ir.Stmt]:
        return [map_blocks(map_own(stmt, lambda expr: rewrite(expr, change)), block) for stmt in stmts]

    return block(body)
