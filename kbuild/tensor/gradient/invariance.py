"""Finds the maxima that only keep an exponential in range, as in a softmax. They take no gradient.

It follows what adding `d` to one would do: other values gain `rate * d`, or are scaled by `exp(rate * d)`.
The maximum does not matter if that leaves the outputs as they are.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import Assign, Tensor

# Rates are exact fractions, in which an unknown factor stands as a large number of its own.
_LOG_2 = Fraction(2**61 - 1)
_MAX_FACTOR_DEPTH = 8


class _Effect(NamedTuple):
    kind: Literal["zero", "none", "shift", "scale", "other"]
    """A value that is `zero` is also scaled at any rate."""
    rate: Fraction = Fraction(0)
    at: tuple[Node, ...] = ()
    """The subscripts of the element that `d` is added to."""

    @property
    def is_none(self) -> bool:
        return self.kind in ("zero", "none")

    def times(self, factor: Fraction | int, kind: Literal["shift", "scale"] | None = None) -> "_Effect":
        return _Effect(kind or self.kind, self.rate * factor, self.at) if self.rate * factor else _NONE


_ZERO, _NONE, _OTHER = _Effect("zero"), _Effect("none"), _Effect("other")


def is_cancelled(changed: Assign, assigns: Sequence[Assign], outputs: Collection[Tensor]) -> bool:
    """Whether the outputs are the same whatever values this assignment gives."""
    known: dict[Tensor, tuple[Assign, _Effect]] = {}
    for assign in assigns:
        effects, axes = dict[Node, _Effect](), assign.axes
        for one in graph.walk(*assign.nodes):
            args = [effects[arg] for arg in one.args]
            effects[one] = (
                _of_read(one, args, known, axes) if one.kind == "read" else _of_operation(one, args)
            )
        effect, *others = (effects[one] for one in assign.nodes)
        if assign.previous:
            others += [effect, known[assign.previous][1] if assign.previous in known else _NONE]
            effect = _NONE
        effect = _Effect("shift", Fraction(1), assign.indices) if assign is changed else effect
        known[assign.tensor] = assign, effect if all(one.is_none for one in others) else _OTHER
    return all(known[one][1].is_none for one in outputs if one in known)


def _of_read(
    read: Node,
    args: Sequence[_Effect],
    known: Mapping[Tensor, tuple[Assign, _Effect]],
    axes: Mapping[Node, Range],
) -> _Effect:
    if not all(one.is_none for one in args):
        return _OTHER
    if read.data not in known:
        return _NONE
    (assign, effect), subscripts = known[read.data], read.args[1:]
    if not effect.rate:
        return effect
    pairs = zip(subscripts, assign.ranges, strict=True)
    is_in_range = all(at in axes and polynomial.are_equal(axes[at].high, own.high) for at, own in pairs)
    if effect.kind == "shift" and not is_in_range:
        return _OTHER
    values = dict(zip(assign.indices, subscripts, strict=True))
    return effect._replace(at=tuple(graph.substitute(at, values) for at in effect.at))


def _of_operation(one: Node, args: Sequence[_Effect]) -> _Effect:
    if all(arg.is_none for arg in args):
        return _ZERO if graph.is_const(one, 0) or (one.kind == "cast" and args[0] == _ZERO) else _NONE
    if _OTHER in args or not one.type.is_float:
        return _OTHER
    first, last = args[0], args[-1]
    match one.kind, one.data, first.kind:
        case "cast", _, _:
            return first
        case "unary", "-", _:
            return first.times(-1) if first.kind == "shift" else first
        case "select", _, "none" | "zero":
            return _alike(args[1], last)
        case "reduce", _, "scale" if one.data.op == "sum" and all(arg.is_none for arg in args[1:]):
            return first if all(at.free <= one.free for at in first.at) else _OTHER
        case "binary", "+" | "-", _:
            is_scaled = "scale" in (first.kind, last.kind)
            return (
                _alike(first, last) if is_scaled else _added(first, last.times(-1 if one.data == "-" else 1))
            )
        case "binary", "*" | "/", _:
            return _of_product(one, first, last)
        case "call", "exp" | "exp2", "shift":
            return first.times(_LOG_2 if one.data == "exp2" else 1, "scale")
        case "call", "log" | "log2", "scale":
            return first.times(1 / _LOG_2 if one.data == "log2" else 1, "shift")
    return _OTHER


def _alike(a: _Effect, b: _Effect) -> _Effect:
    if _ZERO in (a, b) and "shift" not in (a.kind, b.kind):
        return b if a == _ZERO else a
    return a if a == b else _OTHER


def _added(a: _Effect, b: _Effect) -> _Effect:
    if a.is_none or b.is_none:
        return b if a.is_none else a
    return a._replace(rate=a.rate + b.rate).times(1) if (a.kind, a.at) == (b.kind, b.at) else _OTHER


def _of_product(one: Node, a: _Effect, b: _Effect) -> _Effect:
    power = 1 if one.data == "*" else -1
    if "shift" not in (a.kind, b.kind):
        return _added(a, b.times(power))
    shifted, other, factor = (b, a, one.args[0]) if b.kind == "shift" and power > 0 else (a, b, one.args[1])
    return shifted.times(_stand_in(factor) ** power) if other.is_none and not factor.free else _OTHER


def _stand_in(factor: Node, depth: int = _MAX_FACTOR_DEPTH) -> Fraction:
    """It is never 0."""
    if factor.kind == "const" and factor.data and math.isfinite(factor.data):
        return Fraction(factor.data)
    if depth and factor.kind == "binary" and factor.data in ("*", "/") and factor.type.is_float:
        a, b = (_stand_in(arg, depth - 1) for arg in factor.args)
        return a * b if factor.data == "*" else a / b
    return Fraction(id(factor))
