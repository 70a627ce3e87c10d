"""Portable source as OpenCL C 1.2."""

import re
from typing import ClassVar

from kbuild import ir
from kbuild.backends.cfamily.printer import OPERATION_NAMES
from kbuild.backends.cfamily.spaces import SpacesPrinter, is_fetched
from kbuild.ir.program import Entry, Machine, vector_types

# `reqd_work_group_size` is exact, so a shorter loop is guarded within a group of the bound's size.
# The limits are each device's own. OpenCL 1.2 promises this much memory. Long rows gain from this many
# threads, and a device that has fewer skips those variants.
_MACHINE = Machine(exact_bound=True, vectors=vector_types(), max_threads=512, shared_bytes=32 << 10)
_REGISTERS = {"thread": "get_local_id", "group": "get_group_id", "groups": "get_num_groups"}
_RESERVED = re.compile(
    r"kernel|global|local|constant|generic|pipe|barrier|printf|main|vec_step|(read|write)_(only|write)"
    r"|(half|quad)\d*|complex|imaginary|\w+_t|(get|as|atom|atomic|cl|memory)_\w+|v(load|store)\w*"
)


def machine(arch: str) -> Machine:
    return _MACHINE


class OpenClPrinter(SpacesPrinter):
    prelude = "opencl/prelude.j2"
    spaces: ClassVar = {"global": "__global", "shared": "__local"}
    table_qualifiers = "__constant"
    pointer_qualifiers = "__global "
    vector_literal = "({})({})"

    def is_reserved(self, name: str) -> bool:
        return super().is_reserved(name) or _RESERVED.fullmatch(name) is not None

    def entry(self, entry: Entry) -> None:
        group = ", ".join(map(str, entry.group or ()))
        bound = f"__attribute__((reqd_work_group_size({group}))) " if group else ""
        self.define_entry(f"__kernel {bound}void {entry.name}", self.parameters(entry) or ["void"], entry)

    def hardware(self, register: str, axis: int) -> str:
        return f"(int){_REGISTERS[register]}({axis})"

    def barrier(self) -> str:
        return f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' if self.fences_global else ''})"

    def bitcast(self, value: str, source: ir.Type, target: ir.Type) -> str:
        return f"as_{self.type(target)}(({self.type(source)})({value}))"

    def fetch_atomic(self, stmt: ir.Atomic) -> str | None:
        if stmt.op == "=" and (stmt.old or stmt.expected) and stmt.var.type in (ir.I32, ir.U32):
            name = "cmpxchg" if stmt.expected else "xchg"
        elif is_fetched(stmt, (ir.I32, ir.U32)):
            name = OPERATION_NAMES[stmt.op]
        else:
            return None
        return f"atomic_{name}(&{self.place(stmt.var, stmt.index)}, {self.atomic_operands(stmt)})"

    def lane(self, vector: str, type: ir.Type, index: int) -> str:
        return f"{vector}.s{index:x}"


emit = OpenClPrinter.emit
