"""Portable source as SYCL 2020: for each entry point, a device function and the code that submits it."""

from typing import ClassVar

from kbuild import ir
from kbuild.backends.cfamily.dialect import OPERATION_NAMES, TYPES
from kbuild.backends.cfamily.printer import CPrinter, print_program
from kbuild.backends.cfamily.spaces import FETCH_OPERATIONS, SharedVariable, SpacesDialect
from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.text.pieces import render_piece
from kbuild.core.instance import Instance
from kbuild.ir.program import Entry, Machine, Program, vector_types

# `reqd_work_group_size` is exact, so a shorter loop is guarded within a group of the bound's size.
_MACHINE = Machine(exact_bound=True, vectors=vector_types())
_REGISTERS = {"thread": "get_local_id", "group": "get_group", "groups": "get_group_range"}
# Macros of the C library, which sycl.hpp brings in.
_RESERVED = frozenset(
    ("stdin", "stdout", "stderr", "math_errhandling", "sched_priority", "L_tmpnam", "P_tmpdir")
)


def machine(arch: str) -> Machine:
    return _MACHINE


def emit(program: Program, instance: Instance, arch: str) -> Emitted:
    return print_program(program, instance, SyclDialect())


class SyclDialect(SpacesDialect):
    prelude = "sycl/prelude.j2"
    namespace = "sycl::"
    types: ClassVar = {**TYPES, ir.I64: "long", ir.U64: "unsigned long"}
    spaces: ClassVar = {
        "global": "sycl::access::address_space::global_space",
        "shared": "sycl::access::address_space::local_space",
    }
    table_qualifiers = "static constexpr"
    restrict = "__restrict__"

    def is_reserved(self, name: str) -> bool:
        return super().is_reserved(name) or name in _RESERVED or name.startswith("M_")

    def entry(self, printer: CPrinter, entry: Entry) -> None:
        printer.piece(self.prelude, "library")
        parameters = ", ".join(["const sycl::nd_item<3> &kb_item", *printer.parameters(entry)])
        function = f"kb_body_{entry.name}"
        printer.mark(entry.span, always=True)
        printer.line(f"static inline void {function}({parameters}) {{")
        printer.entry_body(entry)
        printer.line("}")
        printer.line("")
        fields = tuple(
            (self.types[var.type] + (" " if var.space == "param" else " *"), printer.names[var])
            for var in printer.program.params
        )
        call = f"          {function}({', '.join(['kb_item', *(f'kb_args.{name}' for _, name in fields)])});"
        printer.line(render_piece(self.prelude, "launcher", (entry.name, fields, entry.group, call)))

    def hardware(self, register: str, axis: int) -> str:
        return f"(int)kb_item.{_REGISTERS[register]}({2 - axis})"

    def barrier(self, fences_global: bool) -> str:
        return "sycl::group_barrier(kb_item.get_group())"

    def bitcast(self, printer: CPrinter, value: str, source: ir.Type, target: ir.Type) -> str:
        return f"sycl::bit_cast<{self.types[target]}, {self.types[source]}>({value})"

    def shared_declaration(self, printer: CPrinter, var: SharedVariable) -> str:
        alignment = f", {var.alignment_bytes}" if var.alignment_bytes else ""
        holder = f"{printer.piece(self.prelude, 'shared')}<{var.type}{var.extent}{alignment}>"
        allocate = "sycl::ext::oneapi::group_local_memory_for_overwrite"
        return f"auto &{var.name} = {allocate}<{holder}>(kb_item.get_group())->value;"

    def atomic(self, printer: CPrinter, stmt: ir.Atomic) -> str:
        printer.piece(self.prelude, "atomic_ref")
        return super().atomic(printer, stmt)

    def fetch_atomic(self, printer: CPrinter, stmt: ir.Atomic) -> str | None:
        var = stmt.var
        if stmt.op not in (("+", "-") if var.type.is_float else FETCH_OPERATIONS):
            return None
        reference = (
            f"{printer.piece(self.prelude, 'atomic_ref')}<{self.types[var.type]}, {self.spaces[var.space]}>"
        )
        place, value = printer.address(var, stmt.index), printer.expr(stmt.value)
        return f"{reference}{{*{place}}}.fetch_{OPERATION_NAMES[stmt.op]}({value})"

    def vector_type(self, printer: CPrinter, type: ir.Type) -> str:
        return f"{printer.piece(self.prelude, 'vector')}<{self.types[type.element.storage]}, {type.lanes}>"

    def pointer_to(self, type: str, var: ir.Var) -> str:
        return f"{type} *"
