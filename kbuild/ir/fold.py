"""What operators and maths functions give on constants, as C computes them.

Where C leaves a result undefined (division by zero, a shift past the width, a float out of an integer's
range) some value is chosen, because such code may never run and WGSL would reject it unfolded.
"""

import math
import operator
from collections.abc import Callable, Sequence

from kbuild.core.dtypes import F64, Number
from kbuild.ir.nodes import Type

_DOUBLE_DIGITS = 53

COMPARISONS: dict[str, Callable[[Number, Number], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_PLAIN: dict[str, Callable[[Number, Number], Number]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "&&": operator.and_,
    "||": operator.or_,
    **COMPARISONS,
}


def convert(value: Number, type: Type) -> Number:
    if type.is_integer:
        low, high = type.limits
        if isinstance(value, float):
            return 0 if value != value else int(min(max(value, low), high))
        return int(value) if low <= value <= high else (value - low) % (high - low + 1) + low
    if isinstance(value, int) and type != F64:
        value = _round_to_odd(value)
    return type.convert(value)


def _round_to_odd(value: int) -> int:
    """Keeps an integer from being rounded twice on its way through a double."""
    excess = value.bit_length() - _DOUBLE_DIGITS
    return value if excess <= 0 or value % (1 << excess) == 0 else (value >> excess | 1) << excess


def binary(op: str, a: Number, b: Number, type: Type) -> Number:
    """The exact result, not yet converted. `type` is the left operand's."""
    if op in _PLAIN:
        return _PLAIN[op](a, b)
    if isinstance(a, float) or isinstance(b, float):
        return a / b if b else a * math.copysign(math.inf, b)
    if op in ("<<", ">>"):
        count = b % type.bits
        return a << count if op == "<<" else a >> count
    if b == 0:
        return 0
    quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return quotient if op == "/" else a - quotient * b


def bitcast(value: Number, source: Type, target: Type) -> Number:
    return target.from_bytes(source.to_bytes(value))


def _whole(function: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(function(x), x) if math.isfinite(x) else x


def _round_half_away(x: float) -> int:
    return math.floor(abs(x)) + (abs(x) % 1 >= 0.5)


def _fma(a: float, b: float, c: float) -> float:
    from fractions import Fraction

    if not all(map(math.isfinite, (a, b, c))) or a * b == 0:
        return a * b + c
    return float(Fraction(a) * Fraction(b) + Fraction(c))


_FUNCTIONS: dict[str, Callable[..., Number]] = {
    "min": min,
    "max": max,
    "abs": abs,
    "fmin": lambda a, b: b if a != a or b < a else a,
    "fmax": lambda a, b: b if a != a or b > a else a,
    "rsqrt": lambda x: 1 / math.sqrt(x),
    "fma": _fma,
    "floor": _whole(math.floor),
    "ceil": _whole(math.ceil),
    "trunc": _whole(math.trunc),
    "rint": _whole(round),
    "round": _whole(_round_half_away),
    "tgamma": math.gamma,
}
# NumPy follows C at poles and overflows, where `math` raises. It is imported only then.
_NUMPY_NAMES = {"pow": "power", "remainder": "fmod"}


def call(name: str, args: Sequence[Number]) -> Number:
    try:
        return (_FUNCTIONS.get(name) or getattr(math, name))(*args)
    except (ValueError, OverflowError, ZeroDivisionError) as error:
        return _exceptional(name, args, isinstance(error, OverflowError))


def _exceptional(name: str, args: Sequence[Number], overflowed: bool) -> float:
    import numpy as np

    if name == "rsqrt":
        return math.copysign(math.inf, args[0]) if args[0] == 0 else math.nan
    if name == "fma":
        return args[0] * args[1] + args[2]
    function = getattr(np, _NUMPY_NAMES.get(name, name), None)
    if function is None:
        return math.inf if overflowed or name == "lgamma" else math.nan
    with np.errstate(all="ignore"):
        return float(function(*args))
