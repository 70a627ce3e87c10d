"""What OpenCL, SYCL and Metal share: overloaded maths, vector types and address spaces."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from kbuild import ir
from kbuild.backends.cfamily.dialect import OPERATION_NAMES, Dialect, by_type
from kbuild.backends.cfamily.printer import CPrinter
from kbuild.backends.shared.text.type_names import NUMBER_TYPES
from kbuild.ir import build, effects, walk
from kbuild.ir.maths import PREDICATES
from kbuild.ir.program import MAX_VECTOR_BYTES, Entry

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
    types: ClassVar = by_type(NUMBER_TYPES)
    literal_suffixes: ClassVar = {ir.U32: "u", ir.I64: "l", ir.U64: "ul", ir.F32: "f"}
    namespace = ""
    """Of the built-in functions."""
    spaces: ClassVar[dict[str, str]]
    """What the language calls `global` and `shared`."""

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
        wide = {var for var, _ in effects.vector_accesses(entry.body if entry.shared else ())}
        atomic = {stmt.var for stmt in statements if isinstance(stmt, ir.Atomic)}
        for var in entry.shared:
            count, alignment = max(1, var.count or 1), MAX_VECTOR_BYTES if var in wide else None
            # An atomic on a narrow element exchanges the whole word around it.
            if var in atomic and (per_word := WORD_BYTES // var.type.size_bytes) > 1:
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
        if operand == var.type == var.type.promoted and (call := self.fetch_atomic(printer, stmt)):
            return call
        update = printer.formula(
            lambda old, value: build.combine(stmt.op, old, value), old=var.type, value=operand
        )
        size = var.type.size_bytes
        piece = AtomicPiece(
            self.spaces[var.space], var.type.name, self.types[var.type], size, self.types[operand], update
        )
        name = f"atomic_{OPERATION_NAMES[stmt.op]}_{var.space}_{var.type}_{operand}"
        array = printer.variable(var) if stmt.index else f"&{printer.variable(var)}"
        index = printer.expr(stmt.index) if stmt.index else "0"
        function = printer.piece(self.prelude, "atomic", piece, name=name)
        return f"{function}({array}, {index}, {printer.expr(stmt.value)})"

    def vector_type(self, printer: CPrinter, type: ir.Type) -> str:
        return f"{self.types[type.element]}{type.lanes}"

    def pointer_to(self, type: str, var: ir.Var) -> str:
        return f"{self.spaces[var.space]} {type} *"
