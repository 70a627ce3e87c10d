"""Guesses what a signature does not say: roles, shapes, a grid and a workload.

It matches the usual ways to index and to guard. Where none fits, it errs towards arrays that are too large.
"""

import math
import re
from dataclasses import dataclass

from kbuild.cli.drafts.found import FoundKernel, Parameter
from kbuild.core.dtypes import DTYPES

_SIZE_NAME = re.compile(
    r"[nmk]|n[xyz]|n_?[a-z]*s|.*(num|count|size|len|rows|cols|width|height|entries|dim).*", re.IGNORECASE
)
# By the number of sizes or axes: about a million elements in all, and a multiple of any group.
_WORKLOAD_SIZES = {1: 2**20, 2: 1024, 3: 128}
_SMALL_SIZE = 16
_GROUPS = {1: (256,), 2: (16, 16), 3: (8, 8, 4)}
_AXES = "xyz"


@dataclass(frozen=True)
class Draft:
    name: str
    entry: str
    dtypes: list[str]
    group: tuple[int, ...] | None
    params: dict[str, int]
    args: dict[str, str]
    grid: tuple[str, ...]
    constraints: tuple[str, ...]
    shared_bytes: str | None
    workload: dict[str, int | float]


def draft_of(kernel: FoundKernel, name: str) -> Draft:
    reading = _Reading(kernel)
    shapes = {one.name: reading.shape(one) for one in kernel.parameters if one.is_array}
    args = {one.name: one.dtype for one in kernel.parameters}
    roles = {one.name: reading.role(one) for one in kernel.parameters if one.is_array}
    if set(roles.values()) == {"in"}:
        roles |= {one.name: "inout" for one in kernel.parameters if one.is_array and not one.is_const}
    args |= {own: f"{roles[own]} {args[own]}[{shape}]" for own, shape in shapes.items()}
    rank = max([len(reading.sizes), *(shape.count(",") + 1 for shape in shapes.values())])
    size = _WORKLOAD_SIZES.get(rank, _SMALL_SIZE)
    scalars = [one for one in kernel.parameters if not one.is_array]
    workload: dict[str, int | float] = {
        one.name: 1 if one.name in reading.integers else 1.5 for one in scalars
    }
    grid = () if kernel.is_portable else reading.grid()
    is_sized = kernel.is_portable or (kernel.group and kernel.keeps_own_group)
    return Draft(
        name=name,
        entry=kernel.entry,
        dtypes=list(kernel.type_names),
        group=None if is_sized else _group(kernel.group, len(grid)),
        params=kernel.constants,
        args=args,
        grid=grid,
        constraints=() if reading.has_guard else _whole_groups(grid),
        shared_bytes="INNER_X * INNER_Y * 8" if "extern __shared__" in kernel.body else None,
        workload=workload | dict.fromkeys(reading.sizes, size),
    )


def _whole_groups(grid: tuple[str, ...]) -> tuple[str, ...]:
    """With no guard, a last group that is not full would run past the arrays' ends."""
    axes = (re.fullmatch(r"ceil_div\((.+), (\w+)\)", axis) for axis in grid)
    return tuple(f"{axis[1]} % {axis[2]} == 0" for axis in axes if axis)


def _group(stated: tuple[int, ...] | None, axes: int) -> tuple[int, ...]:
    if stated and len(stated) == 1 and axes == 2:  # a launch bound counts the threads of all axes
        return (math.isqrt(stated[0]),) * 2
    return stated or _GROUPS[axes]


class _Reading:
    def __init__(self, kernel: FoundKernel) -> None:
        self.body = f" {kernel.body} "
        scalars = [one for one in kernel.parameters if not one.is_array and one.dtype in DTYPES]
        self.integers = [one.name for one in scalars if not DTYPES[one.dtype].is_float]
        guards = re.findall(r" (\w+(?: \. [xyz])?) (?:<|>=) (\w+)(?= )", self.body)
        self.limits: dict[str, str] = {
            index: limit for index, limit in reversed(guards) if limit in self.integers
        }
        self.has_guard = bool(re.search(r" (if|for|while|min|\?) ", self.body))
        names = {one.name for one in kernel.parameters}
        self.sizes = [
            name for name in self.integers if name in self.limits.values() or _SIZE_NAME.fullmatch(name)
        ]
        self.sizes = self.sizes or [next(name for name in ("n", "count", "elements") if name not in names)]
        for row in re.findall(r" (\w+) = (?:blockIdx \. x|get_group_id \( 0 \)) [;,]", self.body):
            self.limits.setdefault(row, self.sizes[0])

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
            return self.limits.get(named[1], self.sizes[0])
        extent: str = self.limits.get(named[1] if named else "") or next(iter(direct), whole)
        return f"ceil_div({extent}, {inner})"
