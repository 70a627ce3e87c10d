"""What operators and maths functions give on constants, which is what they mean in the IR.

It is what C gives, or NumPy where C leaves a result open. Integers wrap, and floats saturate to them.
"""

import math
from collections.abc import Callable, Sequence

from kbuild.core.dtypes import F64, Number
from kbuild.core.evaluate import (
    INTEGER_FUNCTIONS,
    OPERATIONS,
    TOTAL_NAMES,
    from_libm,
    saturate,
    total_operation,
)
from kbuild.ir.nodes import Type

_DOUBLE_DIGITS = 53

_LOGICAL = {"&&": "&", "||": "|"}
# All other functions are the C library's, whose fmin and fmax may give either of two zeros.
_FUNCTIONS: dict[str, Callable[..., Number]] = {
    **INTEGER_FUNCTIONS,
    "fmin": lambda a, b: b if a != a or b < a else a,
    "fmax": lambda a, b: b if a != a or b > a else a,
    "rsqrt": lambda x: OPERATIONS["/"](1.0, call("sqrt", [x])),
    "isnan": math.isnan,
    "isinf": math.isinf,
}


def convert(value: Number, type: Type) -> Number:
    if type.is_integer:
        low, high = type.limits
        if isinstance(value, float):
            return saturate(value, low, high)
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
    if op in TOTAL_NAMES and not type.is_float:
        return total_operation(op, int(a), int(b))
    return OPERATIONS[_LOGICAL.get(op, op)](a, b)


def bitcast(value: Number, source: Type, target: Type) -> Number:
    return target.from_bytes(source.to_bytes(value))


def call(name: str, args: Sequence[Number]) -> Number:
    return (_FUNCTIONS.get(name) or from_libm(name, len(args)))(*args)
