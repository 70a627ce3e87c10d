"""What one C-like language spells in its own way. The defaults are C's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from kbuild import ir
from kbuild.backends.shared.text.type_names import C_TYPES
from kbuild.core.dtypes import DTYPES
from kbuild.ir import build, effects
from kbuild.ir.maths import BUILTINS
from kbuild.ir.program import Entry

if TYPE_CHECKING:
    from kbuild.backends.cfamily.printer import CPrinter


def by_type(spellings: Mapping[str, str]) -> dict[ir.Type, str]:
    return {DTYPES[name]: spelling for name, spelling in spellings.items()}


_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t
    class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    decltype default defined delete do double dynamic_cast else enum explicit export extern false float for
    friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private
    protected public register reinterpret_cast requires restrict return short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true try typedef typeid typename
    typeof typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq
"""
_PREDEFINED = "NULL assert errno i386 linux offsetof unix min max abs llabs"
RESERVED = frozenset(
    (*_KEYWORDS.split(), *_PREDEFINED.split(), *BUILTINS, *(f"{name}f" for name in BUILTINS))
)

TYPES = by_type(C_TYPES)
OPERATION_NAMES = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "%": "mod",
    "&": "and",
    "|": "or",
    "^": "xor",
    "<<": "shl",
    ">>": "shr",
    "min": "min",
    "max": "max",
    "=": "store",
}


class Dialect(ABC):
    prelude: ClassVar[str]
    """The template whose macros are the prelude's pieces: `bitcast` and `atomic`, unless the methods that use
    them are overridden. It sets the `syntax` of floats.j2, and may convert a float in its own way."""
    types: ClassVar[Mapping[ir.Type, str]] = TYPES
    literal_suffixes: ClassVar[Mapping[ir.Type, str]] = {
        ir.U32: "u",
        ir.I64: "ll",
        ir.U64: "ull",
        ir.F32: "f",
    }
    table_qualifiers = "static const"
    shared_qualifiers = ""
    pointer_qualifiers = ""
    restrict = "restrict"

    def is_reserved(self, name: str) -> bool:
        return name in RESERVED

    def may_restrict(self, entry: Entry) -> bool:
        """NVIDIA's compiler merges one branch's load of a restrict input with the other's of an output, and
        then reads both through the read-only cache. So an entry that reads an output gets no `restrict`."""
        return not any(
            var.space == "global" for var in effects.read(entry.body) & effects.written(entry.body)
        )

    @abstractmethod
    def entry(self, printer: "CPrinter", entry: Entry) -> None:
        """Prints an entry point around `printer.entry_body`."""

    @abstractmethod
    def builtin(self, printer: "CPrinter", call: ir.Builtin, args: Sequence[str]) -> str:
        """A maths function, `min`, `max`, `abs` or one of `ir.HARDWARE`, as a call or in parentheses."""

    @abstractmethod
    def barrier(self, fences_global: bool) -> str: ...

    def declare_shared(self, printer: "CPrinter", entry: Entry) -> None:
        printer.shared_variables(entry)

    def function_qualifiers(self, function: ir.Function) -> str:
        return "static inline"

    def unroll(self, count: int) -> str | None:
        """What goes before a loop to unroll it, fully if `count` is 0."""
        return f"#pragma unroll {count}" if count else "#pragma unroll"

    def non_finite(self, value: float, type: ir.Type) -> str:
        """An infinity or a NaN, in a form that may initialise a table."""
        suffix = "f" if type == ir.F32 else ""
        if math.isnan(value):
            return f'__builtin_nan{suffix}("0")'
        return f"{'-' if value < 0 else ''}__builtin_huge_val{suffix}()"

    def bitcast(self, printer: "CPrinter", value: str, source: ir.Type, target: ir.Type) -> str:
        spelled = self.types[source], self.types[target]
        return f"{printer.piece(self.prelude, 'bitcast', *spelled, name=f'{source}_as_{target}')}({value})"

    def convert_float(self, printer: "CPrinter", value: str, source: ir.Type, target: ir.Type) -> str:
        """Between f32 and a narrow float."""
        return f"{printer.conversion(self.prelude, source, target)}({value})"

    def atomic(self, printer: "CPrinter", stmt: ir.Atomic) -> str:
        """By compare and exchange, which serves for every operation and type."""
        element, operand = stmt.var.type, stmt.value.type
        update = printer.formula(
            lambda old, value: build.combine(stmt.op, old, value), old=element, value=operand
        )
        name = f"atomic_{OPERATION_NAMES[stmt.op]}_{element}_{operand}"
        function = printer.piece(self.prelude, "atomic", *self.atomic_types(stmt), update, name=name)
        return f"{function}({printer.address(stmt.var, stmt.index)}, {printer.expr(stmt.value)})"

    def atomic_types(self, stmt: ir.Atomic) -> tuple[object, ...]:
        """What the `atomic` piece takes between its name and its formula."""
        return self.types[stmt.var.type], self.types[stmt.value.type]

    @abstractmethod
    def vector_type(self, printer: "CPrinter", type: ir.Type) -> str: ...

    def vector_place(
        self, printer: "CPrinter", var: ir.Var, index: ir.Expr, type: ir.Type, const: str
    ) -> str:
        """Consecutive elements of memory as a vector. `const` is that qualifier, for a load."""
        return (
            f"*({const}{self.pointer_to(self.vector_type(printer, type), var)}){printer.address(var, index)}"
        )

    def pointer_to(self, type: str, var: ir.Var) -> str:
        return f"{type} *"

    def pack(self, printer: "CPrinter", vector: ir.Pack) -> str:
        lanes = (f"({self.types[lane.type]}){printer.operand(lane)}" for lane in vector.args)
        return self.vector(self.vector_type(printer, vector.type), list(lanes))

    def vector(self, vector_type: str, lanes: Sequence[str]) -> str:
        return f"{vector_type}{{{', '.join(lanes)}}}"

    def lane(self, vector: str, type: ir.Type, index: int) -> str:
        return f"{vector}[{index}]"
