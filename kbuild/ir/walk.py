"""Traversal of the IR. Nothing here enters a called `Function` unless it says so."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import cast

from kbuild import ir


def operands(expr: ir.Expr) -> tuple[ir.Expr, ...]:
    if isinstance(expr, ir.Load):
        return () if expr.index is None else (expr.index,)
    if isinstance(expr, ir.Binary):
        return expr.left, expr.right
    if isinstance(expr, ir.Const):
        return ()
    if isinstance(expr, (ir.Cast, ir.Unary, ir.Lane)):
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


def is_within(expr: ir.Expr, nodes: int) -> bool:
    return not any(islice(subexpressions(expr), nodes, None))


def loads(*roots: ir.Expr) -> Iterator[ir.Load]:
    return (expr for expr in subexpressions(*roots) if isinstance(expr, ir.Load))


def own_expressions(stmt: ir.Stmt) -> tuple[ir.Expr, ...]:
    """What a statement evaluates, leaving out its blocks."""
    found: tuple[ir.Expr | None, ...]
    if isinstance(stmt, (ir.Store, ir.Atomic)):
        found = stmt.index, stmt.value
    elif isinstance(stmt, (ir.Declare, ir.Return)):
        found = (stmt.value,)
    elif isinstance(stmt, (ir.If, ir.Loop, ir.Require)):
        return (stmt.condition,)
    elif isinstance(stmt, ir.Parallel):
        return (stmt.count,)
    elif isinstance(stmt, ir.Launch):
        return tuple(loop.count for loop in stmt.loops)
    else:
        return ()
    return tuple([expr for expr in found if expr is not None])


def blocks(stmt: ir.Stmt) -> tuple[list[ir.Stmt], ...]:
    """The statement's own lists of statements, a loop's step included."""
    if isinstance(stmt, ir.If):
        return stmt.then, stmt.otherwise
    if isinstance(stmt, ir.Loop):
        return stmt.body, cast(list[ir.Stmt], stmt.step)
    return (stmt.body,) if isinstance(stmt, (ir.Parallel, ir.Launch)) else ()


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


def contains(body: Iterable[ir.Stmt], kind: type | tuple[type, ...]) -> bool:
    return any(isinstance(stmt, kind) for stmt in statements(body))
