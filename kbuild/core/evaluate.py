"""What expressions mean. Every rule here is C's, so that a C runtime computes the same values.

Integers are 64-bit, and leaving that range is an error. `/` and `%` truncate towards zero. Floats are
doubles; an operation with one float operand is a float operation.
"""

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial

from kbuild.core.dtypes import DTYPES, I64, Number
from kbuild.core.expr import Apply, Expr, ExprError, Literal, Name, parse, replace, unparse

INT_LIMIT = 2**63


def _divide(a: Number, b: Number) -> Number:
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return a / b if b else a * math.copysign(math.inf, b)


def _remainder(a: Number, b: Number) -> Number:
    if isinstance(a, float) or isinstance(b, float):
        raise TypeError
    return a - _divide(a, b) * b


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, float) or isinstance(exponent, float):
        return MATHS_FUNCTIONS["pow"](base, exponent)
    if exponent < 0:
        raise ExprError(f"a whole number has no power of {exponent}; write the base as {base}.0")
    if exponent >= 64 and abs(base) > 1:
        raise OverflowError
    return int(base**exponent)


def _shift_count(count: int) -> int:
    if not 0 <= count < 64:
        raise OverflowError
    return count


def total_operation(op: str, a: int, b: int) -> int:
    """A kernel's division, remainder or shift, which has a result for all operands once it is wrapped."""
    if op in ("/", "%"):
        return int(OPERATIONS[op](a, b)) if b else 0
    count = b if 0 <= b < 64 else 64
    return a << count if op == "<<" else a >> count


def saturate(value: Number, low: int, high: int) -> int:
    """A kernel's conversion of a float to an integer with these limits."""
    return 0 if value != value else int(min(max(value, low), high))


def _wrapping(function: Callable[..., Number]) -> Callable[..., Number]:
    return lambda *operands: I64.convert(function(*map(operator.index, operands)))


def from_libm(name: str, arity: int) -> Callable[..., float]:
    """Python's own raise where C's give an infinity or a NaN, and lose the sign of zero."""

    def call(*operands: Number) -> float:
        import ctypes

        if len(operands) != arity:
            raise TypeError
        function = ctypes.CDLL(None)[name]
        function.restype = ctypes.c_double
        return float(function(*map(ctypes.c_double, operands)))

    return call


INTEGER_FUNCTIONS: dict[str, Callable[..., Number]] = {
    "ceil_div": lambda a, b: -(-a // b),
    "min": lambda a, *rest: min(a, *rest),
    "max": lambda a, *rest: max(a, *rest),
    "abs": abs,
}
MATHS_OF_TWO = ("pow", "atan2", "fmod")
MATHS_FUNCTIONS = {
    name: from_libm(name, 2 if name in MATHS_OF_TWO else 1)
    for name in (
        *("sqrt", "exp", "log", "log2", "log10", "pow", "sin", "cos", "tan", "asin", "acos", "atan"),
        *("atan2", "tanh", "floor", "ceil", "trunc", "fabs", "fmod"),
    )
}
TOTAL_NAMES = {"/": "total_divide", "%": "total_remainder", "<<": "total_left", ">>": "total_right"}
"""What plans call a kernel's own operators. Their results wrap to i64, as those of the next do."""
WRAPPING_NAMES = {
    "+": "wrapping_add",
    "-": "wrapping_subtract",
    "*": "wrapping_multiply",
    "abs": "wrapping_abs",
}
OPERATIONS: dict[str, Callable[..., Number]] = {
    "+": operator.add,
    "-": lambda a, b=None: -a if b is None else a - b,
    "*": operator.mul,
    "/": _divide,
    "%": _remainder,
    "**": _power,
    "<<": lambda a, b: a << _shift_count(b),
    ">>": lambda a, b: a >> _shift_count(b),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "~": operator.invert,
    "!": operator.not_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    **INTEGER_FUNCTIONS,
    **MATHS_FUNCTIONS,
    **{name: dtype.convert for name, dtype in DTYPES.items()},
    **{name: _wrapping(partial(total_operation, op)) for op, name in TOTAL_NAMES.items()},
    "saturate": saturate,
}
OPERATIONS |= {name: _wrapping(OPERATIONS[op]) for op, name in WRAPPING_NAMES.items()}


def evaluate(expr: Expr | str, values: Mapping[str, Number]) -> Number:
    if isinstance(expr, str):
        expr = parse(expr)
    if isinstance(expr, Literal):
        return expr.value
    if isinstance(expr, Name):
        if expr.name not in values:
            raise ExprError(f"'{expr.name}' has no value")
        return values[expr.name]
    op, operands = expr.op, expr.operands
    if op == "?:":
        return evaluate(operands[1 if evaluate(operands[0], values) else 2], values)
    if op in ("&&", "||"):
        return int((all if op == "&&" else any)(evaluate(operand, values) for operand in operands))
    arguments = [evaluate(operand, values) for operand in operands]
    try:
        result = OPERATIONS[op](*arguments)
        if isinstance(result, int) and not -INT_LIMIT <= result < INT_LIMIT:
            raise OverflowError
    except ZeroDivisionError:
        raise ExprError(f"{unparse(expr)} divides by zero") from None
    except (OverflowError, ValueError):
        raise ExprError(f"{unparse(expr)} does not fit in 64 bits") from None
    except (KeyError, TypeError):
        raise ExprError(f"{unparse(expr)} is not a valid use of '{op}'") from None
    return int(result) if isinstance(result, bool) else result


def simplify(expr: Expr) -> Expr:
    """Works out the parts that need no name, so that `VEC == 1 || n % VEC == 0` may become a number."""
    if not isinstance(expr, Apply):
        return expr
    op, first = expr.op, simplify(expr.operands[0])
    if op == "?:" and isinstance(first, Literal):
        return simplify(expr.operands[1 if first.value else 2])
    if op in ("&&", "||") and _decides(op, first):
        return Literal(int(op == "||"))
    whole = Apply(op, (first, *map(simplify, expr.operands[1:])))
    if all(isinstance(operand, Literal) for operand in whole.operands):
        return Literal(evaluate(whole, {}))
    if op in ("&&", "||") and _decides(op, whole.operands[1]):
        return Literal(int(op == "||"))
    return Literal(0) if op == "%" and whole.operands[1] == Literal(1) else whole


def _decides(op: str, operand: Expr) -> bool:
    return isinstance(operand, Literal) and bool(operand.value) == (op == "||")


def bind(text: str, values: Mapping[str, Number], types: Mapping[str, str]) -> Expr:
    """The expression with the given names and every `sizeof` replaced by numbers."""
    replacements: dict[Expr, Expr] = {Name(name): Literal(value) for name, value in values.items()}
    if "sizeof" in text:
        for name, dtype in {**{name: name for name in DTYPES}, **types}.items():
            replacements[Apply("sizeof", (Name(name),))] = Literal(DTYPES[dtype].size_bytes)
    return replace(parse(text), replacements)
