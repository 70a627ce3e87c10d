"""Inputs for the integer arrays whose values a program uses as subscripts or as the ends of ranges."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from kbuild.core.dtypes import Number
from kbuild.ir import build
from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Node
from kbuild.tensor.oracle.evaluator import number
from kbuild.tensor.oracle.operations import Array
from kbuild.tensor.program import Program, Tensor

# One value in so many is out of range: few enough that a timing is still of the usual work.
STRAY_PERIOD = 61
# Rows are shorter or longer than the mean by up to this share of it, and some are empty.
UNEVENNESS = 0.75
NEAR_LIMITS = (-(2**15), 2**15)


class _Role(NamedTuple):
    kind: Literal["subscript", "distinct", "distinct in rows", "length", "offset"]
    """Repeats of a `distinct` subscript would race. An `offset` ends one range and starts the next."""
    extent: Node
    is_bare: bool = False
    """Whether it is the whole subscript. If not, the ends of its type could wrap into range."""


def subscript_inputs(
    program: Program, values: Mapping[str, Number], rng: np.random.Generator, *, may_stray: bool
) -> dict[str, Array]:
    """With both ends of their range, repeats, and if they `may_stray` some values outside it."""
    roles: dict[Tensor, _Role] = {}
    if not any(one.type.is_integer for one in program.inputs.values()):
        return {}
    for tensor, role in _Finder(program).roles():
        first = roles.setdefault(tensor, role)
        roles[tensor] = first._replace(is_bare=first.is_bare and role.is_bare)
    made = {}
    for name, tensor in program.inputs.items():
        if tensor in roles and tensor.type.is_integer:
            shape = [number(program, extent, values) for extent in tensor.shape]
            extent = min(max(0, number(program, roles[tensor].extent, values)), tensor.type.limits[1])
            drawn = _draw(
                roles[tensor].kind,
                shape,
                extent,
                rng,
                (tensor.type.limits if roles[tensor].is_bare else NEAR_LIMITS) if may_stray else None,
            )
            made[name] = (
                np.clip(drawn, *np.clip(tensor.type.limits, -(2**63), 2**63 - 1).tolist())
                .astype(tensor.type.numpy())
                .reshape(shape)
            )
    return made


def _draw(
    kind: str, shape: list[int], extent: int, rng: np.random.Generator, limits: tuple[int, int] | None
) -> Array:
    count = math.prod(shape)
    if kind == "distinct in rows" and count and shape:
        steps = _draw("distinct", shape[-1:], extent, rng, limits) + bool(limits)
        period = max(shape[-1], extent + 2 * bool(limits))
        return np.asarray((steps + rng.integers(0, period, [*shape[:-1], 1])) % period - bool(limits))
    if kind == "offset":
        lengths = rng.uniform(1 - UNEVENNESS, 1 + UNEVENNESS, count) * (np.arange(count) % STRAY_PERIOD > 1)
        totals = np.cumsum(lengths + (np.arange(count) == count - 1))
        drawn = np.round(totals / totals[-1:] * extent).astype(np.int64) * (np.arange(count) > 0)
        drawn[1:][-1:] += 2 * bool(limits)
        return np.asarray(drawn)
    if kind.startswith("distinct"):
        return rng.permutation(max(count, extent + 2 * bool(limits)))[:count] - bool(limits)
    last = extent - (kind == "subscript")
    drawn = rng.integers(0, max(0, last) + 1, count)
    drawn[:3] = [max(0, last), 0, max(0, last)][:count]
    if limits:
        far = [max(limits[0], -(2**63)), min(limits[1], 2**63 - 1)] if kind == "subscript" else []
        strays = drawn[3::STRAY_PERIOD]
        strays[:] = np.resize([last + 1, -1, *far], strays.size)
    return drawn


class _Finder:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.definitions = {one.tensor: one.value for one in program.assigns}

    def sources(self, value: Node) -> Iterator[Tensor]:
        """The arrays whose elements go into a value, directly or through temporaries."""
        pending, seen = [value], set[Tensor]()
        while pending:
            parts = graph.walk(
                pending.pop(), enters=lambda one: one.kind not in ("read", "reduce") and one.type.is_integer
            )
            for tensor in [one.data for one in parts if one.kind == "read" and one.data not in seen]:
                seen.add(tensor)
                if tensor in self.definitions:
                    pending.append(self.definitions[tensor])
                else:
                    yield tensor

    def roles(self) -> Iterator[tuple[Tensor, _Role]]:
        """The strictest come first."""
        assigns, nodes = self.program.assigns, self.program.nodes
        ranges = [
            *(one for assign in assigns for one in assign.ranges),
            *(each for one in graph.find("reduce", *nodes) for each in one.ranges),
        ]
        places = [
            pair
            for read in graph.find("read", *nodes)
            for pair in zip(read.args[1:], read.data.shape, strict=True)
        ]
        for assign in assigns:
            for at, extent in zip(assign.subscripts, assign.tensor.shape, strict=True):
                is_only = at.free >= {index for index in assign.indices if index not in assign.subscripts}
                if assign.op != "=" or not is_only:
                    yield from self.of(at, extent, "subscript")
                else:
                    # As in `y[r, at[r, c]]`, where rows cannot meet.
                    leading = {one for read in graph.find("read", at) for one in read.args[1:-1]}
                    is_by_row = leading and leading <= {*assign.subscripts}
                    yield from self.of(at, extent, "distinct in rows" if is_by_row else "distinct")
        for index, low, high in ranges:
            for extent in [extent for at, extent in places if at is index][:1]:
                starts, ends = set(self.sources(low)), set(self.sources(high))
                yield from (
                    (one, _Role("offset" if one in starts & ends else "length", extent))
                    for one in sorted(starts | ends, key=lambda one: one.name)
                )
        for at, extent in places:
            yield from self.of(at, extent, "subscript")
        extents = {one.index: one.high for one in ranges if one.is_rectangular}
        for test in (one for one in graph.find("binary", *nodes) if one.data in build.COMPARISONS):
            for index, other in (test.args, test.args[::-1]):
                if index in extents:
                    yield from self.of(other, extents[index], "subscript")

    def of(
        self, at: Node, extent: Node, kind: Literal["subscript", "distinct", "distinct in rows"]
    ) -> Iterator[tuple[Tensor, _Role]]:
        """In `page[p] * size + i`, there are as many pages as fit."""
        for monomial, times in polynomial.of(at).items():
            step = graph.product((one for one in monomial if one.is_uniform), at.type) * abs(times)
            for factor in monomial:
                is_bare = factor is at and _is_element(factor)
                yield from ((one, _Role(kind, extent // step, is_bare)) for one in self.sources(factor))


def _is_element(value: Node) -> bool:
    """Whether it is a read, perhaps converted or clamped to the type of indices."""
    while value.kind == "cast" or (value.kind == "call" and value.data in ("min", "max")):
        value = value.args[0]
    return value.kind == "read"
