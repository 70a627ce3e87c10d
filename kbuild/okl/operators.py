"""C's operators on values: scalars, vectors lane by lane, and pointers."""

from collections.abc import Callable, Sequence

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build
from kbuild.okl import ctype, memory
from kbuild.okl.context import Context
from kbuild.okl.values import Bundle, Pointer, RValue

_INTEGER_ONLY = frozenset(("%", "&", "|", "^", "<<", ">>", "~"))


def lanewise(
    ctx: Context, function: Callable[..., ir.Expr], operands: Sequence[RValue], span: Span
) -> RValue:
    """Applies a function of scalars. Where there are vectors, each scalar operand serves every lane."""
    widths = set()
    for operand in operands:
        if isinstance(operand.type, ctype.Vector):
            widths.add(operand.type.lanes)
        elif not isinstance(operand.type, ir.Type):
            raise SourceError(f"expected a number or a vector, found {ctype.describe(operand.type)}", span)
    if not widths:
        return function(*operands)
    if len(widths) > 1:
        raise SourceError(f"these vectors have {min(widths)} and {max(widths)} lanes", span)
    width = widths.pop()
    ctx.spend(width, span)
    columns = [o.lanes if isinstance(o, Bundle) else (memory.frozen(ctx, o, span),) * width for o in operands]
    lanes = tuple([function(*row) for row in zip(*columns, strict=True)])
    return Bundle(ctype.Vector(lanes[0].type, width), lanes)


def _refuse_floats(op: str, type: ir.Type, span: Span) -> None:
    if type.is_float:
        raise SourceError(f"'{op}' needs integers, not {type}", span, "use fmod" if op == "%" else None)


def unary(ctx: Context, op: str, operand: RValue, span: Span) -> RValue:
    def apply(value: ir.Expr) -> ir.Expr:
        if op == "~":
            _refuse_floats(op, value.type, span)
        value = build.cast(value, value.type.promoted)
        return value if op == "+" else build.unary(op, value)

    return lanewise(ctx, apply, (operand,), span)


def _scalar(op: str, left: ir.Expr, right: ir.Expr, span: Span) -> ir.Expr:
    if op in _INTEGER_ONLY:
        _refuse_floats(op, left.type, span)
        _refuse_floats(op, right.type, span)
    return build.arithmetic(op, left, right)


def binary(ctx: Context, op: str, left: RValue, right: RValue, span: Span) -> RValue:
    if not isinstance(left, (Pointer, Bundle)) and not isinstance(right, (Pointer, Bundle)):
        return _scalar(op, left, right, span)
    if isinstance(left, Pointer) or isinstance(right, Pointer):
        return _on_pointers(ctx, op, left, right, span)
    if op in build.COMPARISONS:
        raise SourceError("vectors and structs cannot be compared", span, "compare their parts")
    return lanewise(ctx, lambda a, b: _scalar(op, a, b, span), (left, right), span)


def _on_pointers(ctx: Context, op: str, left: RValue, right: RValue, span: Span) -> RValue:
    if op in ("+", "==", "!=") and not isinstance(left, Pointer):
        left, right = right, left
    if op in ("==", "!=") and isinstance(left, Pointer) and memory.is_null(right):
        return memory.is_given(ctx, left) if op == "!=" else build.unary("!", memory.is_given(ctx, left))
    if isinstance(left, Pointer) and op in ("+", "-") and not isinstance(right, (Pointer, Bundle)):
        return memory.advance(ctx, left, right, span, op)
    if isinstance(left, Pointer) and isinstance(right, Pointer) and left.type.target == right.type.target:
        (first, start), (second, end) = left.cells[0], right.cells[0]
        type = ctx.machine.index_type
        a, b = build.cast(start, type), build.cast(end, type)
        if op == "-":
            memory.check_typed(left.type, span)
            stride = ctype.layout(left.type.target)[first.type]
            return build.arithmetic("/", build.binary("-", a, b), stride)
        if op in ("==", "!=") and first is not second:
            targets = build.binary(op, memory.selector(ctx, first), memory.selector(ctx, second))
            return build.binary("&&" if op == "==" else "||", targets, build.binary(op, a, b))
        if op in build.COMPARISONS:
            return build.binary(op, a, b)
    raise SourceError(
        f"'{op}' cannot take {ctype.describe(left.type)} and {ctype.describe(right.type)}", span
    )


def common_type(a: ctype.Type, b: ctype.Type, span: Span) -> ctype.Type:
    """The type of a `?:` with such arms."""
    if a == b:
        return a
    if isinstance(a, ir.Type) and isinstance(b, ir.Type) and ctype.VOID not in (a, b):
        return build.common_type(a, b)
    if isinstance(a, ctype.PointerTo) and isinstance(b, ctype.PointerTo) and a.target == b.target:
        return a if a.is_const else b
    if isinstance(a, ctype.Vector) and isinstance(b, ctype.Vector) and a.lanes == b.lanes:
        return ctype.Vector(build.common_type(a.element, b.element), a.lanes)
    raise SourceError(f"the arms of '?:' are {ctype.describe(a)} and {ctype.describe(b)}", span)
