"""Elaborates an expression as the kind of operand that its place asks for."""

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build
from kbuild.okl import ctype, memory, syntax
from kbuild.okl.context import Context
from kbuild.okl.values import Bundle, Pointer, RValue


def rvalue(ctx: Context, node: syntax.Expr) -> RValue:
    return memory.read(ctx, ctx.evaluate(node), node.span)


def scalar(ctx: Context, node: syntax.Expr) -> ir.Expr:
    return as_scalar(memory.read(ctx, ctx.evaluate(node), node.span), node.span)


def condition(ctx: Context, node: syntax.Expr) -> ir.Expr:
    return truth(ctx, rvalue(ctx, node), node.span)


def truth(ctx: Context, value: RValue, span: Span) -> ir.Expr:
    if isinstance(value, Pointer):
        return memory.is_given(ctx, value)
    return build.cast(as_scalar(value, span), ir.BOOL)


def integer_constant(ctx: Context, node: syntax.Expr, what: str) -> int:
    with ctx.nested():
        value = scalar(ctx, node)
    if not isinstance(value, ir.Const) or value.type.is_float:
        raise SourceError(f"{what} must be an integer that is known at compile time", node.span)
    return int(value.value)


def as_scalar(value: RValue, span: Span) -> ir.Expr:
    if isinstance(value, (Pointer, Bundle)):
        raise SourceError(f"expected a number, found {ctype.describe(value.type)}", span)
    return value


def check_count(node: syntax.Call, count: int) -> None:
    if len(node.args) != count:
        wanted = "1 argument" if count == 1 else f"{count} arguments"
        raise SourceError(f"'{node.name}' takes {wanted}, not {len(node.args)}", node.span)
