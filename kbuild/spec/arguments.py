"""Reads `args` into a signature."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from pydantic_core import PydanticCustomError

from kbuild.core import expr
from kbuild.core.dtypes import DTYPES, Number, canonical_dtype
from kbuild.core.errors import did_you_mean
from kbuild.core.evaluate import bind
from kbuild.core.signature import Argument, Role, Signature
from kbuild.spec.context import Context
from kbuild.spec.fields import MAX_EXPRESSION_LENGTH, number
from kbuild.spec.kernel import INNER_NAMES, numeric_defines
from kbuild.spec.models import KernelModel

_ROLES = ("in", "out", "inout", "scratch")
_ARGUMENT = re.compile(
    r"\s*(?:(?P<role>\w+)\s+)?(?P<dtype>\w+)\s*(?:\[(?P<shape>[^\[\]]*)\]\s*)?(?:=(?P<fill>.+))?", re.ASCII
)
_FORMS = "write a dtype for a scalar, or `in T[n]`, `out T[rows, cols]`, `inout T[]` for an array"
_PROVIDED = ("VEC", "ACC", *INNER_NAMES)


def type_names(model: KernelModel) -> list[str]:
    names = [name for body in (model, *model.implementations) for name in body.dtypes]
    return [*dict.fromkeys(names), *(["ACC"] if "T" in names else [])]


def tuning_names(model: KernelModel) -> list[str]:
    return ["VEC", *INNER_NAMES, *(name for body in (model, *model.implementations) for name in body.params)]


def read_signature(model: KernelModel, context: Context) -> Signature:
    _check_names_are_distinct(model, context)
    args, sizes = [], []
    for name, text in model.args.items():
        if (arg := _read_argument(name, text, model, context.at("args", name))) is not None:
            args.append(arg)
            sizes += _sizes_in(arg, model)
    for arg in args:
        is_integer = not arg.is_array and arg.dtype in DTYPES and not DTYPES[arg.dtype].is_float
        if arg.name in sizes and not is_integer:
            context.at("args", arg.name).error(f"'{arg.name}' is a size, so it must be an integer scalar")
    if len(args) == len(model.args) and not any(arg.is_output for arg in args):
        context.key_error("args", "the kernel has no `out` or `inout` array, so it has no result")
    return Signature(model.name, tuple(args), tuple(dict.fromkeys(sizes)), tuple(model.specialize))


def _sizes_in(arg: Argument, model: KernelModel) -> list[str]:
    constants = {*model.specialize, *tuning_names(model), *type_names(model), *DTYPES}
    return [name for axis in arg.shape for name in expr.names(expr.parse(axis)) if name not in constants]


def _check_names_are_distinct(model: KernelModel, context: Context) -> None:
    bodies = [context.at("implementations", index) for index in range(len(model.implementations))]
    first_use = dict.fromkeys(_PROVIDED, "kbuild") | dict.fromkeys(expr.KEYWORDS, "expressions")
    for body, place in zip([model, *model.implementations], [context, *bodies], strict=True):
        for section in ("dtypes", "params", "defines", "specialize", "args"):
            for name in getattr(body, section, ()):
                if first_use.setdefault(name, f"`{section}`") != f"`{section}`":
                    message = f"the name '{name}' is already used by {first_use[name]}"
                    place.at(section).key_error(name, message)


def _read_argument(name: str, text: str, model: KernelModel, context: Context) -> Argument | None:
    match = _ARGUMENT.fullmatch(text.rstrip()) if len(text) <= MAX_EXPRESSION_LENGTH else None
    if match is None or (match["role"] is None) != (match["shape"] is None):
        context.error(f"cannot read the argument '{name}'", _FORMS)
        return None
    role = (match["role"] or "scalar").lower()
    if match["role"] and role not in _ROLES:
        span = context.span_of(match.start("role"), len(role))
        context.error(f"unknown role '{role}'", did_you_mean(role, _ROLES) or _FORMS, span)
        return None
    known = type_names(model)
    dtype = match["dtype"] if match["dtype"] in known else canonical_dtype(match["dtype"])
    if dtype is None:
        hint = (
            "add a `dtypes` key" if match["dtype"] == "T" else did_you_mean(match["dtype"], [*known, *DTYPES])
        )
        span = context.span_of(match.start("dtype"), len(match["dtype"]))
        context.error(f"unknown dtype '{match['dtype']}'", hint, span)
        return None
    arg = Argument(name, cast(Role, role), dtype)
    errors_before = len(context.errors)
    shape = tuple(_read_shape(arg, match["shape"] or "", match.start("shape"), model, context))
    fill = _read_fill(arg, match["fill"], context) if match["fill"] else None
    return replace(arg, shape=shape, fill=fill) if len(context.errors) == errors_before else None


def _read_shape(arg: Argument, text: str, offset: int, model: KernelModel, context: Context) -> Iterator[str]:
    is_hidden = arg.role == "scratch"
    for start, axis in _split_axes(text):
        errors_before = len(context.errors)
        names = context.expression(axis, None, type_names(model) if is_hidden else (), offset + start)
        if tuned := [name for name in names if name in tuning_names(model) and not is_hidden]:
            hint = "list it under `specialize` if the caller chooses it"
            context.error(f"the tuner chooses '{tuned[0]}', so a caller's shape cannot use it", hint)
        if len(context.errors) == errors_before:
            yield expr.unparse(bind(axis, numeric_defines(model.defines), {}))


def _split_axes(text: str) -> Iterator[tuple[int, str]]:
    depth = start = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if character == "," and depth == 0:
            yield start, text[start:position]
            start = position + 1
    if text[start:].strip():
        yield start, text[start:]


def _read_fill(arg: Argument, text: str, context: Context) -> Number | None:
    if arg.role not in ("out", "scratch"):
        context.error("only an `out` or `scratch` array can be filled")
        return None
    text = text.strip()
    if text.lower().lstrip("+-").lstrip(".") in ("inf", "infinity"):
        return float(text.replace(".", ""))
    try:
        return number(text)
    except PydanticCustomError as error:
        context.error(error.message())
        return None
