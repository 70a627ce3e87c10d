"""Changed copies of expressions and statements. Nothing here enters a called `Function`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import is_not
from typing import TypeVar, cast

from kbuild import ir
from kbuild.ir import build, effects, walk

Rewrite = Callable[[ir.Expr], ir.Expr]
Kind = TypeVar("Kind", bound=ir.Stmt)
Place = tuple[ir.Var, ir.Expr | None]


def bottom_up(expr: ir.Expr, change: Rewrite) -> ir.Expr:
    """Applies `change` to every node, operands first. Nodes whose operands changed are folded again."""
    if type(expr) is ir.Binary:  # by far the commonest node with operands
        left, right = bottom_up(expr.left, change), bottom_up(expr.right, change)
        if left is not expr.left or right is not expr.right:
            expr = build.binary(expr.op, left, right)
    elif type(expr) is not ir.Const and (old := walk.operands(expr)):
        new = tuple([bottom_up(operand, change) for operand in old])
        if any(map(is_not, old, new)):
            expr = with_operands(expr, new)
    return change(expr)


def with_operands(expr: ir.Expr, new: tuple[ir.Expr, ...]) -> ir.Expr:
    match expr:
        case ir.Binary():
            return build.binary(expr.op, *new)
        case ir.Load():
            return build.load(expr.var, *new) if expr.type == expr.var.type else replace(expr, index=new[0])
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
        case ir.Pack():
            return build.pack(new)
        case ir.Lane():
            return build.part(new[0], expr.lane)
    return expr


def substitute(expr: ir.Expr, values: Mapping[ir.Var, ir.Expr]) -> ir.Expr:
    """Replaces loads of scalars."""
    return bottom_up(expr, lambda node: values.get(node.var, node) if type(node) is ir.Load else node)


def map_own(stmt: ir.Stmt, change: Rewrite) -> ir.Stmt:
    """A copy with `change` applied to each of `own_expressions` as a whole. Blocks are shared."""
    match stmt:
        case ir.Store():
            index = stmt.index and change(stmt.index)
            return ir.Store(stmt.var, index, change(stmt.value), stmt.span, stmt.initialises)
        case ir.Declare():
            return ir.Declare(stmt.var, stmt.value and change(stmt.value), stmt.span)
        case ir.Atomic():
            index, expected = (part and change(part) for part in (stmt.index, stmt.expected))
            return replace(stmt, index=index, expected=expected, value=change(stmt.value))
        case ir.If():
            return ir.If(change(stmt.condition), stmt.then, stmt.otherwise, stmt.span)
        case ir.Loop() | ir.Require():
            return replace(stmt, condition=change(stmt.condition))
        case ir.Parallel():
            return replace(stmt, count=change(stmt.count))
        case ir.Launch():
            return replace(stmt, loops=tuple(replace(loop, count=change(loop.count)) for loop in stmt.loops))
        case ir.Return():
            return ir.Return(change(stmt.value), stmt.span)
        case ir.Print():
            return replace(stmt, args=tuple(map(change, stmt.args)))
        case ir.TileOp():
            places = cast("tuple[ir.Load, ...]", tuple(map(change, stmt.places)))
            return replace(stmt, places=places, args=tuple(map(change, stmt.args)))
    return stmt


def map_blocks(stmt: ir.Stmt, change: Callable[[list[ir.Stmt]], list[ir.Stmt]]) -> ir.Stmt:
    """A copy with `change` applied to each of `blocks`, or the statement itself if they all come back."""
    if not (blocks := walk.blocks(stmt)):
        return stmt
    first, second = change(blocks[0]), change(blocks[1]) if len(blocks) > 1 else []
    if first is blocks[0] and (len(blocks) == 1 or second is blocks[1]):
        return stmt
    if type(stmt) is ir.If:
        return ir.If(stmt.condition, first, second, stmt.span)
    if type(stmt) is ir.Loop:
        return ir.Loop(stmt.condition, first, cast("list[ir.Store]", second), stmt.span, stmt.unroll)
    return replace(cast("ir.Parallel | ir.Launch", stmt), body=first)


def outermost(
    body: list[ir.Stmt], kind: type[Kind] | tuple[type[Kind], ...], change: Callable[[Kind], list[ir.Stmt]]
) -> list[ir.Stmt]:
    """Replaces each statement of a kind that is not within another."""

    def block(stmts: list[ir.Stmt]) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for stmt in stmts:
            result += change(stmt) if isinstance(stmt, kind) else (map_blocks(stmt, block),)
        return result if len(result) != len(stmts) or any(map(is_not, result, stmts)) else stmts

    return block(body)


def innermost_loops(body: list[ir.Stmt], change: Callable[[ir.Parallel], list[ir.Stmt]]) -> list[ir.Stmt]:
    """Replaces each @inner loop that is marked `innermost`."""

    def visit(loop: ir.Parallel) -> list[ir.Stmt]:
        return change(loop) if loop.innermost else [replace(loop, body=innermost_loops(loop.body, change))]

    return outermost(body, ir.Parallel, visit)


def everywhere(
    body: list[ir.Stmt], change: Rewrite, finish: Callable[[ir.Stmt], ir.Stmt] = lambda stmt: stmt
) -> list[ir.Stmt]:
    """A copy with `bottom_up` applied to every expression at any depth, and `finish` to every statement."""

    def whole(expr: ir.Expr) -> ir.Expr:
        return bottom_up(expr, change)

    def block(stmts: list[ir.Stmt]) -> list[ir.Stmt]:
        return [finish(map_blocks(map_own(stmt, whole), block)) for stmt in stmts]

    return block(body)


def without_breaks(body: list[ir.Stmt], running: ir.Var) -> list[ir.Stmt]:
    """A loop's body that clears `running` and skips the rest of itself where it would have left the loop."""
    for position, stmt in enumerate(body):
        if isinstance(stmt, ir.Break):
            return [*body[:position], ir.Store(running, None, build.FALSE, stmt.span)]
        if effects.breaks_out([stmt]):
            branch = map_blocks(stmt, lambda block: without_breaks(block, running))
            rest = build.guarded(
                build.load(running), without_breaks(body[position + 1 :], running), stmt.span
            )
            return [*body[:position], branch, *rest]
    return body


def with_step_in_body(loop: ir.Loop) -> ir.Loop:
    return replace(loop, body=[*loop.body, *loop.step], step=[])


def with_private_step(loop: ir.Loop) -> ir.Loop:
    """Moves a step that stores to more than private variables into the body, where it can be guarded."""
    return loop if all(store.var.space == "private" for store in loop.step) else with_step_in_body(loop)


def substituted(body: list[ir.Stmt], values: Mapping[ir.Var, ir.Expr]) -> list[ir.Stmt]:
    """Replaces loads of scalars."""
    return everywhere(body, lambda node: values.get(node.var, node) if isinstance(node, ir.Load) else node)


def relocate(body: list[ir.Stmt], moves: Mapping[ir.Var, Callable[[ir.Expr | None], Place]]) -> list[ir.Stmt]:
    """Sends each access to some variables to another place, which is found from its index."""

    def split(store: ir.Store) -> list[ir.Stmt]:
        return scalarised(store) if store.var in moves and effects.is_vector_store(store) else [store]

    def load(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Load) and node.var in moves:
            if node.type != node.var.type:
                return build.pack([load(build.part(node, lane)) for lane in range(node.type.lanes)])
            return ir.Load(*moves[node.var](node.index), node.type)
        return node

    def finish(stmt: ir.Stmt) -> ir.Stmt:
        if isinstance(stmt, ir.Store) and stmt.var in moves:
            return ir.Store(*moves[stmt.var](stmt.index), stmt.value, stmt.span)
        if isinstance(stmt, ir.Atomic) and stmt.var in moves:
            var, index = moves[stmt.var](stmt.index)
            return replace(stmt, var=var, index=index)
        return stmt

    return everywhere(outermost(body, ir.Store, split), load, finish)


def rename(body: list[ir.Stmt], new: Mapping[ir.Var, ir.Var]) -> list[ir.Stmt]:
    """This is how a variable changes its space or its axes."""

    def load(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Load) and node.var in new:
            return ir.Load(new[node.var], node.index, node.type)
        return node

    def pairs(items: tuple[tuple[str, ir.Var], ...]) -> tuple[tuple[str, ir.Var], ...]:
        return tuple((op, new.get(var, var)) for op, var in items)

    def block(stmts: list[ir.Stmt]) -> list[ir.Stmt]:
        result = list(map(renamed, stmts))
        return result if any(map(is_not, result, stmts)) else stmts

    def renamed(stmt: ir.Stmt) -> ir.Stmt:
        if not new.keys().isdisjoint(effects.own_reads(stmt)):
            stmt = map_own(stmt, lambda expr: bottom_up(expr, load))
        stmt = map_blocks(stmt, block)
        if type(stmt) is ir.Atomic and stmt.old and stmt.old in new:
            stmt = replace(stmt, old=new[stmt.old])
        if isinstance(stmt, (ir.Declare, ir.Store, ir.Atomic)):
            return replace(stmt, var=new[stmt.var]) if stmt.var in new else stmt
        if isinstance(stmt, ir.Parallel) and stmt.simd:
            return replace(stmt, simd=pairs(stmt.simd))
        return replace(stmt, items=pairs(stmt.items)) if isinstance(stmt, ir.Reduce) else stmt

    return block(body) if new else body


def scalarised(store: ir.Store, lanes: int = 1) -> list[ir.Stmt]:
    """A vector's store as one for each element, or for each run of so many."""
    value, first = store.value, store.index
    assert first is not None
    result: list[ir.Stmt] = []
    if isinstance(value, ir.Load) and value.index and effects.reads(value.index, {store.var}):
        saved = ir.Var("first", value.index.type)
        result.append(ir.Declare(saved, value.index, store.span))
        value = replace(value, index=build.load(saved))
    return result + [
        ir.Store(store.var, build.arithmetic("+", first, lane), build.part(value, lane, lanes), store.span)
        for lane in range(0, value.type.lanes, lanes)
    ]
