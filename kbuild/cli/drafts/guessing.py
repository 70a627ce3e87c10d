"""Guesses what a signature does not say: roles, shapes, a grid and a workload.

It matches the usual ways to index and to guard. Where none fits, it errs towards arrays that are too large.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from kbuild.cli.drafts.found import FoundKernel, Parameter, Usage
from kbuild.core.dtypes import DTYPES
from kbuild.core.records import frozen

_SIZE_NAME = re.compile(
    r"(?-i:[A-Z]{1,2})|[nmk]|n[xyz]|n_?[a-z]*s|.*(num|count|size|len|rows|cols|width|height|entries|dim).*",
    re.IGNORECASE,
)
# By the number of sizes or axes: about a million elements in all, and a multiple of any group.
_WORKLOAD_SIZES = {1: 2**20, 2: 1024, 3: 128}
_LARGEST_POWER = 24
_INDEX_TYPES = ("i32", "u32", "i64", "u64")
_GROUPS = {1: (256,), 2: (16, 16), 3: (8, 8, 4)}
_AXES = "xyz"


@frozen
class Line:
    """One of `args`, or of a struct's fields."""

    depth: int
    name: str
    text: str = ""
    """Empty for a struct, whose fields follow."""
    guess: str = ""
    """What in it is a guess."""


@frozen
class Draft:
    name: str
    kernel: FoundKernel
    dtypes: dict[str, str]
    group: tuple[int, ...] | None
    args: tuple[Line, ...]
    grid: tuple[str, ...]
    constraints: tuple[str, ...]
    shared_bytes: str | None
    indices: tuple[str, ...]
    """Arrays of integers that may be subscripts, so that random values would lead out of bounds."""
    workload: dict[str, int | float]


def draft_of(kernel: FoundKernel, name: str) -> Draft:
    if kernel.usage:
        return _portable_draft(kernel, kernel.usage, name)
    reading = _Reading(kernel)
    arrays = [one for one in kernel.parameters if one.is_array and one.constant_shape is None]
    shapes = {one.name: reading.shape(one) for one in arrays}
    roles = {one.name: reading.role(one) for one in arrays}
    if set(roles.values()) == {"in"}:
        roles |= {one.name: "inout" for one in arrays if not one.is_const}
    ranks = (len(re.findall(r"[A-Za-z_]\w*", shape)) for shape in shapes.values())
    rank = max([len(reading.sizes), *ranks])
    size = _WORKLOAD_SIZES.get(rank, 2 ** (_LARGEST_POWER // rank))
    scalars = [one for one in kernel.parameters if not one.is_array and not one.value]
    workload: dict[str, int | float] = {one.name: 1.5 if reading.is_float(one) else 1 for one in scalars}
    grid = reading.grid()
    is_sized = kernel.group and kernel.keeps_own_group
    has_floats = any(map(reading.is_float, arrays))
    return Draft(
        name=name,
        kernel=kernel,
        dtypes=reading.dtypes,
        group=None if is_sized else _group(kernel.group, reading.thread_axes()),
        args=tuple(_lines(kernel.parameters, roles, shapes)),
        grid=grid,
        constraints=() if reading.has_guard else _whole_groups(grid),
        shared_bytes="INNER_X * INNER_Y * INNER_Z * 8" if kernel.has_dynamic_shared else None,
        indices=tuple(
            one.name for one in arrays if has_floats and roles[one.name] == "in" and one.dtype in _INDEX_TYPES
        ),
        workload=workload | dict.fromkeys(reading.sizes, size),
    )


def _portable_draft(kernel: FoundKernel, usage: Usage, name: str) -> Draft:
    scalars = {
        one.name: kernel.dtypes.get(one.dtype, one.dtype) for one in kernel.parameters if not one.is_array
    }
    return Draft(
        name=name,
        kernel=kernel,
        dtypes=kernel.dtypes,
        group=None,
        args=tuple(_lines(kernel.parameters, usage.roles, usage.shapes)),
        grid=(),
        constraints=usage.constraints,
        shared_bytes=None,
        indices=usage.indices,
        workload={one: 1.5 if DTYPES[dtype].is_float else 1 for one, dtype in scalars.items()} | usage.sizes,
    )


def _lines(
    parameters: Sequence[Parameter], roles: Mapping[str, str], shapes: Mapping[str, str]
) -> Iterator[Line]:
    opened: set[tuple[str, ...]] = set()
    for one in parameters:
        *structs, own = one.path or (one.name,)
        for depth, struct in enumerate(structs):
            if one.path[: depth + 1] not in opened:
                opened.add(one.path[: depth + 1])
                yield Line(depth, struct)
        if one.constant_shape is not None:
            yield Line(0, own, f"in constant {one.dtype}{list(one.constant_shape)}")
        elif one.is_array:
            role = "in optional" if one.is_optional and roles[one.name] == "in" else roles[one.name]
            guessed = [*["role"] * (not one.is_const), *["dtype"] * one.is_type_guessed, "shape"]
            yield Line(len(structs), own, f"{role} {one.dtype}[{shapes[one.name]}]", ", ".join(guessed))
        else:
            yield Line(len(structs), own, f"{one.dtype} = {one.value}" if one.value else one.dtype)


def _is_size(name: str) -> bool:
    return bool(_SIZE_NAME.fullmatch(name)) and not re.search("stride|offset|pitch|pad", name, re.IGNORECASE)


def _whole_groups(grid: tuple[str, ...]) -> tuple[str, ...]:
    """With no guard, a last group that is not full would run past the arrays' ends."""
    axes = (re.fullmatch(r"ceil_div\((.+), (.+)\)", axis) for axis in grid)
    return tuple(f"{axis[1]} % {f'({axis[2]})' if '*' in axis[2] else axis[2]} == 0" for axis in axes if axis)


def _group(stated: tuple[int, ...] | None, axes: int) -> tuple[int, ...]:
    if stated and len(stated) == 1 and axes == 2:  # a launch bound counts the threads of all axes
        side = max(one for one in range(1, math.isqrt(stated[0]) + 1) if stated[0] % one == 0)
        return stated[0] // side, side
    return stated or _GROUPS[axes]


class _Reading:
    def __init__(self, kernel: FoundKernel) -> None:
        self.body = f" {kernel.body} "
        self.dtypes = {name: kernel.dtypes.get(name, "f32") for name in kernel.type_names}
        scalars = [one for one in kernel.parameters if not one.is_array and not one.value]
        self.integers = [one.name for one in scalars if not self.is_float(one) and one.dtype != "bool"]
        products = re.findall(r" (\w+) = ((?:\w+ \* )*\w+) ;", self.body)
        self.locals = {name: value for name, value in products if self.body.count(f" {name} = ") == 1}
        guards = re.findall(r" (\w+(?: \. [xyz])?) (?:<|>=) ((?:\w+ \* )*\w+)(?= )", self.body)
        self.limits: dict[str, str] = {
            index: limit for index, text in reversed(guards) if (limit := self.product(text))
        }
        self.has_guard = bool(re.search(r" (if|for|while|min|\?) ", self.body))
        names, limiting = {one.name for one in kernel.parameters}, " ".join(self.limits.values()).split()
        own_names = {one.name: one.path[-1] if one.path else one.name for one in scalars}
        self.sizes = [name for name in self.integers if name in limiting or _is_size(own_names[name])]
        self.sizes = self.sizes or [
            next(name for name in ("n", "count", "elements", "n_") if name not in names)
        ]
        for row in re.findall(r" (\w+) = (?:blockIdx \. x|get_group_id \( 0 \)) [;,]", self.body):
            self.limits.setdefault(row, self.sizes[0])

    def is_float(self, parameter: Parameter) -> bool:
        return DTYPES[self.dtypes.get(parameter.dtype, parameter.dtype)].is_float

    def product(self, text: str) -> str | None:
        """A product of integer parameters and numbers, with local names spelled out."""
        factors = " * ".join(
            one if one in self.integers else self.locals.get(one, one) for one in text.split(" * ")
        )
        names = [one for one in factors.split(" * ") if not re.fullmatch(r"[1-9][0-9]{0,3}", one)]
        return factors if names and all(one in self.integers for one in names) else None

    def role(self, array: Parameter) -> str:
        uses = len(re.findall(rf"(?<!\.) {array.name}(?= )", self.body))
        element = rf" {array.name} \[ (?:[^\[\]]|\[[^\]]*\])* \]"
        stores = len(re.findall(rf"{element} = ", self.body))
        loads = len(re.findall(rf"(?<![&+-]){element} (?!\S*(?<![=!<>])= |\+\+|--|\.)", self.body))
        if array.is_const or loads == uses:
            return "in"
        return "out" if stores == uses else "inout"

    def shape(self, array: Parameter) -> str:
        indexes = re.findall(rf" {array.name} \[ ([^\[\]]+) \]", self.body)
        is_total = not indexes and re.search(rf" atomic\w+ \( {array.name} ,", self.body)
        if (is_total or set(indexes) == {"0"}) and array.lanes == 1:
            return ""
        axes = next(filter(None, map(self.axes_of, indexes)), [" * ".join(self.sizes)])
        return ", ".join([*axes[:-1], axes[-1] if array.lanes == 1 else f"{array.lanes} * {axes[-1]}"])

    def axes_of(self, index: str) -> list[str] | None:
        if index in self.limits:
            return [self.limits[index]]
        match = re.fullmatch(r"([\w. ]+) \* (\w+) \+ [\w. ]+", index)
        if match and match[1] in self.limits and match[2] in self.sizes:
            return [self.limits[match[1]], match[2]]
        return None

    def thread_axes(self) -> int:
        ids = (
            rf"(?:threadIdx|\w*id) \. {axis}|get_(?:global|local)_id \( {n} \)"
            for n, axis in enumerate(_AXES)
        )
        return max((n + 1 for n, pattern in enumerate(ids) if re.search(pattern, self.body)), default=1)

    def grid(self) -> tuple[str, ...]:
        ids = [
            rf"(?:blockIdx|\w*id) \. {axis}|get_(?:global|group)_id \( {n} \)" for n, axis in enumerate(_AXES)
        ]
        axes = max((n + 1 for n, pattern in enumerate(ids) if re.search(pattern, self.body)), default=1)
        return tuple(self.groups(axis, ids[axis], axes) for axis in range(axes))

    def groups(self, axis: int, id_pattern: str, axes: int) -> str:
        inner = f"INNER_{_AXES[axis].upper()}"
        named = re.search(rf" (\w+)(?: : \w+)? = ([^;,]*(?:{id_pattern})[^;,]*) [;,]", self.body)
        direct = [limit for index, limit in self.limits.items() if re.fullmatch(id_pattern, index)]
        whole = " * ".join(self.sizes) if axes == 1 else self.sizes[-1 - axis % len(self.sizes)]
        if named and re.fullmatch(r"blockIdx \. .|get_group_id \( . \)", named[2]):  # a group for each row
            return self.limits.get(named[1], "1" if axis else self.sizes[0])
        extent: str = self.limits.get(named[1] if named else "") or next(iter(direct), whole)
        each = named and re.fullmatch(r"\(.*\) \* ([1-9][0-9]?)", named[2])  # elements for a thread
        return f"ceil_div({extent}, {inner}{f' * {each[1]}' if each else ''})"
