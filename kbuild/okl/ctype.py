"""C's types. A scalar type is the IR's; every other object is a run of scalar slots.

An object keeps one run for each scalar type within it, so a struct of floats and ints has two.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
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
    is_union: bool = False
    made_from: "tuple[object, tuple[Type | ir.Const, ...]] | None" = None
    """Its template, and the arguments."""


@dataclass(eq=False, slots=True, kw_only=True)
class StoredPointer(Struct):
    """A pointer that is a member, an element, or pointed to.

    For each scalar type in its target it has two integers: an offset, and the number of a variable.
    """

    pointer: "PointerTo"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StoredPointer) and self.pointer.target == other.pointer.target

    def __hash__(self) -> int:
        return hash(self.pointer.target)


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


def union(name: str, members: dict[str, Object]) -> Struct:
    """Where members differ in type, an integer one holds the bits, since no machine changes those."""
    scalar = min((one for type in members.values() for one in layout(type)), key=lambda one: one.is_float)
    alignment = max(count for type in members.values() for count in _alignments(type).values())
    count = round_up(max(sum(layout(type).values()) for type in members.values()), alignment)
    fields = {member: Field(type, {scalar: 0}) for member, type in members.items()}
    size, nesting = count * scalar.size_bytes, 1 + max(map(depth, members.values()))
    return Struct(name, fields, {scalar: count}, {scalar: alignment}, size, nesting, is_union=True)


def stored(pointer: PointerTo, integer: ir.Type) -> StoredPointer:
    count = 2 * len(layout(pointer.target))
    fields = {str(slot): Field(integer, {integer: slot}) for slot in range(count)}
    nesting = 1 + depth(pointer.target)
    return StoredPointer(
        "", fields, {integer: count}, {integer: 1}, integer.size_bytes, nesting, pointer=pointer
    )


def holds_pointer(type: Object) -> bool:
    if isinstance(type, Array):
        return holds_pointer(type.element)
    is_struct = isinstance(type, Struct) and any(holds_pointer(field.type) for field in type.fields.values())
    return is_struct or isinstance(type, StoredPointer)


def decayed(type: Type) -> Type:
    """The type of the value that reading an object gives."""
    if isinstance(type, Array):
        return PointerTo(type.element)
    return type.pointer if isinstance(type, StoredPointer) else type


def members(type: Vector | Array | Struct, base: Slots) -> Iterator[Field]:
    """The parts of an aggregate that starts at `base`, in order. An array with no length has no end."""
    if isinstance(type, Struct):
        for field in islice(type.fields.values(), 1 if type.is_union else None):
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
    if isinstance(type, Struct) and type.is_union:
        return [
            (scalar, base[scalar] + slot) for scalar, count in type.layout.items() for slot in range(count)
        ]
    if isinstance(type, Vector):
        return [(type.element, base[type.element] + lane) for lane in range(type.lanes)]
    return [leaf for member in members(type, base) for leaf in leaves(*member)]


def describe(type: Type) -> str:
    if isinstance(type, Vector):
        return f"vec<{type.element}, {type.lanes}>"
    if isinstance(type, Array):
        return f"an array of {describe(type.element)}"
    if isinstance(type, StoredPointer):
        return describe(type.pointer)
    if isinstance(type, Struct):
        return f"struct {type.name}".rstrip()
    return type.name if isinstance(type, ir.Type) else f"a pointer to {describe(type.target)}"
