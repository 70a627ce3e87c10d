"""Works out a call's output shapes from lengths that may be a tracing compiler's symbols.

Only what is linear stays symbolic. Anything else turns its symbols into numbers, which makes the compiler
specialise on them. Nothing is checked here: the real call does that.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kbuild.core import expr
from kbuild.core.evaluate import evaluate
from kbuild.core.signature import Argument
from kbuild.runtime import shapes

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "ceil_div": lambda a, b: (a + b - 1) // b,
}


def value_of(node: expr.Expr, values: Mapping[str, Any]) -> Any:
    if isinstance(node, expr.Name):
        return values[node.name]
    if isinstance(node, expr.Apply) and len(node.operands) == 2:
        a, b = (value_of(operand, values) for operand in node.operands)
        if node.op in _OPERATIONS and (node.op != "ceil_div" or b > 0):
            return _OPERATIONS[node.op](a, b)
        # Python rounds down and C towards zero, which is the same for these.
        if node.op in ("/", "%") and a >= 0 and b > 0:
            return a // b if node.op == "/" else a % b
    return evaluate(node, {name: int(values[name]) for name in expr.names(node)})


def _is_linear(node: expr.Expr, name: str) -> bool:
    if not isinstance(node, expr.Apply) or name not in expr.names(node):
        return True
    with_name = [operand for operand in node.operands if name in expr.names(operand)]
    keeps_linear = node.op in ("+", "-") or (node.op == "*" and len(with_name) == 1)
    return keeps_linear and all(_is_linear(operand, name) for operand in with_name)


def _solve(text: str, name: str, length: Any, known: Mapping[str, Any]) -> Any:
    node = expr.parse(text)
    if text == name:
        return length
    if not _is_linear(node, name):
        numbers = {other: int(known[other]) for other in expr.names(node) if other != name}
        return shapes.solve(text, name, int(length), numbers)
    offset = value_of(node, {**known, name: 0})
    slope = value_of(node, {**known, name: 1}) - offset
    return (length - offset) // slope if slope > 0 else None


def infer(arrays: Sequence[tuple[Argument, tuple[Any, ...]]], given: Mapping[str, Any]) -> dict[str, Any]:
    return shapes.infer([(arg, shape) for arg, shape in arrays if arg.shape], given, _solve)


def shape_of(arg: Argument, values: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(value_of(expr.parse(axis), values) for axis in arg.shape)
