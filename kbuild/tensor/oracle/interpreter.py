"""Runs a scalar function of the IR on whole arrays. A mask says which elements have reached a statement."""

from collections.abc import Callable, Sequence

import numpy as np

from kbuild import ir
from kbuild.core.errors import Error
from kbuild.ir import walk
from kbuild.tensor.oracle import operations
from kbuild.tensor.oracle.operations import Array

# A loop that never ends must become an error, not a hang.
MAX_TURNS = 1_000_000


class EndlessLoop(Error):
    pass


def run(function: ir.Function, args: Sequence[Array], finish: Callable[[Array, ir.Type], Array]) -> Array:
    """`finish` is given each result of arithmetic."""
    shape = np.broadcast_shapes(*(arg.shape for arg in args))
    call = _Call(int(np.prod(shape)), finish)
    for var, arg in zip(function.params, args, strict=True):
        call.values[var] = np.broadcast_to(arg, shape).reshape(-1, 1)
    *body, last = function.body
    assert isinstance(last, ir.Return)
    call.block(body, np.ones(call.count, bool))
    return np.broadcast_to(call.value(last.value), call.count).reshape(shape)


class _Call:
    def __init__(self, count: int, finish: Callable[[Array, ir.Type], Array]) -> None:
        self.count, self.finish = count, finish
        self.every = np.arange(count)
        self.values: dict[ir.Var, Array] = {}
        """A row of the variable's elements for each element of the call."""

    def block(self, body: Sequence[ir.Stmt], mask: Array) -> Array:
        """The mask of those that did not leave by a `Break`."""
        for stmt in body:
            if not mask.any():
                break
            if isinstance(stmt, ir.Declare):
                shape = (self.count, stmt.var.count or 1)
                self.values[stmt.var] = np.zeros(shape, operations.held_as(stmt.var.type))
            if isinstance(stmt, (ir.Declare, ir.Store)) and stmt.value:
                places = self.places(stmt.var, stmt.index if isinstance(stmt, ir.Store) else None)
                value = np.broadcast_to(self.value(stmt.value), self.count)
                self.values[stmt.var][mask, places[mask]] = value[mask]
            elif isinstance(stmt, ir.If):
                holds = self.value(stmt.condition)
                mask = self.block(stmt.then, mask & holds) | self.block(stmt.otherwise, mask & ~holds)
            elif isinstance(stmt, ir.Loop):
                self.loop(stmt, mask)
            elif isinstance(stmt, ir.Break):
                return np.zeros_like(mask)
        return mask

    def loop(self, loop: ir.Loop, mask: Array) -> None:
        for _ in range(MAX_TURNS):
            mask = self.block([*loop.body, *loop.step], mask & self.value(loop.condition))
            if not mask.any():
                return
        raise EndlessLoop(f"the loop on line {loop.span.line} runs over {MAX_TURNS:,} times")

    def places(self, var: ir.Var, index: ir.Expr | None) -> Array:
        places = np.clip(self.value(index), 0, (var.count or 1) - 1) if index else np.zeros((), int)
        return np.broadcast_to(places, self.count)

    def value(self, expr: ir.Expr) -> Array:
        if isinstance(expr, ir.Load):
            places = self.places(expr.var, expr.index)
            if expr.var.table:
                return np.array(expr.var.table, operations.held_as(expr.type))[places]
            return self.values[expr.var][self.every, places]
        args = [self.value(operand) for operand in walk.operands(expr)]
        match expr:
            case ir.Const():
                return np.array(expr.value, operations.held_as(expr.type))
            case ir.Select():
                return np.where(*args)
            case ir.Unary():
                return operations.unary(expr.op, *args)
            case ir.Binary():
                result = operations.binary(expr.op, args[0], args[1], expr.left.type)
            case ir.Builtin():
                result = operations.call(expr.name, args, expr.args[0].type, expr.type)
            case _:
                assert isinstance(expr, ir.Cast)
                result = operations.cast(args[0], expr.operand.type, expr.type)
        return self.finish(np.asarray(result), expr.type)
