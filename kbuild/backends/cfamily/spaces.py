"""What OpenCL, SYCL and Metal share: overloaded maths, vector types and address spaces."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from kbuild import ir
from kbuild.backends.cfamily.printer import CPrinter
from kbuild.backends.shared.text.c_names import NUMBER_TYPES
from kbuild.ir import effects, walk
from kbuild.ir.maths import PREDICATES
from kbuild.ir.program import MAX_VECTOR_BYTES, Entry

WORD_BYTES = 4


def is_fetched(stmt: ir.Atomic, types: Sequence[ir.Type]) -> bool:
    """Whether a language that has `fetch_` functions for these types has one for the update."""
    operations = ("+", "-") if stmt.var.type.is_float else ("+", "-", "&", "|", "^", "min", "max")
    return stmt.value.type == stmt.var.type and stmt.var.type in types and stmt.op in operations


class SpacesPrinter(CPrinter):
    type_names: ClassVar = NUMBER_TYPES
    literal_suffixes: ClassVar = {ir.U32: "u", ir.I64: "l", ir.U64: "ul", ir.F32: "f"}
    namespace = ""
    """Of the built-in functions."""
    spaces: ClassVar[dict[str, str]]
    """What the language calls `global` and `shared`."""

    @abstractmethod
    def hardware(self, register: str, axis: int) -> str:
        """`thread`, `group` or `groups` along an axis, as an int."""

    def is_reserved(self, name: str) -> bool:
        # These languages' headers define many macros, and not the same ones in every release.
        may_be_macro = len(name) > 2 and name.isupper()
        return (
            super().is_reserved(name) or may_be_macro or name.rstrip("0123456789") in self.type_names.values()
        )

    def builtin(self, call: ir.Builtin, args: Sequence[str]) -> str:
        if call.name in ir.HARDWARE:
            register, _, axis = call.name.partition("_")
            return self.hardware(register, "xyz".index(axis))
        text = f"{self.namespace}{call.name}({', '.join(args)})"
        if call.name == "abs":
            return f"(({self.type(call.type)}){text})"
        return f"({text} != 0)" if call.name in PREDICATES else text

    def prologue(self, entry: Entry) -> None:
        statements = list(walk.statements(entry.body)) if entry.shared else []
        wide = {var for var, _ in effects.vector_accesses(entry.body if entry.shared else ())}
        atomic = {stmt.var for stmt in statements if isinstance(stmt, ir.Atomic)}
        for var in entry.shared:
            count, alignment = max(1, var.count or 1), MAX_VECTOR_BYTES if var in wide else None
            # An atomic on a narrow element exchanges the whole word around it.
            if var in atomic and (per_word := WORD_BYTES // var.type.size_bytes) > 1:
                count, alignment = count + -count % per_word, alignment or WORD_BYTES
            type = "volatile " * var.volatile + self.type(var.type)
            name = self.name(var)
            if var.count is None and count > 1:
                self.names[var] = f"{name}[0]"
            extent = "" if var.count is None and count == 1 else f"[{count}]"
            self.line(self.shared_declaration(type, name, extent, alignment))

    def shared_declaration(self, type: str, name: str, extent: str, alignment_bytes: int | None) -> str:
        alignment = f" __attribute__((aligned({alignment_bytes})))" if alignment_bytes else ""
        return f"{self.spaces['shared']} {type} {name}{extent}{alignment};"

    def exchanging_atomic(self, stmt: ir.Atomic) -> str:
        """The piece takes an array and an index, from which it finds a narrow element's word."""
        function = self.atomic_piece(stmt, self.spaces[stmt.var.space])
        array = self.variable(stmt.var) if stmt.index else f"&{self.variable(stmt.var)}"
        index = self.expr(stmt.index) if stmt.index else 0
        return f"{function}({array}, {index}, {self.atomic_operands(stmt)})"

    def vector_type(self, type: ir.Type) -> str:
        return f"{self.type(type.element)}{type.lanes}"

    def pointer_to(self, type: str, var: ir.Var) -> str:
        return f"{self.spaces[var.space]} {type} *"
