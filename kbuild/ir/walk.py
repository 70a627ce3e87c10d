"""Traversal of the IR. Nothing here enters a called `Function` unless it says so.

Most of lowering's time is spent here, so nodes are told apart by `type`, the commonest first.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import cast

from kbuild import ir

_COMPOUND = frozenset((ir.If, ir.Loop, ir.Parallel, ir.Launch))


def operands(expr: ir.Expr) -> tuple[ir.Expr, ...]:
    if type(expr) is ir.Load:
        return () if expr.index is None else (expr.index,)
    if type(expr) is ir.Binary:
        return expr.left, expr.right
    if isinstance(expr, (ir.Builtin, ir.Call, ir.Pack)):
        return expr.args
    if isinstance(expr, (ir.Cast, ir.Unary, ir.Lane)):
        return (expr.operand,)
    return (expr.condition, expr.then, expr.otherwise) if type(expr) is ir.Select else ()


def subexpressions(*roots: ir.Expr) -> Iterator[ir.Expr]:
    """The given expressions and all within them, parents first."""
    pending = list(reversed(roots))
    while pending:
        expr = pending.pop()
        yield expr
        if type(expr) is not ir.Const:
            pending += operands(expr)[::-1]


def is_within(expr: ir.Expr, nodes: int) -> bool:
    return not any(islice(subexpressions(expr), nodes, None))


def loads(*roots: ir.Expr) -> list[ir.Load]:
    """The loads among `subexpressions`, in that order."""
    found, pending = [], list(roots[::-1])
    while pending:
        expr = pending.pop()
        if type(expr) is ir.Load:
            found.append(expr)
            if expr.index is not None:
                pending.append(expr.index)
        elif type(expr) is ir.Binary:
            pending += expr.right, expr.left
        elif type(expr) is not ir.Const:
            pending += operands(expr)[::-1]
    return found


def own_expressions(stmt: ir.Stmt) -> tuple[ir.Expr, ...]:
    """What a statement evaluates, leaving out its blocks."""
    if type(stmt) is ir.Store:
        return (stmt.value,) if stmt.index is None else (stmt.index, stmt.value)
    if isinstance(stmt, (ir.Declare, ir.Return)):
        return () if stmt.value is None else (stmt.value,)
    if isinstance(stmt, (ir.If, ir.Loop, ir.Require)):
        return (stmt.condition,)
    if type(stmt) is ir.Atomic:
        return tuple(filter(None, (stmt.index, stmt.expected, stmt.value)))
    if type(stmt) is ir.Print:
        return stmt.args
    if type(stmt) is ir.TileOp:
        return (*stmt.places, *stmt.args)
    if type(stmt) is ir.Launch:
        return tuple(loop.count for loop in stmt.loops)
    return (stmt.count,) if type(stmt) is ir.Parallel else ()


def blocks(stmt: ir.Stmt) -> tuple[list[ir.Stmt], ...]:
    """The statement's own lists of statements, a loop's step included."""
    if type(stmt) not in _COMPOUND:
        return ()
    if type(stmt) is ir.If:
        return stmt.then, stmt.otherwise
    if type(stmt) is ir.Loop:
        return stmt.body, cast("list[ir.Stmt]", stmt.step)
    return (cast("ir.Parallel | ir.Launch", stmt).body,)


def statements(body: Iterable[ir.Stmt], found: list[ir.Stmt] | None = None) -> list[ir.Stmt]:
    """Every statement at any depth, in source order, parents first. They are added to `found`."""
    found = [] if found is None else found
    for stmt in body:
        found.append(stmt)
        if type(stmt) in _COMPOUND:
            for block in blocks(stmt):
                statements(block, found)
    return found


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
    for stmt in body:
        if isinstance(stmt, kind):
            return True
        if type(stmt) in _COMPOUND and any(contains(block, kind) for block in blocks(stmt)):
            return True
    return False
