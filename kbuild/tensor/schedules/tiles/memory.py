"""Tiles in shared memory, and arrays in a thread's registers."""

from collections.abc import Callable
from dataclasses import replace

from kbuild import ir
from kbuild.core.records import frozen
from kbuild.ir import build
from kbuild.ir.tiles import LINE_BYTES, PIECE_BYTES, SWIZZLE_PERIOD
from kbuild.tensor import graph
from kbuild.tensor.contractions.forms import Axis, Operand
from kbuild.tensor.fusion import stages
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules.emitter import Emitter
from kbuild.tensor.schedules.tiles.operands import name_of

SWIZZLE_BYTES = SWIZZLE_PERIOD * LINE_BYTES
WORD_BYTES = 4

Allocate = Callable[[str, ir.Type, Node, str], str]
"""Makes a scratch array from a name, a type, a count and a reason."""


def low_bits(value: Node, count: int) -> Node:
    """The remainder by a power of two."""
    return graph.binary("&", value, count - 1)


def high_bits(value: Node, count: int) -> Node:
    return graph.binary(">>", value, count.bit_length() - 1)


def operate(
    emitter: Emitter, name: str, *operands: ir.Load | Node | int, form: tuple[int | str, ...] = ()
) -> None:
    """One of the operations on tiles. Places come before arguments."""
    places = tuple(one for one in operands if isinstance(one, ir.Load))
    args = (one for one in operands if not isinstance(one, ir.Load))
    values = tuple(build.const(one) if isinstance(one, int) else emitter.value(one) for one in args)
    emitter.block.append(ir.TileOp(name, form, places, values, emitter.span))


class Array:
    """Its elements change, so each read of one is a new node."""

    def __init__(self, emitter: Emitter, key: str) -> None:
        self.emitter, self.key, self.var = emitter, key, emitter.buffers[key]

    @classmethod
    def private(cls, emitter: Emitter, name: str, type: ir.Type, count: int) -> "Array":
        return cls(emitter, emitter.array(name, type, (count,)))

    @classmethod
    def shared(cls, emitter: Emitter, name: str, type: ir.Type, count: int, alignment: int) -> "Array":
        return cls(emitter, emitter.array(name, type, (count,), "shared", alignment))

    def place(self, index: Node | int, lanes: int = 1) -> ir.Load:
        at = build.const(index) if isinstance(index, int) else self.emitter.value(index)
        return ir.Load(self.var, at, self.var.type.vector(lanes))

    def __getitem__(self, index: Node | int) -> Node:
        return self.emitter.saved(f"{self.var.name}_value", self.place(index))

    def __setitem__(self, index: Node | int, value: Node) -> None:
        self.put(index, [value])

    def put(self, index: Node | int, values: list[Node]) -> None:
        """As one vector."""
        vector = build.pack([self.emitter.value(one) for one in values])
        self.emitter.block.append(ir.Store(self.var, self.place(index).index, vector, self.emitter.span))

    def final(self, index: Node) -> Node:
        """An element that will not change again."""
        return stages.load(self.key, self.var.type, index)


def word(emitter: Emitter, values: list[Node]) -> Node:
    """The bits of the elements that fill one register."""
    packed = emitter.declare("packed", build.pack([emitter.value(one) for one in values]))
    return emitter.leaf(ir.Builtin("bitcast", (build.load(packed),), ir.U32))


@frozen
class Tile:
    """Part of an operand, in lines."""

    operand: Operand
    type: ir.Type
    across: int
    depth: int
    is_along_depth: bool
    """Whether a line runs along the depth."""
    is_swizzled: bool = False
    padding: int = 0
    """The elements after each line."""
    array: Array | None = None
    start: Node | None = None

    @property
    def axes(self) -> tuple[Axis, Axis]:
        """That of the lines, then that along one."""
        axes = self.operand.across, self.operand.depth
        return axes if self.is_along_depth else axes[::-1]

    @property
    def lines(self) -> int:
        return self.across if self.is_along_depth else self.depth

    @property
    def width(self) -> int:
        return self.depth if self.is_along_depth else self.across

    @property
    def pitch(self) -> int:
        return LINE_BYTES // self.type.size_bytes if self.is_swizzled else self.width + self.padding

    @property
    def count(self) -> int:
        return self.lines * (self.width + self.padding)

    @property
    def nbytes(self) -> int:
        return self.count * self.type.size_bytes

    @property
    def memory(self) -> Array:
        assert self.array is not None
        return self.array

    def allocated(self, emitter: Emitter, stages: int = 1) -> "Tile":
        name = f"{name_of(self.operand)}_tile"
        alignment = SWIZZLE_BYTES if self.is_swizzled else PIECE_BYTES
        array = (
            Array.private(emitter, name, self.type, self.count)
            if emitter.machine.serial
            else Array.shared(emitter, name, self.type, stages * self.count, alignment)
        )
        return replace(self, array=array, start=emitter.number(0))

    def moved(self, by: Node) -> "Tile":
        assert self.start is not None
        return replace(self, start=self.start + by)

    def steps(self, across: Node, depth: Node, *, swizzles: bool = True) -> Node:
        """From its start to an element. An instruction that is given a corner does the swizzling itself."""
        line, place = (across, depth) if self.is_along_depth else (depth, across)
        if not self.is_swizzled:
            return line * self.pitch + place
        panel = high_bits(place, self.pitch) * (self.lines * self.pitch) if self.width > self.pitch else 0
        place = low_bits(place, self.pitch) if self.width > self.pitch else place
        if swizzles:
            place = graph.binary("^", place, low_bits(line, SWIZZLE_PERIOD) * (self.pitch // SWIZZLE_PERIOD))
        return line * self.pitch + place + panel

    def offset(self, across: Node, depth: Node, *, swizzles: bool = True) -> Node:
        assert self.start is not None
        return self.start + self.steps(across, depth, swizzles=swizzles)
