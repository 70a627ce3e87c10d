"""The maths functions that source may call, and those of them that templates/maths.okl can stand in for."""

from kbuild.core.dtypes import F32, F64

_UNARY = (
    *("sqrt", "rsqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "tgamma"),
    *("lgamma", "fabs", "floor", "ceil", "trunc", "round", "rint", "isnan", "isinf"),
)
_BINARY = ("pow", "atan2", "hypot", "fmod", "remainder", "fmin", "fmax", "copysign")
ARITIES = {**dict.fromkeys(_UNARY, 1), **dict.fromkeys(_BINARY, 2), "fma": 3}
BUILTINS = frozenset(ARITIES)
"""The names of `ir.Builtin`, apart from `ir.INTRINSICS`. Operands and result are all f32 or all f64."""
PREDICATES = frozenset(("isnan", "isinf"))
"""The builtins whose result is bool."""
EXTRAS = {
    "maximum": "the greatest of some floats, or NaN if any is",
    "minimum": "the least of some floats, or NaN if any is",
    "quick_max": "the greater of two floats, or either if one is NaN",
    "quick_min": "the lesser of two floats, or either if one is NaN",
    "quick_divide": "a quotient that is off by up to 2 units in the last place",
    "quick_erf": "`erf(x)`, off by up to 2^-10 of its distance from 0, 1 or -1, and a rounding",
    "quick_exp": "`exp(x)` for x <= 0, off by up to |x| units in the last place, and 0 if subnormal",
    "quick_exp2": "`exp2(x)` for x <= 0, off by up to 2 units in the last place, and 0 if subnormal",
}
"""Builtins that source cannot call, and that only some machines have."""

_IN_BOTH = (
    *("exp", "expm1", "log", "log2", "log10", "log1p", "pow", "cbrt", "rsqrt", "hypot", "sin", "cos"),
    *("asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc"),
    *("round", "fmod", "fmin", "fmax", "copysign", "isnan", "isinf"),
)
_IN_F64 = ("exp2", "tan")
LIBRARY = frozenset([(name, F32) for name in _IN_BOTH] + [(name, F64) for name in _IN_BOTH + _IN_F64])
"""The (name, dtype) of each function in templates/maths.okl."""
