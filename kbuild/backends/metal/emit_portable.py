"""Portable source as Metal Shading Language."""

import math
import re
from collections.abc import Sequence
from typing import ClassVar

from kbuild import ir
from kbuild.backends.cfamily.dialect import OPERATION_NAMES
from kbuild.backends.cfamily.printer import CPrinter, print_program
from kbuild.backends.cfamily.spaces import FETCH_OPERATIONS, WORD_BYTES, SpacesDialect
from kbuild.backends.emitting import Emitted
from kbuild.core.errors import Diagnostic, Unsupported
from kbuild.core.instance import Instance
from kbuild.ir import walk
from kbuild.ir.program import Entry, Machine, Program, vector_types

_MISSING = ("cbrt", "erf", "erfc", "expm1", "hypot", "lgamma", "log1p", "tgamma")
_MACHINE = Machine(
    narrow_literals=True,
    vectors=vector_types(most_lanes=4),
    emulated=frozenset((name, ir.F32) for name in _MISSING),
)
_REGISTERS = {
    "thread": "thread_position_in_threadgroup",
    "group": "threadgroup_position_in_grid",
    "groups": "threadgroups_per_grid",
}
_RESERVED = re.compile(
    r"kernel|vertex|fragment|device|constant|thread|threadgroup\w*|ray_data|object_data|main|metal|as_type"
    r"|(half|bfloat)\d*|\w+_t"
)


def machine(arch: str) -> Machine:
    return _MACHINE


def emit(program: Program, instance: Instance, arch: str) -> Emitted:
    _refuse_f64(program)
    return print_program(program, instance, MetalDialect())


def _refuse_f64(program: Program) -> None:
    for var in program.params:
        if var.type == ir.F64:
            raise Unsupported(str(Diagnostic(f"Metal has no f64, which '{var.name}' is", var.span)))
    body = [stmt for entry in program.entries for stmt in entry.body]
    body += [stmt for function in walk.functions(body) for stmt in function.body]
    for stmt in walk.statements(body):
        types = {expr.type for expr in walk.subexpressions(*walk.own_expressions(stmt))}
        if ir.F64 in types or (isinstance(stmt, ir.Declare) and stmt.var.type == ir.F64):
            raise Unsupported(str(Diagnostic("Metal has no f64", stmt.span)))


class MetalDialect(SpacesDialect):
    prelude = "metal/prelude.j2"
    namespace = "metal::"
    spaces: ClassVar = {"global": "device", "shared": "threadgroup"}
    table_qualifiers = "constant"
    pointer_qualifiers = "device "
    restrict = "__restrict"

    def is_reserved(self, name: str) -> bool:
        return super().is_reserved(name) or _RESERVED.fullmatch(name) is not None

    def entry(self, printer: CPrinter, entry: Entry) -> None:
        """Parameter N is buffer N. A scalar's is a constant, for `setBytes`."""
        printer.piece(self.prelude, "library")
        parameters = []
        for index, (var, text) in enumerate(
            zip(printer.program.params, printer.parameters(entry), strict=True)
        ):
            declared = (
                f"constant {self.types[var.type]} &{printer.names[var]}" if var.space == "param" else text
            )
            parameters.append(f"{declared} [[buffer({index})]]")
        parameters += [f"uint3 kb_{register} [[{attribute}]]" for register, attribute in _REGISTERS.items()]
        bound = f"[[max_total_threads_per_threadgroup({math.prod(entry.bound)})]] " if entry.bound else ""
        printer.mark(entry.span, always=True)
        printer.line(f"{bound}kernel void {entry.name}({', '.join(parameters)}) {{")
        printer.entry_body(entry)
        printer.line("}")

    def hardware(self, register: str, axis: int) -> str:
        return f"(int)kb_{register}.{'xyz'[axis]}"

    def builtin(self, printer: CPrinter, call: ir.Builtin, args: Sequence[str]) -> str:
        if call.name == "remainder":
            return f"{printer.piece(self.prelude, 'remainder')}({', '.join(args)})"
        return super().builtin(printer, call, args)

    def barrier(self, fences_global: bool) -> str:
        device = " | metal::mem_flags::mem_device" if fences_global else ""
        return f"metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup{device})"

    def bitcast(self, printer: CPrinter, value: str, source: ir.Type, target: ir.Type) -> str:
        return f"as_type<{self.types[target]}>(({self.types[source]})({value}))"

    def atomic(self, printer: CPrinter, stmt: ir.Atomic) -> str:
        if stmt.var.type.size_bytes > WORD_BYTES:
            raise Unsupported(str(Diagnostic(f"Metal has no atomics on {stmt.var.type}", stmt.span)))
        return super().atomic(printer, stmt)

    def fetch_atomic(self, printer: CPrinter, stmt: ir.Atomic) -> str | None:
        if not stmt.var.type.is_integer or stmt.op not in FETCH_OPERATIONS:
            return None
        pointer = self.pointer_to(f"metal::atomic_{self.types[stmt.var.type]}", stmt.var)
        place, value = printer.place(stmt.var, stmt.index), printer.expr(stmt.value)
        function = f"metal::atomic_fetch_{OPERATION_NAMES[stmt.op]}_explicit"
        return f"{function}(({pointer})&{place}, {value}, metal::memory_order_relaxed)"
