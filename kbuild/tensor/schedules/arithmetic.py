"""One operation of the graph as IR, from plainer ones where the machine lacks it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from kbuild import ir
from kbuild.core.errors import Unsupported
from kbuild.ir import build, maths, rewrite
from kbuild.ir.program import Machine
from kbuild.okl import library
from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Node

_CHEAP = (
    "bitcast",
    "fabs",
    "fmin",
    "fmax",
    "fma",
    "copysign",
    "maximum",
    "minimum",
    "quick_max",
    "quick_min",
)


def expansion(one: Node, machine: Machine) -> Node | None:
    """The same value from plainer operations, if the IR cannot simply say it."""
    if one.kind == "binary" and one.data == "&&" and machine.serial:
        return _in_one_comparison(*one.args)
    if (
        one.kind == "call"
        and one.data in ("exp", "exp2", "quick_exp")
        and (exact := _uncontracted(one.args[0]))
    ):
        return graph.call(one.data, [exact], one.type)
    if one.kind != "call" or one.data not in maths.EXTRAS:
        return None
    is_native = (one.data, one.type) in machine.extras
    if one.data == "quick_exp" and not (is_native or machine.serial):
        return graph.call("exp2", [one.args[0] * graph.const(math.log2(math.e), one.type)], one.type)
    if one.data == "quick_exp2" and not is_native:
        return graph.call("exp2", one.args, one.type)
    if one.data in ("quick_max", "quick_min") and not is_native:
        name = one.data.replace("quick_", "f")
        if not machine.serial and (name, one.type) not in machine.emulated:
            return graph.call(name, one.args, one.type)
        return graph.select(graph.binary(">" if name == "fmax" else "<", *one.args), *one.args)
    if one.data not in ("maximum", "minimum") or (is_native and len(one.args) == 2):
        return None
    if is_native:
        return tree(lambda a, b: graph.call(one.data, [a, b], one.type), one.args)

    if len(one.args) == 2:
        a, b = one.args
        beats = graph.binary(">" if one.data == "maximum" else "<", a, b)
        return graph.select(graph.binary("||", beats, graph.call("isnan", [a], ir.BOOL)), a, b)
    # A sum of magnitudes is NaN just if one of them is, which is cheaper to find than by testing each.
    total = tree(Node.__add__, [graph.call("fabs", [arg], one.type) for arg in one.args])
    best = tree(lambda a, b: graph.call(f"quick_{one.data[:3]}", [a, b], one.type), one.args)
    return graph.select(graph.call("isnan", [total], ir.BOOL), total, best)


def _uncontracted(value: Node) -> Node | None:
    """`a * b - m` must be 0 where `m` is that product, as at a softmax's greatest term.

    A compiler makes it one FMA, which gives the product's rounding error. Of a large one, `exp` overflows.
    """
    if value.kind != "binary" or value.data != "-":
        return None
    product, other = value.args
    if product.kind != "binary" or product.data != "*" or other.is_uniform:
        return None
    return graph.select(graph.binary("==", product, other), other - other, value)


def tree(combine: Callable[[Node, Node], Node], values: Sequence[Node]) -> Node:
    """In this order the operations do not wait for each other."""
    half = len(values) // 2
    return combine(tree(combine, values[:half]), tree(combine, values[half:])) if half else values[0]


def _in_one_comparison(first: Node, second: Node) -> Node | None:
    """`k >= 0 && k < n` is one unsigned test, but a C compiler does not know that no size is negative."""
    rest, first = first.args if first.kind == "binary" and first.data == "&&" else (graph.TRUE, first)
    if second.kind != "binary" or second.data != "<" or not second.args[0].type.is_signed:
        return None
    value, end = second.args
    size = end.args[0] if end.kind == "cast" and end.args[0].type.bits < end.type.bits else end
    if first is not graph.binary(">=", value, 0) or polynomial.at_least_zero(size) is not size:
        return None
    return graph.binary("&&", rest, graph.cast(value, end.type.unsigned) < graph.cast(end, end.type.unsigned))


def is_costly(value: Node) -> bool:
    """Whether it is a call that is worth keeping the result of."""
    return value.kind == "call" and value.type.is_float and value.data not in _CHEAP


def operation(one: Node, args: Sequence[ir.Expr], machine: Machine) -> ir.Expr:
    match one.kind:
        case "const":
            return ir.Const(one.data, one.type)
        case "cast":
            return build.cast(args[0], one.type)
        case "unary":
            return build.unary(one.data, args[0])
        case "binary":
            # Every operand is safe to compute, and a short circuit would be a branch.
            return build.binary({"&&": "&", "||": "|"}.get(one.data, one.data), args[0], args[1])
        case "select":
            return build.select(*args)
        case "apply":
            return ir.Call(_with_library(one.data, machine), tuple(args), one.type)
    assert one.kind == "call", f"a {one.kind} has no value here"
    return _emulated(ir.Builtin(one.data, tuple(args), one.type), machine)


def _emulated(value: ir.Expr, machine: Machine) -> ir.Expr:
    if not isinstance(value, ir.Builtin):
        return value
    type = value.args[0].type
    is_missing = value.name in maths.EXTRAS and (value.name, value.type) not in machine.extras
    if not is_missing and (value.name, type) not in machine.emulated:
        return value
    if not is_missing and (value.name, type) not in maths.LIBRARY:
        raise Unsupported(f"this target has no {value.name} in {type}")
    return ir.Call(library.function(value.name, type, machine), value.args, value.type)


@lru_cache(maxsize=64)
def _with_library(function: ir.Function, machine: Machine) -> ir.Function:
    """A body is read once for all machines, so its maths is not yet any machine's."""
    return replace(function, body=rewrite.everywhere(function.body, lambda one: _emulated(one, machine)))


def reciprocal(division: Node) -> tuple[Node, Node] | None:
    """The factor and the shift that stand for a u32 divisor, if the host knows it and it is never 0.

    This is the method of Granlund and Montgomery, which is exact for every dividend.
    """
    if division.kind != "binary" or division.data != "/" or division.type != ir.U32 or division.is_uniform:
        return None
    divisor = division.args[1]
    is_positive = divisor.kind == "call" and divisor.data == "max" and graph.is_const(divisor.args[1], 1)
    if not (is_positive and divisor.is_uniform) or graph.find("scalar", divisor):
        return None
    wide, bits = graph.cast(divisor, ir.I64), graph.call("log2", [graph.cast(divisor, ir.F64)], ir.F64)
    shift = graph.cast(graph.call("ceil", [bits], ir.F64), ir.I64)
    factor = (graph.binary("<<", graph.const(1, ir.I64), shift) - wide) * 2**ir.U32.bits // wide + 1
    return graph.cast(factor, ir.U32), graph.cast(shift, ir.U32)


def times_reciprocal(dividend: Node, factor: Node, shift: Node) -> Node:
    wide = graph.cast(dividend, ir.U64)
    high = graph.binary(">>", wide * graph.cast(factor, ir.U64), ir.U32.bits)
    return graph.cast(graph.binary(">>", high + wide, graph.binary("&", shift, ir.U64.bits - 1)), ir.U32)
