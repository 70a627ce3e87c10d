"""The expression of an `#if`, in which every integer is 64 bits wide and an unknown name is 0."""

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build
from kbuild.okl import literals, syntax
from kbuild.okl.lexer import NAME, NUMBER, Token
from kbuild.okl.parse_expressions import OPERATOR_WORDS
from kbuild.okl.parser import Parser


def holds(tokens: list[Token], span: Span) -> bool:
    """The tokens are from `Expander.expand_condition`."""
    numbers = [
        Token(NUMBER, str(int(token.text == "true")), token.span)
        if token.kind == NAME and token.text not in OPERATOR_WORDS
        else token
        for token in tokens
    ]
    parser = Parser(numbers, {}, span)
    node = parser.expression()
    parser.expect_end()
    return _is_true(_value(node, is_live=True))


def _is_true(value: ir.Expr) -> bool:
    return isinstance(value, ir.Const) and value.value != 0


def _widen(value: ir.Expr) -> ir.Expr:
    return build.cast(value, ir.U64 if value.type.is_unsigned else ir.I64)


def _value(node: syntax.Expr, is_live: bool) -> ir.Expr:
    match node:
        case syntax.Number():
            value = literals.number(node.text, node.span, ir.F64)
            if not value.type.is_float:
                is_signed = value.type == ir.U32 and "u" not in node.text.lower()
                return build.cast(value, ir.I64) if is_signed else _widen(value)
        case syntax.Prefix(op="+"):
            return _value(node.operand, is_live)
        case syntax.Prefix(op="-" | "~"):
            return build.unary(node.op, _value(node.operand, is_live))
        case syntax.Prefix(op="!"):
            return ir.Const(int(not _is_true(_value(node.operand, is_live))), ir.I64)
        case syntax.Conditional():
            chosen = _is_true(_value(node.condition, is_live))
            then = _value(node.then, is_live and chosen)
            otherwise = _value(node.otherwise, is_live and not chosen)
            return build.cast(then if chosen else otherwise, build.common_type(then.type, otherwise.type))
        case syntax.Chain():
            return _chain(node, is_live)
    raise SourceError("an #if takes only integers and their operators", node.span)


def _chain(node: syntax.Chain, is_live: bool) -> ir.Expr:
    left = _value(node.first, is_live)
    for op, operand in node.rest:
        is_decided = op.text == ("||" if _is_true(left) else "&&")
        right = _value(operand, is_live and not is_decided)
        if op.text in ("/", "%") and is_live and not _is_true(right):
            raise SourceError("division by zero in #if", op.span)
        left = right if op.text == "," else _widen(build.arithmetic(op.text, left, right))
    return left
