"""Works out a call's output shapes from lengths that may be a tracing compiler's symbols.

Only what is linear stays symbolic. Anything else turns its symbols into numbers, which makes the compiler
specialise on them, and then the core works the shapes out. Nothing is checked here: the real call does that.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kbuild.core import expr
from kbuild.core.errors import ArgumentError
from kbuild.core.evaluate import evaluate
from kbuild.core.signature import Argument
from kbuild.runtime.dispatch import Dispatcher, Stage
from kbuild.runtime.dlpack import ArrayInfo

Shape = tuple[Any, ...]
Known = Sequence[tuple[Argument, Shape]]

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
        return None
    offset = value_of(node, {**known, name: 0})
    slope = value_of(node, {**known, name: 1}) - offset
    return (length - offset) // slope if slope > 0 else None


def _as_declared(arg: Argument, shape: Shape) -> Shape:
    count = len(shape) - len(arg.shape) + 1
    if (
        count != 1
        and len(arg.shape) > 1
        and (arg.leading_axes == "none" or count < (arg.leading_axes == "extra"))
    ):
        raise ArgumentError(f"'{arg.name}' has the shape {shape}, and must be {arg.spelled_shape}")
    return folded(shape, len(arg.shape))


def folded(shape: Sequence[Any], rank: int) -> Shape:
    """With its leading axes as one."""
    count = len(shape) - rank + 1
    return (math.prod(shape[:count]), *shape[count:])


def infer(arrays: Known, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given values, and every name that the shapes determine linearly."""
    known = dict(given)
    axes = [
        pair
        for arg, own in arrays
        if arg.shape
        for pair in zip(arg.shape, _as_declared(arg, own), strict=True)
    ]
    axes.sort(key=lambda pair: not pair[0].isidentifier())
    for _ in axes:
        for text, length in axes:
            unknown = [name for name in expr.names(expr.parse(text)) if name not in known]
            if len(unknown) == 1 and (value := _solve(text, unknown[0], length, known)) is not None:
                known[unknown[0]] = value
    return known


def _output_shape(arg: Argument, arrays: Known, values: Mapping[str, Any]) -> Shape:
    """It gets the leading axes back, and with one axis it takes the rank of the array that gave its size."""
    declared = tuple(value_of(expr.parse(axis), values) for axis in arg.shape)
    has_extra = any(one.leading_axes == "extra" and len(own) > len(one.shape) > 1 for one, own in arrays)
    leading = [
        one for one, _ in arrays if one.leading_axes == "any" or (one.leading_axes == "extra" and has_extra)
    ]
    for other, shape in arrays:
        if other in leading and arg.leading_axes != "none" and other.shape[0] == arg.shape[0]:
            return (*shape[: len(shape) - len(other.shape) + 1], *declared[1:])
    return next((own for one, own in arrays if one.shape == arg.shape != () and one not in leading), declared)


def outputs(
    dispatcher: Dispatcher,
    inputs: Mapping[str, tuple[Shape, str]],
    given: Mapping[str, Any],
    concrete: Callable[[Any], Any],
) -> dict[str, tuple[Shape, str]]:
    """The shape and the dtype of each, from those of the inputs. `concrete` makes a symbol a number."""
    signature, made = (
        dispatcher.record.signature,
        [one for one in dispatcher.record.signature.arrays if one.role == "out"],
    )
    known = [(arg, inputs[arg.name][0]) for arg in signature.arrays if arg.name in inputs]
    stated = {name: given[name] for name in (*signature.sizes, *signature.specialize) if name in given}
    values = infer(known, stated)
    plain = {arg.name: 0 for arg in signature.scalars} | {
        name: given.get(name) for name in dispatcher.tables.types
    }

    def described(shaped: Callable[[Shape], Shape]) -> dict[str, Any]:
        return plain | {
            name: ArrayInfo(0, shaped(shape), None, dtype) for name, (shape, dtype) in inputs.items()
        }

    try:
        chosen = {name: concrete(values.get(name)) for name in signature.specialize}
        call = dispatcher.examine(described(lambda shape: ()) | chosen, Stage.CASE)
        values = infer(known, values | call.variants[0].specialize)
        is_solved = all(name in values for arg in made for name in expr.names(expr.parse(arg.count)))
    except ArgumentError:
        is_solved = False
    if is_solved:
        shapes = {arg.name: _output_shape(arg, known, values) for arg in made}
    else:
        numbers = {name: concrete(value) for name, value in stated.items()}
        call = dispatcher.examine(described(lambda shape: tuple(map(int, shape))) | numbers, Stage.SHAPES)
        shapes = call.shapes
    own = (arg.name for arg in signature.arrays if arg.is_output)
    return {name: inputs.get(name) or (shapes[name], call.dtypes[name]) for name in own}
