"""`printf`: checks the format against the arguments, so that every backend prints the same."""

import re
from collections.abc import Iterator

from kbuild import ir
from kbuild.core.errors import Diagnostic, SourceError, Span, Unsupported
from kbuild.ir import build, formats
from kbuild.okl import limits, operands, syntax
from kbuild.okl.context import Context
from kbuild.okl.values import NOTHING, Value

_INTEGERS, _FLOATS = frozenset("diuoxXc"), frozenset("fFeEgGaA")
_NARROWED = {"h": ir.I16, "hh": ir.I8}


def call(ctx: Context, node: syntax.Call) -> Value:
    span = node.span
    if not node.args or not isinstance(format := node.args[0], syntax.String):
        raise SourceError("printf starts with a format, written as a string", span)
    if any("\0" in arg.value for arg in node.args if isinstance(arg, syntax.String)):
        raise SourceError("printf's strings cannot hold a zero byte", span)
    pending, values = iter(node.args[1:]), list[ir.Expr]()
    text = formats.CONVERSION.sub(lambda match: _conversion(ctx, match, pending, values, span), format.value)
    if spare := next(pending, None):
        raise SourceError("the format has no conversion for this argument", spare.span)
    if len(values) > limits.PRINTED_VALUES:
        raise SourceError(f"this prints more than the limit of {limits.PRINTED_VALUES} numbers", span)
    if not ctx.machine.prints and ctx.is_evaluated:
        hint = "to build it here, put the call within #ifdef __KBUILD_PRINTF__"
        raise Unsupported(str(Diagnostic("this target has no printf", span, hint)))
    stmt: ir.Stmt = ir.Print(text, tuple(values), span)
    if ctx.level == "host":  # a launch plan cannot print, so one group does
        stmt = ir.Parallel("outer", ir.Var("once", ir.I32), build.ONE, [stmt], span)
    ctx.block.append(stmt)
    return NOTHING


def _conversion(
    ctx: Context, match: re.Match[str], pending: Iterator[syntax.Expr], values: list[ir.Expr], span: Span
) -> str:
    """Its text in the IR's format. Its value is added to `values`, unless that is a string."""

    def argument() -> syntax.Expr:
        if (node := next(pending, None)) is None:
            raise SourceError(f"the format's '{match[0]}' has no argument", span)
        return node

    if match[0] == "%%":
        return match[0]
    letter, style = match["letter"], match["flags"] + match["width"] + (match["precision"] or "")
    if letter not in (*_INTEGERS, *_FLOATS, "s"):
        raise SourceError(
            f"printf cannot print {match[0]!r}", span, "it prints numbers, and strings in quotes"
        )
    style = re.sub(
        r"\*", lambda _: str(operands.integer_constant(ctx, argument(), "a width or precision")), style
    )
    if ".-" in style or any(len(digits.lstrip("0")) > 3 for digits in re.findall(r"[0-9]+", style)):
        raise SourceError("a width or precision is from 0 to 999", span)
    node = argument()
    if letter == "s":
        if not isinstance(node, syntax.String):
            raise SourceError("'%s' takes a string in quotes", node.span)
        return (f"%{style}s" % node.value).replace("%", "%%")
    value = operands.scalar(ctx, node)
    if value.type.is_float != (letter in _FLOATS):
        hint = "use %g" if value.type.is_float else "use %d"
        raise SourceError(f"'{match[0]}' cannot print {value.type}", node.span, hint)
    if letter == "c":
        value = build.cast(value, ir.U8)
    elif letter in _INTEGERS and (narrow := _NARROWED.get(match["length"])):
        value = build.cast(value, narrow if letter in "di" else narrow.unsigned)
    values.append(ctx.freeze(build.cast(value, value.type.promoted), span, "printed"))
    return f"%{style}{letter}"
