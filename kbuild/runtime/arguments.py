"""Which of a call's arguments is which, and how a number that is no plain int or float is read."""

import operator
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from kbuild.core.dtypes import DTYPES, I64, U64, Number
from kbuild.core.errors import ArgumentError, did_you_mean
from kbuild.core.signature import Argument, Signature
from kbuild.runtime.arrays import is_tensor


def declaration(arg: Argument) -> str:
    """As a spec writes it."""
    if arg.is_array:
        manner = "optional " * arg.is_optional + "constant " * arg.is_constant + "strided " * arg.is_strided
        return f"{arg.name}: {arg.role} {manner}{arg.dtype}{arg.spelled_shape}"
    return f"{arg.name}: {arg.dtype}"


def positional_order(
    every: list[str], outs: list[str], optional: Sequence[str], count: int, keywords: list[str]
) -> list[str] | None:
    """What so many positional values stand for. None if that is ambiguous. Dynamo follows this."""
    inputs = [name for name in every if name not in outs and name not in keywords]
    required = [name for name in inputs if name not in optional]
    if count == len(required):
        return required
    if count > len(inputs) or [name for name in required if name not in inputs[:count]]:
        return every
    is_whole = not [name for name in required if name not in every[:count]]
    is_free = not [name for name in every[:count] if name in keywords]
    return None if is_whole and is_free and every[:count] != inputs[:count] else inputs


def arrange(
    signature: Signature, type_names: Sequence[str], positional: int, keywords: Sequence[str]
) -> tuple[str, ...]:
    """The name of each value passed: the positional ones, then the keywords."""
    sizes = (*signature.sizes, *signature.strides)
    visible = [arg for arg in signature.args if arg.role != "scratch" and arg.name not in sizes]
    known = [*(arg.name for arg in visible), *sizes, *signature.specialize, *type_names]
    for name in keywords:
        if name not in known:
            hint = did_you_mean(name, known) or f"it takes {', '.join(known)}"
            raise ArgumentError(f"there is no argument '{name}'; {hint}")
    every, outs = [arg.name for arg in visible], [arg.name for arg in visible if arg.role == "out"]
    required = [name for name in every if name not in (*outs, *signature.optional, *keywords)]
    order = positional_order(every, outs, signature.optional, positional, list(keywords))
    if order is None:
        raise ArgumentError(
            f"{positional} values could be {', '.join(every[:positional])}, or leave the outputs out; "
            f"pass {' and '.join(signature.optional)} by keyword"
        )
    if positional > len(order):
        raise ArgumentError(
            f"it takes {', '.join(order)} in order and sizes by keyword, but got {positional} values"
        )
    for name in order[:positional]:
        if name in keywords:
            raise ArgumentError(f"'{name}' is given twice")
    if missing := [name for name in required if name not in order[:positional]]:
        raise ArgumentError(f"'{missing[0]}' is missing")
    return (*order[:positional], *keywords)


def read_number(name: str, dtype: str | None, value: Any) -> Number:
    """A float, or an int of 64 bits. With no dtype it is a specialisation, which is an int if it is whole."""
    if is_tensor(value):
        import_module("kbuild.runtime.torch_state").refuse_if_captured(name, value)
    if dtype is None or DTYPES[dtype].is_float:
        try:
            real = float(value.__float__())
        except (AttributeError, TypeError, ValueError, OverflowError, RuntimeError):
            raise ArgumentError(f"'{name}' takes a number, not {type(value).__name__}") from None
        if dtype or not real.is_integer():
            return real
        dtype, value = "i64", value if hasattr(value, "__index__") else real
    if dtype == "bool" and getattr(value, "shape", None) == () and value in (0, 1):
        return int(bool(value))  # NumPy's bool is no index
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except (TypeError, RuntimeError):
        raise ArgumentError(f"'{name}' takes a whole number, not {value!r:.60}") from None
    if not I64.limits[0] <= number <= (U64 if dtype == "u64" else I64).limits[1]:
        raise ArgumentError(f"'{name}' is {number}, which overflows {dtype}")
    return number


def number_in(value: Any) -> Any:
    return value.item() if hasattr(value, "item") and not isinstance(value, type) else value
