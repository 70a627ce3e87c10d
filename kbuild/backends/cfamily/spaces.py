"""What OpenCL, SYCL and Metal share: overloaded maths, vector types and address spaces."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from kbuild.backends.cfamily.dialect import OPERATION_NAMES, Dialect
from kbuild.backends.cfamily.printer import WIDE_ALIGNMENT_BYTES, CPrinter
from kbuild.backends.shared.text.type_names import NUMBER_TYPES
from kbuild.okl import build, ir, walk
from kbuild.okl.front.maths import PREDICATES
from kbuild.okl.lower import edits
from kbuild.okl.program import Entry

WORD_BYTES = 4
FETCH_OPERATIONS = ("+", "-", "&", "|", "^", "min", "max")


@dataclass(frozen=True)
class SharedVariable:
    type: str
    name: str
    extent: str
    """`[16]`, or nothing for a scalar."""
    alignment_bytes: int | None


@dataclass(frozen=True)
class AtomicPiece:
    """What a prelude's `atomic` takes. The function it makes takes an array, an index and the operand."""

    space: str
    dtype: str
    element: str
    size: int
    operand: str
    update: str
    """The new element, from `old` and `value`."""


class SpacesDialect(Dialect):
    types: ClassVar = {"bool": "bool", **NUMBER_TYPES}
    literal_suffixes: ClassVar = {"u32": "u", "i64": "l", "u64": "ul", "f32": "f"}
    namespace = ""
    """Of the built-in functions."""
    spaces: ClassVar[dict[str, str]]
    """What the language calls `global` and `shared`."""
    max_lanes = 16

    @abstractmethod
    def hardware(self, register: str, axis: int) -> str:
        """`thread`, `group` or `groups` along an axis, as an int."""

    @abstractmethod
    def fetch_atomic(self, printer: CPrinter, stmt: ir.Atomic) -> str | None:
        """The call that does the whole update, where there is one. The operand has the element's type."""

    def is_reserved(self, name: str) -> bool:
        # These languages' headers define many macros, and not the same ones in every release.
        may_be_macro = len(name) > 2 and name.isupper()
        return super().is_reserved(name) or may_be_macro or name.rstrip("0123456789") in self.types.values()

    def builtin(self, printer: CPrinter, call: ir.Builtin, args: Sequence[str]) -> str:
        if call.name in ir.HARDWARE:
            register, _, axis = call.name.partition("_")
            return self.hardware(register, "xyz".index(axis))
        text = f"{self.namespace}{call.name}({', '.join(args)})"
        if call.name == "abs":
            return f"(({self.types[call.type]}){text})"
        return f"({text} != 0)" if call.name in PREDICATES else text

    def declare_shared(self, printer: CPrinter, entry: Entry) -> None:
        statements = list(walk.statements(entry.body)) if entry.shared else []
        wide = {stmt.var for stmt in statements if isinstance(stmt, ir.WideLoad | ir.WideStore)}
        atomic = {stmt.var for stmt in statements if isinstance(stmt, ir.Atomic)}
        for var in entry.shared:
            count, alignment = max(1, var.count or 1), WIDE_ALIGNMENT_BYTES if var in wide else None
            # An atomic on a narrow element exchanges the whole word around it.
            if var in atomic and (per_word := WORD_BYTES // build.SIZE_BYTES[var.type]) > 1:
                count, alignment = count + -count % per_word, alignment or WORD_BYTES
            type = "volatile " * var.volatile + self.types[var.type]
            name = printer.name(var)
            if var.count is None and count > 1:
                printer.names[var] = f"{name}[0]"
            extent = "" if var.count is None and count == 1 else f"[{count}]"
            printer.line(self.shared_declaration(printer, SharedVariable(type, name, extent, alignment)))

    def shared_declaration(self, printer: CPrinter, var: SharedVariable) -> str:
        alignment = f" __attribute__((aligned({var.alignment_bytes})))" if var.alignment_bytes else ""
        return f"{self.spaces['shared']} {var.type} {var.name}{var.extent}{alignment};"

    def atomic(self, printer: CPrinter, stmt: ir.Atomic) -> str:
        var, operand = stmt.var, stmt.value.type
        if operand == var.type == build.promoted(var.type) and (call := self.fetch_atomic(printer, stmt)):
            return call
        update = printer.formula(
            lambda old, value: edits.combine(stmt.op, old, value), old=var.type, value=operand
        )
        size = build.SIZE_BYTES[var.type]
        piece = AtomicPiece(
            self.spaces[var.space], var.type, self.types[var.type], size, self.types[operand], update
        )
        name = f"atomic_{OPERATION_NAMES[stmt.op]}_{var.space}_{var.type}_{operand}"
        array = printer.variable(var) if stmt.index else f"&{printer.variable(var)}"
        index = printer.expr(stmt.index) if stmt.index else "0"
        function = printer.piece(self.prelude, "atomic", piece, name=name)
        return f"{function}({array}, {index}, {printer.expr(stmt.value)})"

    def vector_type(self, printer: CPrinter, type: str, lanes: int) -> str:
        return f"{self.types[type]}{lanes}"

    def vector(self, vector_type: str, lanes: Sequence[str]) -> str:
        return f"{vector_type}{{{', '.join(lanes)}}}"

    def lane(self, vector: str, index: int) -> str:
        return f"{vector}[{index}]"

    def pointer_to(self, type: str, var: ir.Var) -> str:
        return f"{self.spaces[var.space]} {type} *"

    def wide_access(self, printer: CPrinter, stmt: ir.WideLoad | ir.WideStore) -> None:
        """Moves vectors of up to 16 bytes, which is all that the arrays are aligned to."""
        var, width = stmt.var, edits.width(stmt)
        is_odd = width == 1 or width & (width - 1)
        if is_odd or var.space not in edits.MEMORY or var.volatile or var.type == "bool":
            super().wide_access(printer, stmt)
            return
        lanes = min(width, self.max_lanes, WIDE_ALIGNMENT_BYTES // build.SIZE_BYTES[var.type])
        type, address = self.vector_type(printer, var.type, lanes), printer.address(var, stmt.index)
        if isinstance(stmt, ir.WideStore):
            values = [f"({self.types[var.type]})({printer.expr(value)})" for value in stmt.values]
            for part in range(width // lanes):
                vector = self.vector(type, values[part * lanes : (part + 1) * lanes])
                printer.line(f"(({self.pointer_to(type, var)}){address})[{part}] = {vector};")
            return
        loaded = [printer.own_name("kb_wide") for _ in range(width // lanes)]
        for part, name in enumerate(loaded):
            printer.line(f"const {type} {name} = ((const {self.pointer_to(type, var)}){address})[{part}];")
        for index, place in enumerate(stmt.places):
            value = self.lane(loaded[index // lanes], index % lanes)
            printer.line(f"{printer.place(place.var, place.index)} = {value};")
