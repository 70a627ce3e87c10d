"""Integer operations in terms that C, its descendants and WGSL all define alike.

In the IR every operation has a result, which `fold` gives. A backend's own may trap, or leave it open.
Operands are used several times here, so they should be variables. Nothing branches, so loops still vectorise.
"""

from kbuild import ir
from kbuild.ir import build

DIVISIONS = ("/", "%")
SHIFTS = ("<<", ">>")
OVERFLOWING = ("+", "-", "*", "<<")


def _unsigned(value: ir.Expr) -> ir.Expr:
    type = value.type.unsigned
    if isinstance(value, ir.Cast) and value.operand.type == type:
        return value.operand
    return build.cast(value, type)


def wrapped(op: str, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    """One of `OVERFLOWING`, modulo 2 to the width. Each operand is used once."""
    return build.cast(build.binary(op, _unsigned(left), right if op == "<<" else _unsigned(right)), left.type)


def negated(value: ir.Expr) -> ir.Expr:
    return wrapped("-", build.const(0, value.type), value)


def magnitude(value: ir.Expr) -> ir.Expr:
    return build.select(build.arithmetic("<", value, 0), negated(value), value)


def divided(op: str, left: ir.Expr, right: ir.Expr, *, by_negative: bool) -> ir.Expr:
    """`by_negative` is whether the divisor may be."""
    zero, one = (build.const(number, left.type) for number in (0, 1))
    is_zero = build.binary("==", right, zero)
    if not by_negative:
        return build.select(
            is_zero, zero, build.binary(op, left, build.builtin("max", (right, one), one.type))
        )
    is_special = build.binary("|", is_zero, build.arithmetic("==", right, -1))
    plain = build.binary(op, left, build.select(is_special, one, right))
    # Dividing by 0 or -1 is multiplying by it. Dividing by 1 leaves no remainder either.
    return build.select(is_special, wrapped("*", left, right), plain) if op == "/" else plain


def shifted(op: str, value: ir.Expr, count: ir.Expr) -> ir.Expr:
    count = _unsigned(count)
    last = build.const(value.type.bits - 1, count.type)
    if op == ">>" and value.type.is_signed:
        return build.binary(op, value, build.builtin("min", (count, last), count.type))
    plain = build.cast(build.binary(op, _unsigned(value), build.binary("&", count, last)), value.type)
    return build.select(build.binary("<=", count, last), plain, build.const(0, value.type))


def saturated(value: ir.Expr, type: ir.Type) -> ir.Expr:
    """A float as an integer of 32 or 64 bits. NaN fails every test. Masks vectorise better than choices."""
    low, high = type.limits
    least, beyond = (build.const(end, value.type) for end in (low, high + 1))
    is_within = build.binary("&", build.binary(">", value, least), build.binary("<", value, beyond))
    result = build.cast(build.select(is_within, value, build.const(0, value.type)), type)
    for test, end, limit in ((">=", beyond, high), ("<=", least, low)):
        mask = build.unary("-", build.cast(build.binary(test, value, end), type))
        result = build.binary("|", result, build.binary("&", mask, build.const(limit, type)))
    return result


def updated(op: str, old: ir.Expr, operand: ir.Expr, expected: ir.Expr | None = None) -> ir.Expr:
    """What an atomic leaves in an element."""
    if expected:
        return build.swapped(old, expected, operand)
    wide = build.cast(old, operand.type)
    if old.type.is_float or op not in (*DIVISIONS, *SHIFTS, *OVERFLOWING):
        return build.combine(op, old, operand)
    if op in DIVISIONS:
        return build.cast(divided(op, wide, operand, by_negative=operand.type.is_signed), old.type)
    return build.cast((shifted if op in SHIFTS else wrapped)(op, wide, operand), old.type)
