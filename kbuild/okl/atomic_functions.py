"""`atomicAdd` and its kin, by CUDA's, OpenCL's and early OCCA's names. Each gives the old element."""

from dataclasses import replace

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build
from kbuild.okl import ctype, memory, operands, syntax
from kbuild.okl.context import Context
from kbuild.okl.values import Pointer

_COMMON = {"add": "+", "sub": "-", "min": "min", "max": "max", "and": "&", "or": "|", "xor": "^"}
_OPENCL = {name: (op, 1) for name, op in _COMMON.items()}
_OPENCL |= {"xchg": ("=", 1), "cmpxchg": ("=", 2), "inc": ("+", 0), "dec": ("-", 0)}
NAMES = {
    **{f"atomic{name.title()}": (op, 1) for name, op in _COMMON.items()},
    "atomicExch": ("=", 1),
    "atomicCAS": ("=", 2),
    "atomicInc": ("up", 1),
    "atomicDec": ("down", 1),
    **{f"occaAtomic{name.title()}": (op, 1) for name, op in _COMMON.items()},
    "occaAtomicSwap": ("=", 1),
    **{f"{prefix}_{name}": form for prefix in ("atomic", "atom") for name, form in _OPENCL.items()},
}
"""The operation, and how many operands follow the pointer."""


def call(ctx: Context, node: syntax.Call) -> ir.Expr:
    (op, count), span = NAMES[node.name], node.span
    operands.check_count(node, 1 + count)
    pointer = operands.rvalue(ctx, node.args[0])
    if not isinstance(pointer, Pointer) or not isinstance(type := pointer.type.target, ir.Type):
        found = ctype.describe(pointer.type)
        raise SourceError(f"expected a pointer to a number, found {found}", node.args[0].span, "write &a[i]")
    memory.check_typed(pointer.type, span)
    if op in ("&", "|", "^", "up", "down") and type.is_float:
        raise SourceError(f"'{node.name}' needs integers, not {type}", span)
    pointer = memory.frozen(ctx, pointer, span, "at")
    assert isinstance(pointer, Pointer)
    given = [ctx.freeze(build.cast(operands.scalar(ctx, arg), type), span) for arg in node.args[1:]]
    *expected, value = [build.cast(one, type.promoted) for one in given or [build.ONE]]
    with ctx.nested() as stores:  # which checks that the element may be written
        memory.write(ctx, pointer.target, value, span)
    (store,) = stores
    assert isinstance(store, ir.Store)
    update = ir.Atomic(op, store.var, store.index, value, span, None, *expected)
    return _counted_round(ctx, update) if op in ("up", "down") else fetched(ctx, update)


def fetched(ctx: Context, update: ir.Atomic) -> ir.Expr:
    """Makes the update, and gives the old value. No operand may read the element."""
    var = update.var
    old = ctx.declare(f"{var.name}_old", var.type, None, update.span)
    # A variable from outside an @inner loop is common to its iterations.
    is_contended = var.space in ir.MEMORY or (var.space == "private" and ctx.level == "inner")
    whole = replace(update, old=old)
    ctx.block += [whole] if is_contended else build.as_stores(whole)
    # The copy keeps `old` from living past a barrier, so passes never make an array of it.
    return ctx.freeze(build.load(old), update.span, "old")


def _counted_round(ctx: Context, update: ir.Atomic) -> ir.Expr:
    """CUDA's increment and decrement, which stay between 0 and their operand."""
    limit, span, type = update.value, update.span, update.var.type
    guess = ctx.declare("guess", type, build.const(0, type), span)
    old, zero = build.cast(build.load(guess), limit.type), build.const(0, limit.type)
    if update.op == "up":
        new = build.select(build.binary(">=", old, limit), zero, build.arithmetic("+", old, 1))
    else:
        wraps = build.binary("||", build.binary("==", old, zero), build.binary(">", old, limit))
        new = build.select(wraps, limit, build.arithmetic("-", old, 1))
    with ctx.nested() as body:
        seen = fetched(ctx, replace(update, op="=", value=new, expected=old))
    body += [_leave_if(build.arithmetic("==", seen, old), span), ir.Store(guess, None, seen, span)]
    ctx.block.append(ir.Loop(build.TRUE, body, [], span))
    return build.load(guess)


def _leave_if(condition: ir.Expr, span: Span) -> ir.Stmt:
    return ir.If(condition, [ir.Break(span)], [], span)
