"""The derivative of each operation on single values."""

import math
from collections.abc import Callable, Sequence

from kbuild import ir
from kbuild.tensor import graph
from kbuild.tensor.gradient.adjoints import Adjoint
from kbuild.tensor.graph import Node

Factors = Sequence[Node | float]

_STEPS = ("floor", "ceil", "trunc", "round", "rint")
_ERF_SLOPE = 2 / math.sqrt(math.pi)
# The asymptotic series of digamma: B(2k) / 2k, for Bernoulli's numbers. From 8 on it is good to 1e-13.
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760)
_DIGAMMA_SHIFT = 8


def _like(number: float, other: Node) -> Node:
    return graph.const(number, other.type)


def _call(name: str, *args: Node) -> Node:
    return graph.call(name, args, args[0].type)


def _reciprocal(x: Node) -> Node:
    return _like(1, x) // x


def _one_minus_square(x: Node) -> Node:
    return (_like(1, x) - x) * (x + 1)


def _gaussian(x: Node) -> Node:
    return _call("exp", graph.unary("-", x * x))


def _sign(x: Node) -> Node:
    return graph.cast(_like(0, x) < x, x.type) - graph.cast(x < 0, x.type)


def _digamma(x: Node) -> Node:
    is_reflected = x < _like(0.5, x)
    near = graph.select(is_reflected, _like(1, x) - x, x)
    far, series = near + _DIGAMMA_SHIFT, _like(0, x)
    for coefficient in reversed(_DIGAMMA_SERIES):
        series = (series + _like(coefficient, x)) * _reciprocal(far * far)
    value = _call("log", far) - _like(0.5, x) // far - series
    for step in range(_DIGAMMA_SHIFT):
        value -= _reciprocal(near + step)
    pi = _like(math.pi, x)
    return graph.select(is_reflected, value - pi // _call("tan", pi * (x - _call("rint", x))), value)


# The factors of each slope, from the operand and the result.
_SLOPES: dict[str, Callable[[Node, Node], Factors]] = {
    "sqrt": lambda x, y: [_like(0.5, y) // y],
    "rsqrt": lambda x, y: [-0.5, y, y, y],
    "cbrt": lambda x, y: [_reciprocal(y * y * 3)],
    "exp": lambda x, y: [y],
    "exp2": lambda x, y: [math.log(2), y],
    "expm1": lambda x, y: [_call("exp", x)],
    "log": lambda x, y: [_reciprocal(x)],
    "log2": lambda x, y: [_like(1 / math.log(2), x) // x],
    "log10": lambda x, y: [_like(1 / math.log(10), x) // x],
    "log1p": lambda x, y: [_reciprocal(x + 1)],
    "sin": lambda x, y: [_call("cos", x)],
    "cos": lambda x, y: [graph.unary("-", _call("sin", x))],
    "tan": lambda x, y: [y * y + 1],
    "asin": lambda x, y: [_call("rsqrt", _one_minus_square(x))],
    "acos": lambda x, y: [-1, _call("rsqrt", _one_minus_square(x))],
    "atan": lambda x, y: [_reciprocal(x * x + 1)],
    "sinh": lambda x, y: [_call("cosh", x)],
    "cosh": lambda x, y: [_call("sinh", x)],
    "tanh": lambda x, y: [_one_minus_square(y)],
    "asinh": lambda x, y: [_call("rsqrt", x * x + 1)],
    "acosh": lambda x, y: [_call("rsqrt", (x - 1) * (x + 1))],
    "atanh": lambda x, y: [_reciprocal(_one_minus_square(x))],
    "erf": lambda x, y: [_ERF_SLOPE, _gaussian(x)],
    "erfc": lambda x, y: [-_ERF_SLOPE, _gaussian(x)],
    "lgamma": lambda x, y: [_digamma(x)],
    "tgamma": lambda x, y: [y, _digamma(x)],
}


def of_operands(
    one: Node, adjoint: Adjoint, is_active: Callable[[Node], bool], may_overflow: Callable[[Node], bool]
) -> Sequence[Adjoint | None] | None:
    """What the operation's adjoint adds to that of each operand. None if there is no rule for it."""
    match one.kind, one.data, one.args:
        case "cast", _, _:
            return [adjoint]
        case "select", _, (condition, _, _):
            return [None, adjoint.where(condition), adjoint.where(graph.unary("!", condition))]
        case "unary", "-", _:
            return [adjoint.negated()]
        case "binary", "+" | "-", _:
            return [adjoint, adjoint if one.data == "+" else adjoint.negated()]
        case "binary", "*", (a, b):
            return [adjoint.times(2, a), None] if a is b else [adjoint.times(b), adjoint.times(a)]
        case "binary", "/", (a, b):
            share = adjoint.times(_reciprocal(b))
            # As in a sigmoid far to the left, where the slope of the divisor is infinite too.
            is_finite = [graph.unary("!", graph.call("isinf", [b], ir.BOOL))] * may_overflow(b)
            return [share, share.times(a * _reciprocal(b)).negated().where(*is_finite)]
        case "call", name, (x,) if name in _SLOPES:
            return [adjoint.times(*_SLOPES[name](x, one))]
        case "call", name, _ if name in _STEPS:
            return [None]
        case "call", "fabs", (x,):
            return [adjoint.times(_sign(x)).where(graph.binary("!=", x, 0))]
        case "call", "fmax" | "fmin", _:
            return _of_extreme(one, adjoint, all(map(is_active, one.args)))
        case "call", "fma", (a, b, _):
            return [adjoint.times(b), adjoint.times(a), adjoint]
        case "call", "pow", _:
            return _of_power(one, adjoint)
        case "call", "atan2", (a, b):
            share = adjoint.times(_reciprocal(a * a + b * b))
            return [share.times(b), share.times(a).negated()]
        case "call", "hypot", _:
            return [adjoint.times(arg // one).where(graph.binary("!=", one, 0)) for arg in one.args]
        case "call", "fmod" | "remainder", (a, b):
            return [adjoint, adjoint.times(_call("rint", (one - a) // b))]
        case "call", "copysign", (a, _):
            return [adjoint.times(_sign(a), _sign(one)), None]
    return None


def _of_extreme(one: Node, adjoint: Adjoint, is_shared: bool) -> list[Adjoint]:
    """Two operands share a tie. Against a constant there is no slope at a tie, as for a ReLU at 0."""
    pairs = (one.args, one.args[::-1])
    if is_shared:
        share = graph.select(graph.binary("==", *one.args), _like(0.5, one), _like(1, one))
        return [adjoint.times(share).where(graph.binary("==", one, own)) for own, _ in pairs]
    return [adjoint.where(graph.binary("!=", one, other)) for _, other in pairs]


def _of_power(one: Node, adjoint: Adjoint) -> list[Adjoint]:
    base, exponent = one.args
    less = exponent - 1
    lower = base * base if graph.is_const(less, 2) else _call("pow", base, less)
    return [
        adjoint.times(exponent, lower).where(graph.binary("!=", exponent, 0)),
        adjoint.times(one, _call("log", base)).where(graph.binary("!=", base, 0)),
    ]
