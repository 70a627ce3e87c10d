"""Checks one call's arguments against a kernel's signature, and works out its dtypes, sizes and shapes."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from kbuild.backends.devices import Buffer
from kbuild.core import expr
from kbuild.core.dtypes import DTYPES, Number, with_accumulator
from kbuild.core.errors import ArgumentError, did_you_mean
from kbuild.core.evaluate import INT_LIMIT
from kbuild.core.manifest import Variant
from kbuild.core.signature import Argument, Signature
from kbuild.runtime import shapes
from kbuild.runtime.arrays import ArrayKind, dtype_name, kind_of
from kbuild.runtime.dlpack import ON_HOST, ArrayInfo, Place


def declaration(arg: Argument) -> str:
    """As a spec writes it."""
    if arg.is_array:
        manner = "optional " * arg.is_optional + "constant " * arg.is_constant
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
    visible = [arg for arg in signature.args if arg.role != "scratch" and arg.name not in signature.sizes]
    known = [*(arg.name for arg in visible), *signature.sizes, *signature.specialize, *type_names]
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


def scalar_reader(name: str, declared: str) -> Callable[[Any], Number]:
    """Takes a caller's number to the spec's dtype, and refuses what that would mangle."""
    dtype = DTYPES[declared]
    low, high = dtype.limits

    def read_float(value: Any) -> Number:
        try:
            return dtype.convert(value if type(value) is float else value.__float__())
        except (AttributeError, TypeError, ValueError, OverflowError, RuntimeError):
            raise ArgumentError(f"'{name}' takes a number, not {type(value).__name__}") from None

    def read_integer(value: Any) -> Number:
        try:
            number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
        except (TypeError, RuntimeError):
            raise ArgumentError(f"'{name}' takes a whole number, not {value!r:.60}") from None
        if not low <= number <= high:
            raise ArgumentError(f"'{name}' is {number}, which overflows {declared}")
        return number

    def read_bool(value: Any) -> Number:
        """NumPy's bool is no index."""
        return read_integer(bool(value) if getattr(value, "shape", None) == () and value in (0, 1) else value)

    return read_float if dtype.is_float else read_integer if dtype.is_integer else read_bool


class Passed(NamedTuple):
    """An array that the caller gave: one with a layout, or a device API's own untyped buffer."""

    arg: Argument
    value: Any
    kind: ArrayKind | None = None
    info: ArrayInfo | None = None
    address: int = 0
    buffer: Buffer | None = None


class Call(NamedTuple):
    signature: Signature
    passed: dict[str, Passed]
    place: Place
    variants: tuple[Variant, ...]
    """Those of the call's dtypes and specialisation, on every target."""
    dtypes: dict[str, str]
    """Of each argument."""
    values: dict[str, Number]
    """The sizes, scalars and specialisation, and whether each optional array is given."""
    shapes: dict[str, shapes.Shape]
    """Of each array but the optional ones that were left out."""

    def nbytes(self, name: str) -> int:
        return math.prod(self.shapes[name]) * DTYPES[self.dtypes[name]].size_bytes


def examine(
    signature: Signature,
    variants: Sequence[Variant],
    given: Mapping[str, Any],
    adopt: Callable[[object], Buffer | None],
) -> Call:
    present = [arg for arg in signature.arrays if not arg.is_optional or given.get(arg.name) is not None]
    arrays = [arg for arg in present if arg.is_input or given.get(arg.name) is not None]
    passed = {arg.name: _read_array(arg, given[arg.name], adopt) for arg in arrays}
    place = _common_place(list(passed.values()))
    infos = [(one.arg, one.info) for one in passed.values() if one.info]
    variants = with_dtypes(variants, [(arg, info.dtype) for arg, info in infos], given)
    types = with_accumulator(variants[0].dtypes)
    dtypes = {arg.name: arg.typed(types).dtype for arg in signature.args}
    stated = _stated(signature, given)
    known = [(arg, info.shape) for arg, info in infos]
    flat = [
        (one.arg, (one.buffer.nbytes // DTYPES[dtypes[name]].size_bytes,))
        for name, one in passed.items()
        if one.buffer and len(one.arg.shape) == 1
    ]
    values = shapes.infer(known + flat, stated)
    shapes.check_leading_axes(known)
    variants = with_specialization(variants, values)
    values = shapes.infer(known + flat, values | variants[0].specialize)
    values = sizes_of_absent(signature, present) | values
    check_sizes(signature, values)
    for arg, shape in known:
        shapes.check(arg, shape, values)
    for arg in signature.scalars:
        values[arg.name] = scalar_reader(arg.name, dtypes[arg.name])(given[arg.name])
    values |= {name: int(name in passed) for name in signature.optional}
    declared = partial(shapes.shape_of, values=values)
    by_name = {arg.name: shapes.as_callers_have_it(arg, known, declared) for arg in present}
    call = Call(signature, passed, place, tuple(variants), dtypes, values, by_name)
    _check_bytes(call)
    return call


def _check_bytes(call: Call) -> None:
    for name, shape in call.shapes.items():
        if call.nbytes(name) >= INT_LIMIT:
            raise ArgumentError(f"'{name}' would have the shape {shape}, whose size overflows 64 bits")
    for name, one in call.passed.items():
        if one.buffer and one.buffer.nbytes < call.nbytes(name):
            raise ArgumentError(f"'{name}' holds {one.buffer.nbytes} bytes, and needs {call.nbytes(name)}")


def sizes_of_absent(signature: Signature, present: Sequence[Argument]) -> dict[str, Number]:
    """A size is 0 if only optional arrays have it, and all of them were left out."""
    used = {name for arg in present for axis in arg.shape for name in expr.names(expr.parse(axis))}
    absent = (axis for arg in signature.arrays if arg not in present for axis in arg.shape)
    own = {name for axis in absent for name in expr.names(expr.parse(axis))}
    return {name: 0 for name in signature.sizes if name in own - used}


def check_sizes(signature: Signature, values: Mapping[str, Number]) -> None:
    for name in signature.sizes:
        if name not in values:
            raise ArgumentError(f"the size '{name}' cannot be inferred from the arrays; pass {name}=...")
        if values[name] < 0:
            raise ArgumentError(f"the size '{name}' is negative")


def _stated(signature: Signature, given: Mapping[str, Any]) -> dict[str, Number]:
    """The sizes and specialisation that the caller passed."""
    names = (*signature.sizes, *signature.specialize)
    stated = {name: given[name] for name in names if given.get(name) is not None}
    for name, value in stated.items():
        number = scalar_reader(name, "f64")(value)
        is_whole = name in signature.sizes or number % 1 == 0
        stated[name] = scalar_reader(name, "i64")(value) if is_whole else number
    return stated


def _read_array(arg: Argument, value: Any, adopt: Callable[[object], Buffer | None]) -> Passed:
    if (kind := kind_of(value)) is None:
        try:
            buffer = adopt(value)
        except ArgumentError as error:
            raise ArgumentError(f"'{arg.name}': {error}") from None
        if buffer is None:
            raise ArgumentError(f"'{arg.name}' takes a NumPy or DLPack array, not {type(value).__name__}")
        return Passed(arg, value, buffer=buffer)
    try:
        info = kind.describe(value)
        address = kind.cache_key(value, 0)[0]
    except Exception as error:  # each framework has errors of its own
        raise ArgumentError(f"the memory of '{arg.name}' cannot be reached: {error}") from None
    if not info.is_contiguous:
        hint = "copy it so that its strides are"
        raise ArgumentError(f"'{arg.name}' is not contiguous in row-major order; {hint}")
    if arg.is_output and not info.is_writable and not (kind.is_immutable and arg.is_input):
        raise ArgumentError(f"'{arg.name}' is read-only, and the kernel writes it")
    return Passed(arg, value, kind, info, address)


def _common_place(passed: Sequence[Passed]) -> Place:
    places = {one.arg.name: one.info.place for one in passed if one.info}
    first = next(iter(places), None)
    for name, place in places.items():
        if first and place != places[first]:
            raise ArgumentError(f"'{name}' is on another device than '{first}'")
    return places[first] if first else ON_HOST


def with_dtypes(
    variants: Sequence[Variant], arrays: Sequence[tuple[Argument, str]], given: Mapping[str, Any]
) -> Sequence[Variant]:
    """The variants that take arrays of these dtypes. They all bind the dtype names alike."""
    type_names = list(variants[0].dtypes)
    demands = [(name, name, dtype_name(given[name])) for name in type_names if given.get(name) is not None]
    demands += [(arg.name, arg.dtype, dtype) for arg, dtype in arrays]
    for name, declared, dtype in demands:
        offered = [with_accumulator(variant.dtypes).get(declared, declared) for variant in variants]
        if dtype not in offered:
            choices = " or ".join(dict.fromkeys(offered))
            raise ArgumentError(f"'{name}' has the dtype {dtype}, and must be {choices}")
        variants = [variant for variant, own in zip(variants, offered, strict=True) if own == dtype]
    for name in type_names:
        if len(offered := list(dict.fromkeys(variant.dtypes[name] for variant in variants))) > 1:
            choices = ", ".join(offered)
            raise ArgumentError(f"no array settles the dtype {name}; pass {name}= one of {choices}")
    return variants


def with_specialization(variants: Sequence[Variant], values: Mapping[str, Number]) -> Sequence[Variant]:
    for name in variants[0].specialize:
        offered = list(dict.fromkeys(variant.specialize[name] for variant in variants))
        choices = ", ".join(map(str, offered))
        if name not in values and len(offered) > 1:
            raise ArgumentError(f"'{name}' is missing; pass one of {choices}")
        if (value := values.get(name, offered[0])) not in offered:
            raise ArgumentError(f"'{name}' is {value!r}, and the kernel was built for {choices}")
        variants = [variant for variant in variants if variant.specialize[name] == value]
    return variants
