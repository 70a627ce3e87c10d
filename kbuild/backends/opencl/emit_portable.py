"""Portable source as OpenCL C 1.2."""

import re
from collections.abc import Sequence
from typing import ClassVar

from kbuild import ir
from kbuild.backends.cfamily.dialect import OPERATION_NAMES
from kbuild.backends.cfamily.printer import CPrinter, print_program
from kbuild.backends.cfamily.spaces import FETCH_OPERATIONS, SpacesDialect
from kbuild.backends.emitting import Emitted
from kbuild.core.instance import Instance
from kbuild.ir.program import Entry, Machine, Program, vector_types

# `reqd_work_group_size` is exact, so a shorter loop is guarded within a group of the bound's size.
_MACHINE = Machine(exact_bound=True, vectors=vector_types())
_REGISTERS = {"thread": "get_local_id", "group": "get_group_id", "groups": "get_num_groups"}
_RESERVED = re.compile(
    r"kernel|global|local|constant|generic|pipe|barrier|printf|main|vec_step|(read|write)_(only|write)"
    r"|(half|quad)\d*|complex|imaginary|\w+_t|(get|as|atom|atomic|cl|memory)_\w+|v(load|store)\w*"
)


def machine(arch: str) -> Machine:
    return _MACHINE


def emit(program: Program, instance: Instance, arch: str) -> Emitted:
    return print_program(program, instance, OpenClDialect())


class OpenClDialect(SpacesDialect):
    prelude = "opencl/prelude.j2"
    spaces: ClassVar = {"global": "__global", "shared": "__local"}
    table_qualifiers = "__constant"
    pointer_qualifiers = "__global "

    def is_reserved(self, name: str) -> bool:
        return super().is_reserved(name) or _RESERVED.fullmatch(name) is not None

    def entry(self, printer: CPrinter, entry: Entry) -> None:
        parameters = ", ".join(printer.parameters(entry)) or "void"
        bound = (
            f"__attribute__((reqd_work_group_size({', '.join(map(str, entry.group))}))) "
            if entry.group
            else ""
        )
        printer.mark(entry.span, always=True)
        printer.line(f"__kernel {bound}void {entry.name}({parameters}) {{")
        printer.entry_body(entry)
        printer.line("}")

    def hardware(self, register: str, axis: int) -> str:
        return f"(int){_REGISTERS[register]}({axis})"

    def barrier(self, fences_global: bool) -> str:
        return f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' if fences_global else ''})"

    def bitcast(self, printer: CPrinter, value: str, source: ir.Type, target: ir.Type) -> str:
        return f"as_{self.types[target]}(({self.types[source]})({value}))"

    def fetch_atomic(self, printer: CPrinter, stmt: ir.Atomic) -> str | None:
        if stmt.var.type not in (ir.I32, ir.U32) or stmt.op not in FETCH_OPERATIONS:
            return None
        place = printer.place(stmt.var, stmt.index)
        return f"atomic_{OPERATION_NAMES[stmt.op]}(&{place}, {printer.expr(stmt.value)})"

    def vector(self, vector_type: str, lanes: Sequence[str]) -> str:
        return f"({vector_type})({', '.join(lanes)})"

    def lane(self, vector: str, type: ir.Type, index: int) -> str:
        return f"{vector}.s{index:x}"
