"""C's types. A scalar type is the IR's; every other object is a run of scalar slots.

An object keeps one run for each scalar type within it, so a struct of floats and ints has two.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from kbuild import ir
from kbuild.core.rounding import round_up

Slots = dict[ir.Type, int]
"""A number for each scalar type."""


class Vector(NamedTuple):
    element: ir.Type
    lanes: int

    @property
    def alignment(self) -> int:
        """In elements. As in CUDA, a `float3` is three floats with no padding."""
        return self.lanes if self.lanes & (self.lanes - 1) == 0 else 1


@dataclass(frozen=True, slots=True)
class Array:
    element: "Object"
    length: int | None


class Field(NamedTuple):
    type: "Object"
    starts: Slots


@dataclass(eq=False, slots=True)
class Struct:
    name: str
    fields: dict[str, Field]
    layout: Slots
    alignments: Slots
    size_bytes: int
    depth: int


Object = ir.Type | Vector | Array | Struct


@dataclass(frozen=True, slots=True)
class PointerTo:
    target: Object
    is_const: bool = False
    is_volatile: bool = False
    is_reference: bool = False


Type = Object | PointerTo
VOID, AUTO = ir.Type("void", "opaque", 0), ir.Type("auto", "opaque", 0)


@cache
def _run(scalar: ir.Type, count: int) -> Slots:
    return {scalar: count}


def layout(type: Object) -> Slots:
    """How many slots an object takes, padding included."""
    if isinstance(type, ir.Type):
        return _run(type, 1)
    if isinstance(type, Vector):
        return _run(*type)
    if isinstance(type, Array):
        return {scalar: count * (type.length or 0) for scalar, count in layout(type.element).items()}
    return type.layout


def _alignments(type: Object) -> Slots:
    if isinstance(type, Array):
        return _alignments(type.element)
    if isinstance(type, Struct):
        return type.alignments
    return _run(type, 1) if isinstance(type, ir.Type) else _run(type.element, type.alignment)


def _alignment_bytes(type: Object) -> int:
    return max(scalar.size_bytes * count for scalar, count in _alignments(type).items())


def size_bytes(type: Object) -> int:
    if isinstance(type, Array):
        return size_bytes(type.element) * (type.length or 0)
    if isinstance(type, Struct):
        return type.size_bytes
    return sum(scalar.size_bytes * count for scalar, count in layout(type).items())


def depth(type: Object) -> int:
    if isinstance(type, Array):
        return 1 + depth(type.element)
    return type.depth if isinstance(type, Struct) else 0


def struct(name: str, members: dict[str, Object]) -> Struct:
    """Pads as C does, so that a struct of one scalar type lies in an array argument as it does in C."""
    fields = {}
    ends: Slots = {}
    alignments: Slots = {}
    size = 0
    for member, type in members.items():
        starts = {scalar: round_up(ends.get(scalar, 0), step) for scalar, step in _alignments(type).items()}
        fields[member] = Field(type, starts)
        for scalar, count in layout(type).items():
            ends[scalar] = starts[scalar] + count
            alignments[scalar] = max(alignments.get(scalar, 1), _alignments(type)[scalar])
        size = round_up(size, _alignment_bytes(type)) + size_bytes(type)
    padded = {scalar: round_up(end, alignments[scalar]) for scalar, end in ends.items()}
    size = round_up(size, max(map(_alignment_bytes, members.values())))
    return Struct(name, fields, padded, alignments, size, 1 + max(map(depth, members.values())))


def members(type: Vector | Array | Struct, base: Slots) -> Iterator[Field]:
    """The parts of an aggregate that starts at `base`, in order. An array with no length has no end."""
    if isinstance(type, Struct):
        for field in type.fields.values():
            yield Field(field.type, {scalar: base[scalar] + start for scalar, start in field.starts.items()})
        return
    strides = layout(type.element)
    position, length = 0, type.lanes if isinstance(type, Vector) else type.length
    while position != length:
        yield Field(type.element, {scalar: base[scalar] + position * n for scalar, n in strides.items()})
        position += 1


def leaves(type: Object, base: Slots | None = None) -> list[tuple[ir.Type, int]]:
    """The scalar type and slot of each scalar in an object, in order."""
    base = base or dict.fromkeys(layout(type), 0)
    if isinstance(type, ir.Type):
        return [(type, base[type])]
    if isinstance(type, Vector):
        return [(type.element, base[type.element] + lane) for lane in range(type.lanes)]
    return [leaf for member in members(type, base) for leaf in leaves(*member)]


def describe(type: Type) -> str:
    if isinstance(type, Vector):
        return f"vec<{type.element}, {type.lanes}>"
    if isinstance(type, Array):
        return f"an array of {describe(type.element)}"
    if isinstance(type, Struct):
        return f"struct {type.name}".rstrip()
    return type.name if isinstance(type, ir.Type) else f"a pointer to {describe(type.target)}"
