"""Portable source as HIP, which is CUDA C++ apart from shuffles and narrow floats."""

from collections.abc import Sequence
from functools import cache
from typing import ClassVar

from kbuild import ir
from kbuild.backends.cfamily.printer import OPERATION_NAMES
from kbuild.backends.cuda.emit_portable import CudaPrinter
from kbuild.backends.hip import archs
from kbuild.ir import build
from kbuild.ir.program import Entry, Machine, vector_types
from kbuild.ir.tiles import Layout, Level, MatrixUnit

_RESERVED_PREFIXES = ("hip", "HIP", "ADDRESS_SPACE", "CLK_", "FP_", "MASK", "ICMP_")
# CDNA's MFMA at 16 x 16 x 16. With its sides swapped, all three fragments are alike.
_FRAGMENT = Layout(((1, 0), (2, 0), (4, 0), (8, 0), (0, 4), (0, 8)), ((0, 1), (0, 2)))
_MFMA = tuple(
    MatrixUnit(Level.SUBGROUP, one, 16, 16, 16, _FRAGMENT, _FRAGMENT, _FRAGMENT) for one in (ir.F16, ir.BF16)
)


@cache
def machine(arch: str) -> Machine:
    return Machine(
        # A wave has 32 or 64 threads. Shuffles among 32 are right on both, so all archs shuffle alike.
        subgroup_size=32,
        vectors=vector_types(least_bytes=4),
        max_threads=archs.MAX_GROUP_THREADS,
        shared_bytes=archs.UNITS.get(arch, archs.UNITS["gfx900"]).max_group_shared_bytes,
        matrix_units=_MFMA * (arch in archs.WITH_MATRIX_CORES),
    )


class HipPrinter(CudaPrinter):
    prelude = "hip/prelude.j2"
    tiles = "hip/tiles.j2"
    own_maths = ()
    own_casts: ClassVar = {}

    def is_reserved(self, name: str) -> bool:
        return super().is_reserved(name) or name.startswith(_RESERVED_PREFIXES)

    def shared_layout(self, entry: Entry) -> tuple[dict[ir.Var, int], int]:
        return {}, 0

    def builtin(self, call: ir.Builtin, args: Sequence[str]) -> str:
        if call.name == "shuffle_xor":
            return f"__shfl_xor({', '.join(args)})"
        if call.name in ("min", "max", "abs") and call.type in (ir.I64, ir.U64):
            return f"{self.piece('integer', call.name, name=call.name)}({', '.join(args)})"
        return super().builtin(call, args)

    def fetch_atomic(self, stmt: ir.Atomic) -> str | None:
        if stmt.var.type == stmt.value.type == ir.I64 and stmt.op in ("&", "|", "^"):
            # HIP has these for unsigned operands only.
            name = OPERATION_NAMES[stmt.op].capitalize()
            place, value = self.address(stmt.var, stmt.index), self.expr(build.cast(stmt.value, ir.U64))
            return f"atomic{name}(({self.type(ir.U64)} *){place}, {value})"
        return super().fetch_atomic(stmt)


emit = HipPrinter.emit
