"""Portable source as SYCL 2020: for each entry point, a device function and the code that submits it."""

from dataclasses import replace
from typing import ClassVar

from kbuild import ir
from kbuild.backends.cfamily.printer import OPERATION_NAMES
from kbuild.backends.cfamily.spaces import SpacesPrinter, is_fetched
from kbuild.backends.shared.text.c_names import C_TYPES
from kbuild.backends.shared.text.pieces import render_piece
from kbuild.backends.sycl.inspect import LIMITS
from kbuild.ir import effects, rewrite, walk
from kbuild.ir.program import Entry, Machine, vector_types

# `reqd_work_group_size` is exact, so a shorter loop is guarded within a group of the bound's size.
_MACHINE = Machine(
    exact_bound=True, vectors=vector_types(), max_threads=LIMITS.threads, shared_bytes=LIMITS.shared_bytes
)
_REGISTERS = {"thread": "get_local_id", "group": "get_group", "groups": "get_group_range"}
# Macros of the C library, which sycl.hpp brings in.
_RESERVED = frozenset(
    ("stdin", "stdout", "stderr", "math_errhandling", "sched_priority", "L_tmpnam", "P_tmpdir")
)


def machine(arch: str) -> Machine:
    return _MACHINE


def _kept_apart(body: list[ir.Stmt]) -> list[ir.Stmt]:
    """Makes volatile the private arrays that a branch chooses between.

    Otherwise the compiler merges the arms into one access through a chosen pointer, and Intel's CPU
    vectoriser then reads other threads' elements.
    """
    chosen: set[ir.Var] = set()
    for stmt in walk.statements(body):
        if isinstance(stmt, ir.If) and stmt.otherwise:
            first, second = (
                {var for var in effects.mentioned(arm) if var.space == "private" and var.count}
                for arm in walk.blocks(stmt)
            )
            chosen |= first ^ second if first - second and second - first else set()
    return rewrite.rename(body, {var: replace(var, volatile=True) for var in chosen})


class SyclPrinter(SpacesPrinter):
    prelude = "sycl/prelude.j2"
    namespace = "sycl::"
    type_names: ClassVar = {**C_TYPES, "i64": "long", "u64": "unsigned long"}
    spaces: ClassVar = {
        "global": "sycl::access::address_space::global_space",
        "shared": "sycl::access::address_space::local_space",
    }
    table_qualifiers = "static constexpr"
    restrict = "__restrict__"
    printf = "sycl::ext::oneapi::experimental::printf"

    def is_reserved(self, name: str) -> bool:
        return super().is_reserved(name) or name in _RESERVED or name.startswith("M_")

    def entry(self, entry: Entry) -> None:
        self.piece("library")
        entry = replace(entry, body=_kept_apart(entry.body))
        function, item = f"kb_body_{entry.name}", "const sycl::nd_item<3> &kb_item"
        self.define_entry(f"static inline void {function}", [item, *self.parameters(entry)], entry)
        self.line("")
        fields = tuple(
            (self.type(var.type) + (" " if var.space == "param" else " *"), self.names[var])
            for var in self.program.params
        )
        call = f"          {function}({', '.join(['kb_item', *(f'kb_args.{name}' for _, name in fields)])});"
        self.line(render_piece(self.prelude, "launcher", (entry.name, fields, entry.group, call)))

    def hardware(self, register: str, axis: int) -> str:
        return f"(int)kb_item.{_REGISTERS[register]}({2 - axis})"

    def barrier(self) -> str:
        return "sycl::group_barrier(kb_item.get_group())"

    def bitcast(self, value: str, source: ir.Type, target: ir.Type) -> str:
        return f"sycl::bit_cast<{self.type(target)}, {self.type(source)}>({value})"

    def shared_declaration(self, type: str, name: str, extent: str, alignment_bytes: int | None) -> str:
        alignment = f", {alignment_bytes}" if alignment_bytes else ""
        holder = f"{self.piece('shared')}<{type}{extent}{alignment}>"
        allocate = "sycl::ext::oneapi::group_local_memory_for_overwrite"
        return f"auto &{name} = {allocate}<{holder}>(kb_item.get_group())->value;"

    def fetch_atomic(self, stmt: ir.Atomic) -> str | None:
        var, template = stmt.var, self.piece("atomic_ref")  # which the exchanging piece uses too
        if not is_fetched(stmt, (ir.I32, ir.U32, ir.I64, ir.U64, ir.F32, ir.F64)):
            return None
        reference = f"{template}<{self.type(var.type)}, {self.spaces[var.space]}>"
        place, value = self.address(var, stmt.index), self.expr(stmt.value)
        return f"{reference}{{*{place}}}.fetch_{OPERATION_NAMES[stmt.op]}({value})"

    def vector_type(self, type: ir.Type) -> str:
        return f"{self.piece('vector')}<{self.type(type.element.storage)}, {type.lanes}>"

    def pointer_to(self, type: str, var: ir.Var) -> str:
        return f"{type} *"


emit = SyclPrinter.emit
