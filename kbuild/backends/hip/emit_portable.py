"""Portable source as HIP, which is CUDA C++ apart from shuffles and narrow floats."""

from collections.abc import Sequence
from typing import ClassVar

from kbuild import ir
from kbuild.backends.cfamily.printer import CPrinter, print_program
from kbuild.backends.cuda.emit_portable import CudaDialect
from kbuild.backends.emitting import Emitted
from kbuild.core.instance import Eviction, Instance
from kbuild.ir import build
from kbuild.ir.program import Entry, Machine, Program, vector_types

# A wave has 32 or 64 threads. Shuffles among 32 are right on both, so the source is the same for every arch.
_MACHINE = Machine(subgroup_size=32, vectors=vector_types(least_bytes=4))
_RESERVED_PREFIXES = ("hip", "HIP", "ADDRESS_SPACE", "CLK_", "FP_", "MASK", "ICMP_")


def machine(arch: str) -> Machine:
    return _MACHINE


def emit(program: Program, instance: Instance, arch: str) -> Emitted:
    return print_program(program, instance, HipDialect())


class HipDialect(CudaDialect):
    prelude = "hip/prelude.j2"
    own_maths = ()
    cvt_types: ClassVar = {}

    def is_reserved(self, name: str) -> bool:
        return super().is_reserved(name) or name.startswith(_RESERVED_PREFIXES)

    def hint_eviction(self, printer: CPrinter, entry: Entry, when: Eviction) -> None:
        """HIP has no such hint."""

    def builtin(self, printer: CPrinter, call: ir.Builtin, args: Sequence[str]) -> str:
        if call.name == "shuffle_xor":
            return f"__shfl_xor({', '.join(args)})"
        if call.name in ("min", "max", "abs") and call.type in (ir.I64, ir.U64):
            return f"{printer.piece(self.prelude, 'integer', call.name, name=call.name)}({', '.join(args)})"
        return super().builtin(printer, call, args)

    def atomic(self, printer: CPrinter, stmt: ir.Atomic) -> str:
        if stmt.var.type == stmt.value.type == ir.I64 and stmt.op in ("&", "|", "^"):
            # HIP has these for unsigned operands only.
            name = {"&": "And", "|": "Or", "^": "Xor"}[stmt.op]
            place, value = printer.address(stmt.var, stmt.index), printer.expr(build.cast(stmt.value, ir.U64))
            return f"atomic{name}(({self.types[ir.U64]} *){place}, {value})"
        return super().atomic(printer, stmt)
