"""Infers a call's sizes from its arrays' shapes, and holds the shapes to them."""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence

from kbuild.core import expr
from kbuild.core.dtypes import Number
from kbuild.core.errors import ArgumentError
from kbuild.core.evaluate import evaluate
from kbuild.core.signature import Argument

Shape = tuple[int, ...]
Solver = Callable[[str, str, int, Mapping[str, Number]], int | None]

MAX_SIZE = 2**62
_FEWEST_LEADING_AXES = {"any": 0, "extra": 1}


def _as_declared(arg: Argument, shape: Shape) -> Shape:
    """A one-axis array takes any rank, and so does a single element. Leading axes are taken as one."""
    count = len(shape) - len(arg.shape) + 1
    if len(arg.shape) == 1 or count >= _FEWEST_LEADING_AXES.get(arg.leading_axes, math.inf):
        return (math.prod(shape[:count]), *shape[count:])
    if not arg.shape and math.prod(shape) == 1:
        return ()
    if len(shape) != len(arg.shape):
        raise ArgumentError(f"'{arg.name}' has the shape {shape}, and must be {arg.spelled_shape}")
    return shape


def _leading(arrays: Sequence[tuple[Argument, Shape]]) -> list[tuple[Argument, Shape]]:
    """The arrays whose first axis stands for leading ones, each with those.

    Without `...`, that is so only in a call with extra axes, since a one-axis array may else have any rank.
    """
    has_extra = any(arg.leading_axes == "extra" and len(shape) > len(arg.shape) > 1 for arg, shape in arrays)
    return [
        (arg, shape[: len(shape) - len(arg.shape) + 1])
        for arg, shape in arrays
        if arg.leading_axes == "any" or (arg.leading_axes == "extra" and has_extra)
    ]


def check_leading_axes(arrays: Sequence[tuple[Argument, Shape]]) -> None:
    """Equal products are not enough: (2, 3) against (3, 2) pairs the wrong rows."""
    first: dict[str, tuple[Argument, Shape]] = {}
    for arg, axes in _leading(arrays):
        other, wanted = first.setdefault(arg.shape[0], (arg, axes))
        if axes != wanted:
            raise ArgumentError(
                f"'{arg.name}' has the leading axes {axes} and '{other.name}' has {wanted}; "
                f"both stand for '{arg.shape[0]}', so they must be the same"
            )


def as_callers_have_it(
    arg: Argument, arrays: Sequence[tuple[Argument, Shape]], declared: Callable[[Argument], Shape]
) -> Shape:
    """It gets the leading axes back, and with one axis it takes the rank of the array that gave its size."""
    leading = _leading(arrays)
    for other, axes in leading:
        if arg.leading_axes != "none" and other.shape[0] == arg.shape[0]:
            return (*axes, *declared(arg)[1:])
    folded = [other for other, _ in leading]
    alike = (shape for other, shape in arrays if other.shape == arg.shape != () and other not in folded)
    return declared(arg) if (shape := next(alike, None)) is None else shape


def solve(text: str, name: str, length: int, known: Mapping[str, Number]) -> int | None:
    """The value that first makes a growing expression reach `length`, unless the next does as well."""
    if text == name:
        return length

    def at(value: int) -> Number:
        try:
            return evaluate(text, {**known, name: value})
        except expr.ExprError:
            return math.inf if value else -math.inf

    high = 1
    while at(high) < length and high < MAX_SIZE:
        high *= 2
    value = bisect.bisect_left(range(high), True, key=lambda value: at(value) >= length)
    return None if at(value + 1) <= length else value


def infer(
    arrays: Sequence[tuple[Argument, Shape]], given: Mapping[str, Number], solver: Solver = solve
) -> dict[str, Number]:
    """The given values, and every name that the shapes determine."""
    known = dict(given)
    axes = [pair for arg, shape in arrays for pair in zip(arg.shape, _as_declared(arg, shape), strict=True)]
    axes.sort(key=lambda pair: not pair[0].isidentifier())
    for _ in axes:
        for text, length in axes:
            unknown = [name for name in expr.names(expr.parse(text)) if name not in known]
            if len(unknown) == 1 and (value := solver(text, unknown[0], length, known)) is not None:
                known[unknown[0]] = value
    return known


def shape_of(arg: Argument, values: Mapping[str, Number]) -> Shape:
    try:
        shape = tuple(int(evaluate(axis, values)) for axis in arg.shape)
    except expr.ExprError as error:
        raise ArgumentError(f"the shape of '{arg.name}' has no value: {error}") from None
    if min(shape, default=0) < 0:
        raise ArgumentError(f"the shape of '{arg.name}' would be {shape}")
    return shape


def check(arg: Argument, shape: Shape, values: Mapping[str, Number]) -> None:
    if _as_declared(arg, shape) != (wanted := shape_of(arg, values)):
        names = dict.fromkeys(name for axis in arg.shape for name in expr.names(expr.parse(axis)))
        given = " with " + ", ".join(f"{name}={values[name]}" for name in names) if names else ""
        raise ArgumentError(f"'{arg.name}' has the shape {shape}, but {arg.spelled_shape}{given} is {wanted}")
