"""What a C expression is once it is elaborated. A scalar is just an `ir.Expr`."""

from typing import NamedTuple

from kbuild import ir
from kbuild.okl import ctype

ZERO = ir.Const(0, ir.I32)


class Cell(NamedTuple):
    """Where the slots of one scalar type start. The offset into a scalar variable is ignored."""

    var: ir.Var
    offset: ir.Expr


class Place(NamedTuple):
    """An object in memory, with one cell for each scalar type within it."""

    type: ctype.Object
    cells: tuple[Cell, ...]
    is_const: bool = False


class Pointer(NamedTuple):
    type: ctype.PointerTo
    cells: tuple[Cell, ...]

    @property
    def target(self) -> Place:
        return Place(self.type.target, self.cells, self.type.is_const)


class Alias(NamedTuple):
    """Stands for whichever variable a pointer points into, until `pointers.resolve` finds out."""

    var: ir.Var
    offset: ir.Var
    selector: ir.Var
    """Holds the number of the variable that is pointed into."""
    sources: dict[ir.Var, None]
    """Every variable, or other alias, that the pointer is ever given."""


class PointerVariable(NamedTuple):
    type: ctype.PointerTo
    aliases: tuple[Alias, ...]


class Bundle(NamedTuple):
    """The value of a vector or a struct."""

    type: ctype.Object
    lanes: tuple[ir.Expr, ...]


class Nothing(NamedTuple):
    type: ir.Type = ctype.VOID


NOTHING = Nothing()
RValue = ir.Expr | Pointer | Bundle
Value = RValue | Place | PointerVariable | Nothing
