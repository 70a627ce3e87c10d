"""Portable source as Metal Shading Language."""

import math
import re
from collections.abc import Sequence
from typing import ClassVar

from kbuild import ir
from kbuild.backends.cfamily.printer import OPERATION_NAMES
from kbuild.backends.cfamily.spaces import WORD_BYTES, SpacesPrinter, is_fetched
from kbuild.backends.emitting import Emitted
from kbuild.backends.metal.inspect import LIMITS
from kbuild.core.errors import Diagnostic, Unsupported
from kbuild.core.instance import Instance
from kbuild.ir import walk
from kbuild.ir.program import Entry, Machine, Program, vector_types

_MISSING = ("cbrt", "erf", "erfc", "expm1", "hypot", "lgamma", "log1p", "tgamma")
_MACHINE = Machine(
    narrow_literals=True,
    prints=False,
    vectors=vector_types(most_lanes=4),
    emulated=frozenset((name, ir.F32) for name in _MISSING),
    max_threads=LIMITS.threads,
    shared_bytes=LIMITS.shared_bytes,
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
    return MetalPrinter.emit(program, instance, arch)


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


class MetalPrinter(SpacesPrinter):
    prelude = "metal/prelude.j2"
    namespace = "metal::"
    spaces: ClassVar = {"global": "device", "shared": "threadgroup"}
    table_qualifiers = "constant"
    pointer_qualifiers = "device "
    restrict = "__restrict"

    def is_reserved(self, name: str) -> bool:
        return super().is_reserved(name) or _RESERVED.fullmatch(name) is not None

    def entry(self, entry: Entry) -> None:
        """Parameter N is buffer N. A scalar's is a constant, for `setBytes`."""
        self.piece("library")
        parameters = self.parameters(entry)
        for index, var in enumerate(self.program.params):
            if var.space == "param":
                parameters[index] = f"constant {self.type(var.type)} &{self.names[var]}"
            parameters[index] += f" [[buffer({index})]]"
        parameters += [f"uint3 kb_{register} [[{attribute}]]" for register, attribute in _REGISTERS.items()]
        bound = f"[[max_total_threads_per_threadgroup({math.prod(entry.bound)})]] " if entry.bound else ""
        self.define_entry(f"{bound}kernel void {entry.name}", parameters, entry)

    def hardware(self, register: str, axis: int) -> str:
        return f"(int)kb_{register}.{'xyz'[axis]}"

    def builtin(self, call: ir.Builtin, args: Sequence[str]) -> str:
        if call.name == "remainder":
            return f"{self.piece('remainder')}({', '.join(args)})"
        return super().builtin(call, args)

    def barrier(self) -> str:
        device = " | metal::mem_flags::mem_device" if self.fences_global else ""
        return f"metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup{device})"

    def bitcast(self, value: str, source: ir.Type, target: ir.Type) -> str:
        return f"as_type<{self.type(target)}>(({self.type(source)})({value}))"

    def fetch_atomic(self, stmt: ir.Atomic) -> str | None:
        if stmt.var.type.size_bytes > WORD_BYTES:
            raise Unsupported(str(Diagnostic(f"Metal has no atomics on {stmt.var.type}", stmt.span)))
        if not is_fetched(stmt, (ir.I32, ir.U32)):
            return None
        pointer = self.pointer_to(f"metal::atomic_{self.type(stmt.var.type)}", stmt.var)
        place, value = self.place(stmt.var, stmt.index), self.expr(stmt.value)
        function = f"metal::atomic_fetch_{OPERATION_NAMES[stmt.op]}_explicit"
        return f"{function}(({pointer})&{place}, {value}, metal::memory_order_relaxed)"
