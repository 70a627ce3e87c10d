"""Integer expressions as sums, so that two ways of writing one are equal and terms can cancel."""

from kbuild import ir
from kbuild.ir import build

Linear = dict[ir.Expr | None, int]
"""A sum of multiples of expressions that are not sums themselves. None stands for the number 1."""


def add(a: Linear, b: Linear, factor: int) -> Linear:
    total = dict(a)
    for term, multiple in b.items():
        total[term] = total.get(term, 0) + factor * multiple
    return {term: multiple for term, multiple in total.items() if multiple}


def as_linear(expr: ir.Expr) -> Linear:
    match expr:
        case ir.Const():
            return {None: int(expr.value)}
        case ir.Cast() if expr.operand.type.is_integer and expr.type.size_bytes >= 4:
            return as_linear(expr.operand)
        case ir.Unary(op="-"):
            return add({}, as_linear(expr.operand), -1)
        case ir.Binary(
            "+", ir.Binary("/", value, ir.Const(value=int(step))), ir.Cast(ir.Binary(">", rest, zero))
        ) if rest == build.arithmetic("%", value, step) and zero == build.const(0, zero.type):
            # This is how the count of a loop with a step rounds up.
            return as_linear(
                build.arithmetic("/", build.arithmetic("+", build.cast(value, ir.I64), step - 1), step)
            )
        case ir.Binary(op="+" | "-"):
            return add(as_linear(expr.left), as_linear(expr.right), 1 if expr.op == "+" else -1)
        case (
            ir.Binary(op="*", left=ir.Const(value=factor), right=other)
            | ir.Binary(op="*", left=other, right=ir.Const(value=factor))
        ):
            return add({}, as_linear(other), int(factor))
        case ir.Binary(op="/", right=ir.Const(value=divisor)):
            if (dividend := as_linear(expr.left)).keys() <= {None}:
                return as_linear(build.arithmetic("/", dividend.get(None, 0), int(divisor)))
    return {expr: 1}


def as_expression(linear: Linear) -> ir.Expr:
    total: ir.Expr = build.const(linear.get(None, 0), ir.I64)
    for term, multiple in linear.items():
        if term is not None:
            total = build.arithmetic("+", build.arithmetic("*", build.cast(term, ir.I64), multiple), total)
    return total
