"""Constraints over whole arrays of values at once, which is what finds the few points of a tight space."""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from kbuild.core.dtypes import Number
from kbuild.core.evaluate import evaluate
from kbuild.core.expr import Apply, Expr, ExprError, Literal, Name


def _divide(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b if np.result_type(a, b).kind == "i" else np.divide(a, b)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": lambda a, b=None: -a if b is None else a - b,
    "*": np.multiply,
    "/": _divide,
    "%": np.fmod,
    "ceil_div": lambda a, b: -np.floor_divide(-a, b),
    "min": lambda *operands: reduce(np.minimum, operands),
    "max": lambda *operands: reduce(np.maximum, operands),
}
_LOGIC: dict[str, Callable[..., Any]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "!": np.logical_not,
    "&&": np.logical_and,
    "||": np.logical_or,
    "?:": np.where,
}


def holds(condition: Expr, values: Mapping[str, Any]) -> Any:
    """The arrays broadcast. Where `evaluate` would raise, the answer may be either."""
    with np.errstate(all="ignore"):
        return np.asarray(_value(condition, values), bool)


def _value(expr: Expr, values: Mapping[str, Any]) -> Any:
    if not isinstance(expr, Apply):
        return np.asarray(values[expr.name] if isinstance(expr, Name) else expr.value)
    operands = [_value(one, values) for one in expr.operands]
    if expr.op in _LOGIC:
        return _LOGIC[expr.op](*operands)
    operands = [one.astype(int) if one.dtype == bool else one for one in operands]
    if expr.op in _ARITHMETIC:
        return _ARITHMETIC[expr.op](*operands)
    # The rarer operations go by a table of each operand's different values.
    own, places = zip(*(np.unique(one, return_inverse=True) for one in operands), strict=True)
    table = np.frompyfunc(partial(_applied, expr.op), len(own), 1)(*np.ix_(*own))
    return np.array(table.tolist())[places]


def _applied(op: str, *operands: Number) -> Number:
    try:
        return evaluate(Apply(op, tuple(map(Literal, operands))), {})
    except ExprError:
        return 0
