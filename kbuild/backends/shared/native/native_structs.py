"""Structs by value. An entry point takes their fields one by one, and its wrapper puts them together."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import CompileError
from kbuild.core.instance import Instance
from kbuild.core.rounding import round_up
from kbuild.core.signature import Argument, Parameter

POINTER_BYTES = 8
_NAME_AT_END = re.compile(r"\b[A-Za-z_]\w*\s*$")


class Layout(NamedTuple):
    offsets: dict[str, int]
    size: int
    alignment: int


def layout(parameter: Parameter, args: Mapping[str, Argument], vector_lanes: Mapping[int, int]) -> Layout:
    """C's. Fields x, y, z and w of one dtype are a vector, aligned to as many as `vector_lanes` says."""
    if not parameter.fields:
        arg = args[parameter.name]
        size = POINTER_BYTES if arg.is_array else DTYPES[arg.dtype].size_bytes
        return Layout({arg.name: 0}, size, size)
    offsets: dict[str, int] = {}
    end, alignment = 0, 1
    for field in parameter.fields:
        inner = layout(field, args, vector_lanes)
        start = round_up(end, inner.alignment)
        offsets |= {name: start + offset for name, offset in inner.offsets.items()}
        end, alignment = start + inner.size, max(alignment, inner.alignment)
    lanes = [f"{parameter.name}_{lane}" for lane in "xyzw"[: len(parameter.fields)]]
    if list(offsets) == lanes and len({(args[one].dtype, args[one].is_array) for one in lanes}) == 1:
        alignment *= vector_lanes.get(len(lanes), 1)
    return Layout(offsets, round_up(end, alignment), alignment)


def initializer(parameter: Parameter, prefix: str = "") -> str:
    if not parameter.fields:
        return f"{prefix}{parameter.name}_"
    return f"{{{', '.join(initializer(field, prefix) for field in parameter.fields)}}}"


def c_argument(parameter: Parameter, declared: str | None, prefix: str = "") -> str:
    """An argument in C or OpenCL C, where only the function's own declaration can name a struct's type."""
    return (f"({_type(parameter, declared)})" if parameter.fields else "") + initializer(parameter, prefix)


def c_check(parameter: Parameter, declared: str | None, instance: Instance) -> str:
    """That the fields fill the struct. The spec does not say whether those named x and y are a vector."""
    kind, args = _type(parameter, declared), {arg.name: arg for arg in instance.args}
    sizes = sorted({layout(parameter, args, lanes).size for lanes in ({}, {2: 2, 4: 4}, {2: 2, 3: 4, 4: 4})})
    fits = " || ".join(f"sizeof({kind}) - {size} < __alignof__({kind})" for size in sizes)
    return f'_Static_assert({fits}, "the fields of {parameter.name} do not have the size of this struct");'


def _type(parameter: Parameter, declared: str | None) -> str:
    if declared is None:
        raise CompileError(
            f"cannot find the parameter that takes the struct '{parameter.name}'; "
            "check the number of `args`, and that no macro makes the function"
        )
    if "*" in declared or "[" in declared:
        raise CompileError(
            f"'{parameter.name}' is a struct by value, but its parameter is {declared.strip()}"
        )
    return " ".join((_NAME_AT_END.sub("", declared).strip() or declared).split())
