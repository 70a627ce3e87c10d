"""Integer operations in terms that C, its descendants and WGSL all define alike.

In the IR every operation has a result, which `fold` gives. A backend's own may trap, or leave it open.
Operands are used several times here, so they should be variables. Nothing branches, so loops still vectorise.
"""

import math

from kbuild import ir
from kbuild.ir import build
from kbuild.ir.program import Machine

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


def at_least(value: ir.Expr, type: ir.Type, machine: Machine) -> ir.Expr:
    """A float that is raised to an integer type's least value, and is 0 in place of NaN."""
    least = build.const(type.limits[0], value.type)
    raised = build.select(build.binary(">", value, least), value, least)
    return build.select(_is_nan(value, machine), build.const(0, value.type), raised)


def saturated(value: ir.Expr, type: ir.Type) -> ir.Expr:
    """Converts what `at_least` gave."""
    assert value.type.format is not None
    high = type.limits[1]
    lost_bits = max(0, high.bit_length() - value.type.format.mantissa_bits - 1)
    greatest = build.const(high >> lost_bits << lost_bits, value.type)
    result = build.cast(build.select(build.binary("<", value, greatest), value, greatest), type)
    is_beyond = build.binary(">", value, greatest) if lost_bits else build.FALSE
    return build.select(is_beyond, build.const(high, type), result)


def _is_nan(value: ir.Expr, machine: Machine) -> ir.Expr:
    if ("isnan", value.type) not in machine.emulated:
        return build.binary("!=", value, value)
    bits = build.builtin("bitcast", (build.cast(value, ir.F32),), ir.U32)
    infinity = build.builtin("bitcast", (build.const(math.inf, ir.F32),), ir.U32)
    return build.binary(">", build.arithmetic("&", bits, ir.I32.limits[1]), infinity)


def updated(op: str, old: ir.Expr, operand: ir.Expr) -> ir.Expr:
    """What an atomic leaves in an element."""
    wide = build.cast(old, operand.type)
    if old.type.is_float or op not in (*DIVISIONS, *SHIFTS, *OVERFLOWING):
        return build.combine(op, old, operand)
    if op in DIVISIONS:
        return build.cast(divided(op, wide, operand, by_negative=operand.type.is_signed), old.type)
    return build.cast((shifted if op in SHIFTS else wrapped)(op, wide, operand), old.type)
