"""Reads `args` into a signature."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from pydantic_core import PydanticCustomError

from kbuild.core import expr
from kbuild.core.dtypes import DTYPES, Number, canonical_dtype
from kbuild.core.errors import did_you_mean
from kbuild.core.evaluate import bind, evaluate
from kbuild.core.signature import Argument, Role, Signature
from kbuild.spec import derived, limits, structs
from kbuild.spec.context import Context
from kbuild.spec.fields import number
from kbuild.spec.kernel import INNER_NAMES, numeric_defines
from kbuild.spec.models import KernelModel

_ROLES = ("in", "out", "inout", "scratch")
_MANNERS = ("optional", "constant", "strided")
_ARGUMENT = re.compile(
    r"\s*(?:(?P<role>\w+)\s+(?P<manner>(?:\w+\s+)*))?(?P<dtype>\w+)\s*"
    r"(?:\[(?P<shape>[^\[\]]*)\]\s*)?(?:=(?P<fill>.+))?",
    re.ASCII | re.DOTALL,
)
_DOTS = "..."
_LEADING = re.compile(r"\s*\.\.\.\s*([A-Za-z_]\w*)\s*", re.ASCII)
_FORMS = "write a dtype for a scalar, or `in T[n]`, `out T[rows, cols]`, `inout T[]` for an array"
_PROVIDED = ("VEC", "ACC", *INNER_NAMES)
_C_KEYWORDS = (
    *("auto", "bool", "break", "case", "char", "const", "continue", "default", "do", "double", "else"),
    *("enum", "extern", "float", "for", "goto", "if", "inline", "int", "long", "register", "restrict"),
    *("return", "short", "signed", "sizeof", "static", "struct", "switch", "typedef", "union", "unsigned"),
    *("void", "volatile", "while"),
)


def type_names(model: KernelModel) -> list[str]:
    names = [name for body in (model, *model.implementations) for name in body.dtypes]
    return [*dict.fromkeys(names), *(["ACC"] if "T" in names else [])]


def dtypes_behind(name: str, model: KernelModel) -> list[str]:
    """The dtypes that an argument's type may stand for."""
    bodies = (model, *model.implementations)
    bound = [dtype for body in bodies for dtype in body.dtypes.get("T" if name == "ACC" else name, [])]
    return bound or [name]


def tuning_names(model: KernelModel) -> list[str]:
    return ["VEC", *INNER_NAMES, *(name for body in (model, *model.implementations) for name in body.params)]


def read_signature(model: KernelModel, context: Context) -> Signature:
    errors_before = len(context.errors)
    _check_names_are_distinct(model, context)
    parameters, declared = structs.flatten(model, context.at("args"))
    read = [arg for name, one in declared.items() if (arg := _read_argument(name, one, model))]
    scalars = derived.Scalars(read, declared, lambda dtype: dtypes_behind(dtype, model))
    args = [_with_derived_axes(arg, scalars, model, declared[arg.name]) for arg in read if not arg.value]
    sizes = [name for arg in args for name in _sizes_in(arg, model)]
    strides = {name: arg.name for arg in args for name in arg.stride_names}
    taken = {
        *sizes,
        *tuning_names(model),
        *model.specialize,
        *model.defines,
        *(one.name for one in read if one.value),
    }
    for name in (name for name in strides if name in taken):
        declared[strides[name]].error(f"'{name}' is this array's stride, so nothing else can have that name")
    for arg in args:
        is_integer = not arg.is_array and arg.dtype in DTYPES and DTYPES[arg.dtype].is_integer
        if arg.name in (*sizes, *strides) and not is_integer:
            declared[arg.name].error(f"'{arg.name}' is a size, so it must be an integer scalar")
    for name in dict.fromkeys(one.name for one in parameters if one.fields and one.name in sizes):
        context.at("args", name).error(f"'{name}' is a size, so it cannot be a struct")
    if len(context.errors) > errors_before:
        context.unsound.add("args")
    # Each body must have the constants that it derives from.
    bodies = [own.params for own in model.implementations] or [{}]
    constants = ["VEC", *INNER_NAMES, *model.specialize, *model.params]
    constants += [name for name in bodies[0] if all(name in own for own in bodies)]
    in_order = scalars.checked(
        [*sizes, *strides, *constants], numeric_defines(model.defines), type_names(model)
    )
    if len(context.errors) > errors_before:
        context.unsound.add("args")
    if context.is_sound("args") and not any(arg.is_output for arg in args):
        context.unsound.add("args")
        context.key_error("args", "the kernel has no `out` or `inout` array, so it has no result")
    return Signature(
        model.name,
        tuple(args),
        tuple(dict.fromkeys(sizes)),
        tuple(model.specialize),
        derived=in_order,
        parameters=parameters if in_order or any(one.fields for one in parameters) else (),
    )


def _with_derived_axes(
    arg: Argument, scalars: derived.Scalars, model: KernelModel, context: Context
) -> Argument:
    """A derived scalar in a shape stands for its expression."""
    shape = []
    for place, axis in enumerate(arg.shape):
        errors_before = len(context.errors)
        text = scalars.spelled_out(axis, context)
        if text != axis and place == 0 and arg.leading_axes == "any":
            context.error(f"'{axis}' is derived, so it cannot stand for leading axes", "choose another name")
        elif text != axis:
            text = expr.unparse(bind(text, numeric_defines(model.defines), {}))
            is_hidden = arg.role == "scratch"
            for name in expr.names(expr.parse(text)):
                is_type = name in (*type_names(model), *DTYPES)
                if not (is_hidden and is_type) and (problem := _unfit_for_shape(name, is_hidden, model)):
                    context.error(f"{problem[0]} (it comes from {axis})", problem[1])
        shape.append(text if len(context.errors) == errors_before else "1")
    return replace(arg, shape=tuple(shape))


def with_extra_leading_axes(signature: Signature) -> Signature:
    """For a body that treats all rows alike, so that a caller need not flatten them."""
    arrays = signature.arrays
    if not arrays or any(arg.leading_axes != "none" for arg in arrays):
        return signature
    shape = max((arg.shape for arg in arrays), key=len)
    later = {name for arg in arrays for axis in arg.shape[1:] for name in expr.names(expr.parse(axis))}
    if len(shape) < 2 or shape[0] not in signature.sizes or shape[0] in later:
        return signature
    args = (
        replace(arg, leading_axes="extra") if arg in arrays and arg.shape[:1] == shape[:1] else arg
        for arg in signature.args
    )
    return replace(signature, args=tuple(args))


def _sizes_in(arg: Argument, model: KernelModel) -> list[str]:
    constants = {*model.specialize, *tuning_names(model), *type_names(model), *DTYPES}
    return [name for axis in arg.shape for name in expr.names(expr.parse(axis)) if name not in constants]


def _check_names_are_distinct(model: KernelModel, context: Context) -> None:
    bodies = [context.at("implementations", index) for index in range(len(model.implementations))]
    first_use = dict.fromkeys(_PROVIDED, "kbuild") | dict.fromkeys(expr.KEYWORDS, "expressions")
    first_use |= dict.fromkeys(DTYPES, "a dtype")
    for body, place in zip([model, *model.implementations], [context, *bodies], strict=True):
        for section in ("dtypes", "params", "defines", "specialize", "args"):
            for name in getattr(body, section, ()):
                if first_use.setdefault(name, f"`{section}`") != f"`{section}`":
                    message = f"the name '{name}' is already used by {first_use[name]}"
                    place.at(section).key_error(name, message, "choose another")
                elif name in _C_KEYWORDS and section != "defines":
                    place.at(section).key_error(name, f"'{name}' is a keyword of C", "choose another name")


def _read_argument(name: str, context: Context, model: KernelModel) -> Argument | None:
    text: str = context.node.value
    if len(text) > limits.EXPRESSION_LENGTH:
        context.error(f"the argument is longer than the limit of {limits.EXPRESSION_LENGTH} characters")
        return None
    match = _ARGUMENT.fullmatch(text.replace("\xa0", " ").rstrip())
    if match and match["role"] is None and match["shape"] is not None:
        context.error(f"the array '{name}' has no role", f"write `in {text.strip()}`, or `out` or `inout`")
        return None
    if match is None or (match["role"] is None) != (match["shape"] is None):
        context.error(f"cannot read the argument '{name}'", _FORMS)
        return None
    role = (match["role"] or "scalar").lower()
    if role in _MANNERS:
        context.error(f"the array '{name}' has no role", f"write `in {role}` before its dtype")
        return None
    if match["role"] and role not in _ROLES:
        span = context.span_of(match.start("role"), len(role))
        context.error(f"unknown role '{role}'", did_you_mean(role, _ROLES) or _FORMS, span)
        return None
    known = type_names(model)
    dtype = match["dtype"] if match["dtype"] in known else canonical_dtype(match["dtype"])
    if dtype is None:
        hint = did_you_mean(match["dtype"], [*known, *DTYPES]) or f"use {' '.join([*known, *DTYPES])}"
        hint = "add a `dtypes` key, such as dtypes: [f32]" if match["dtype"] in ("T", "ACC") else hint
        span = context.span_of(match.start("dtype"), len(match["dtype"]))
        context.error(f"unknown dtype '{match['dtype']}'", hint, span)
        return None
    if role == "scalar":
        return Argument(name, "scalar", dtype, value=match["fill"] or "")
    errors_before, manners = len(context.errors), _read_manners(role, match, context)
    arg = Argument(
        name,
        cast(Role, role),
        dtype,
        is_optional="optional" in manners,
        is_constant="constant" in manners,
        is_strided="strided" in manners,
    )
    shape = tuple(_read_shape(arg, match["shape"] or "", match.start("shape"), model, context))
    fill = _read_fill(arg, match["fill"], model, context) if match["fill"] else None
    if len(shape) > limits.AXES:
        context.error(f"the array has {len(shape)} axes, and the limit is {limits.AXES}")
    if (match["shape"] or "").lstrip().startswith(_DOTS):
        arg = replace(arg, leading_axes="any")
    return replace(arg, shape=shape, fill=fill) if len(context.errors) == errors_before else None


def _read_manners(role: str, match: re.Match[str], context: Context) -> list[str]:
    text = match["manner"].rstrip()
    manners, span = text.lower().split(), context.span_of(match.start("manner"), len(text))
    if manners[1:] and sorted(manners) != ["optional", "strided"]:
        hint = "an `in` array may be `optional` or `constant`, and not both; `optional` may go with `strided`"
        context.error(f"cannot read '{text}' between the role and the dtype", hint, span)
    elif manners and manners[0] not in _MANNERS:
        hint = did_you_mean(manners[0], _MANNERS) or "an array may be `optional`, `constant` or `strided`"
        context.error(f"cannot read '{text}' between the role and the dtype", hint, span)
    elif role != "in" and (others := [one for one in manners if one != "strided"]):
        context.error(f"only an `in` array can be {others[0]}", span=span)
    elif manners and role == "scratch":
        context.error("a `scratch` array is kbuild's own, so it cannot be strided", span=span)
    elif manners == ["strided"] and match["fill"]:
        context.error("a strided array cannot be filled", "have the kernel set its elements", span)
    return manners


def _read_shape(arg: Argument, text: str, offset: int, model: KernelModel, context: Context) -> Iterator[str]:
    is_hidden = arg.role == "scratch"
    for start, axis in _split_axes(text):
        errors_before = len(context.errors)
        if _DOTS in axis:
            if problem := _unfit_for_leading_axes(axis, start == 0, model):
                context.error(*problem, context.span_of(offset + start + axis.find(_DOTS), len(_DOTS)))
                continue
            axis = axis.replace(_DOTS, " " * len(_DOTS))
        names = context.expression(axis, None, type_names(model) if is_hidden else (), offset + start)
        for name in dict.fromkeys(names):
            if problem := _unfit_for_shape(name, is_hidden, model):
                context.error(*problem, context.span_of(offset + start + axis.find(name), len(name)))
        if len(context.errors) == errors_before:
            bound = bind(axis, numeric_defines(model.defines), {})
            if not expr.names(bound) and (reason := _constant_axis_problem(bound)):
                context.error(reason, span=context.span_of(offset + start, len(axis.strip())))
            yield expr.unparse(bound)


def _unfit_for_leading_axes(axis: str, is_first: bool, model: KernelModel) -> tuple[str, str] | None:
    if not is_first:
        return "only the first axis of a shape can have '...'", "it stands for leading axes: [...rows, cols]"
    if not (match := _LEADING.fullmatch(axis)):
        return "'...' takes one name, for the product of the leading axes", "write [...rows, cols]"
    if match[1] in (*model.defines, *tuning_names(model)):
        return f"'{match[1]}' is a constant, so it cannot stand for leading axes", "choose another name"
    return None


def _unfit_for_shape(name: str, is_hidden: bool, model: KernelModel) -> tuple[str, str] | None:
    """The message and the hint, for a name that cannot stand in a shape."""
    if name in tuning_names(model) and not is_hidden:
        hint = "list it under `specialize` if the caller chooses it"
        return f"the tuner chooses '{name}', so a caller's shape cannot use it", hint
    is_macro = any(name in body.defines for body in (model, *model.implementations))
    if is_macro and name not in numeric_defines(model.defines):
        return (
            f"the macro '{name}' cannot stand in a shape",
            "only a whole number in the kernel's `defines` can",
        )
    if any(isinstance(value, float) for value in model.specialize.get(name, ())):
        return f"'{name}' is in a shape, so its values must be whole numbers", "write them with no '.'"
    if name in (*type_names(model), *DTYPES, *_C_KEYWORDS) or name.startswith("__"):
        return f"'{name}' cannot name a size", "choose another name"
    return None


def _constant_axis_problem(axis: expr.Expr) -> str | None:
    try:
        return "an axis cannot be negative; give it a name" if evaluate(axis, {}) < 0 else None
    except expr.ExprError as error:
        return str(error)


def _split_axes(text: str) -> Iterator[tuple[int, str]]:
    depth = start = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if character == "," and depth == 0:
            yield start, text[start:position]
            start = position + 1
    if text[start:].strip():
        yield start, text[start:]


def _read_fill(arg: Argument, text: str, model: KernelModel, context: Context) -> Number | None:
    if arg.role not in ("out", "scratch"):
        context.error("only an `out` or `scratch` array can be filled")
        return None
    try:
        value = number(text.strip().replace(".inf", "inf"))
    except PydanticCustomError as error:
        context.error(error.message(), (error.context or {}).get("hint"))
        return None
    for dtype in (DTYPES[name] for name in dtypes_behind(arg.dtype, model)):
        if not dtype.is_float and not (math.isfinite(value) and value == int(value)):
            context.error(f"an array of {dtype.name} cannot be filled with {value}")
    return value
