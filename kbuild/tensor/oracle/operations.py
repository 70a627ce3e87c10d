"""C's operators and functions on NumPy arrays. f32 and f64 values are both held as f64."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbuild import ir

Array = NDArray[Any]

_PLAIN: dict[str, Callable[..., Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "&&": np.logical_and,
    "||": np.logical_or,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_UNARY: dict[str, Callable[..., Array]] = {"-": np.negative, "~": np.invert, "!": np.logical_not}


def held_as(type: ir.Type) -> np.dtype[Any]:
    return np.dtype(np.float64) if type == ir.F32 else type.numpy()


def rounded(value: Array) -> Array:
    return value.astype(np.float32).astype(np.float64)


def cast(value: Array, source: ir.Type, type: ir.Type) -> Array:
    if type.is_narrow_float:
        return value.astype(np.float32).astype(type.numpy())
    if source.is_narrow_float or (source == ir.F64 and type == ir.F32):
        return rounded(value)
    if source.is_float and type.is_integer:
        low, high = type.limits
        inside = np.clip(np.nan_to_num(value.astype(float)), low, np.nextafter(float(high + 1), 0)).astype(
            type.numpy()
        )
        return np.asarray(np.where(value >= high, type.numpy().type(high), inside))
    return value.astype(held_as(type))


def unary(op: str, value: Array) -> Array:
    return _UNARY[op](value)


def binary(op: str, left: Array, right: Array, type: ir.Type) -> Array:
    """`type` is the left operand's."""
    if op in _PLAIN:
        return _PLAIN[op](left, right)
    if type.is_float:
        return np.asarray(left / right)
    if op in ("<<", ">>"):
        is_within = (right >= 0) & (right < type.bits)
        count = np.where(is_within, right, type.bits).astype(left.dtype)
        return np.asarray(left << count if op == "<<" else left >> count)
    rest = np.fmod(left, right)
    return np.asarray(rest if op == "%" else (left - rest) // right)


def _each_distinct(function: Callable[..., float]) -> Callable[..., Array]:
    """For what NumPy lacks. Test inputs repeat, so each value is worked out once."""

    def safely(*args: float) -> float:
        try:
            return function(*args)
        except OverflowError:
            return math.inf
        except ValueError:
            return math.inf if function is math.lgamma else math.nan

    def apply(*args: Array) -> Array:
        if len(args) > 1:
            return np.asarray(np.vectorize(safely, otypes=[float])(*args))
        distinct, places = np.unique(args[0], return_inverse=True)
        each = function if function in (math.erf, math.erfc) else safely
        return np.fromiter(map(each, distinct.tolist()), float, distinct.size)[places].reshape(args[0].shape)

    return apply


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: _each_distinct(getattr(math, name)) for name in ("erf", "erfc", "lgamma", "remainder")},
    "tgamma": _each_distinct(math.gamma),
    "min": np.minimum,
    "max": np.maximum,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": lambda x: np.trunc(x) + np.copysign(np.abs(x - np.trunc(x)) >= 0.5, x),
    "fma": lambda a, b, c: a * b + c,
}


def call(name: str, args: Sequence[Array], source: ir.Type, type: ir.Type) -> Array:
    """`source` is the first operand's type."""
    if name == "bitcast":
        return np.asarray(args[0]).astype(source.numpy()).view(type.numpy()).astype(held_as(type))
    return np.asarray((_FUNCTIONS.get(name) or getattr(np, name))(*args))
