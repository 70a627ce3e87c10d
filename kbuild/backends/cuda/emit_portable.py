"""Portable source as CUDA C++."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

from kbuild import ir
from kbuild.backends.cfamily.dialect import OPERATION_NAMES, Dialect
from kbuild.backends.cfamily.printer import CPrinter, print_program
from kbuild.backends.emitting import Emitted
from kbuild.core.dtypes import F8E4M3, F8E5M2
from kbuild.core.instance import Eviction, Instance
from kbuild.ir import build, effects
from kbuild.ir.program import Entry, Machine, Program, vector_types

WARP_SIZE = 32
WORD_BITS = 32

_MACHINE = Machine(subgroup_size=WARP_SIZE, vectors=vector_types(least_bytes=4))
_REGISTERS = {"thread": "threadIdx", "group": "blockIdx", "groups": "gridDim"}
_RESERVED = frozenset((*_REGISTERS.values(), "blockDim", "warpSize", "memcpy"))
_RESERVED_PREFIXES = ("atomic", "cuda", "CUDA", "CU_", "NV_", "va_")


def machine(arch: str) -> Machine:
    return _MACHINE


def emit(program: Program, instance: Instance, arch: str) -> Emitted:
    return print_program(program, instance, CudaDialect())


class CudaDialect(Dialect):
    prelude = "cuda/prelude.j2"
    table_qualifiers = "static __device__ const"
    shared_qualifiers = "__shared__ "
    restrict = "__restrict__"
    own_maths: tuple[str, ...] = ("erf_f32",)
    """Functions that the prelude does faster than the vendor's library."""
    cvt_types: ClassVar[Mapping[ir.Type, str]] = {
        ir.F16: "f16",
        ir.BF16: "bf16",
        F8E4M3: "e4m3",
        F8E5M2: "e5m2",
    }
    """PTX's names of the floats that one `cvt` makes two of."""

    def is_reserved(self, name: str) -> bool:
        return super().is_reserved(name) or name in _RESERVED or name.startswith(_RESERVED_PREFIXES)

    def function_qualifiers(self, function: ir.Function) -> str:
        return "static __device__ inline"

    def entry(self, printer: CPrinter, entry: Entry) -> None:
        bound = f"__launch_bounds__({math.prod(entry.bound)}) " if entry.bound else ""
        parameters = ", ".join(printer.parameters(entry))
        printer.mark(entry.span, always=True)
        printer.line(f'extern "C" __global__ void {bound}{entry.name}({parameters}) {{')
        if when := printer.instance.evict_inputs:
            self.hint_eviction(printer, entry, when)
        printer.entry_body(entry)
        printer.line("}")

    def hint_eviction(self, printer: CPrinter, entry: Entry, when: Eviction) -> None:
        program, read = printer.program, effects.read(entry.body)
        with printer.scope():
            for var, param in zip(program.params, program.plan.params, strict=True):
                if param.kind == "read" and var in read:
                    hinted = printer.piece(self.prelude, "evict", when, name=f"evict_{when}")
                    printer.line(f"{printer.names[var]} = {hinted}({printer.names[var]});")

    def builtin(self, printer: CPrinter, call: ir.Builtin, args: Sequence[str]) -> str:
        name, listed = call.name, ", ".join(args)
        if name == "shuffle_xor":
            return f"__shfl_xor_sync(0xffffffffu, {listed})"
        if (own := f"{name}_{call.type}") in self.own_maths:
            return f"{printer.piece(self.prelude, own)}({listed})"
        if name in ir.HARDWARE:
            register, _, axis = name.partition("_")
            return f"(int){_REGISTERS[register]}.{axis}"
        return f"{name}{'f' if call.type == ir.F32 else ''}({listed})"

    def barrier(self, fences_global: bool) -> str:
        return "__syncthreads()"

    def non_finite(self, value: float, type: ir.Type) -> str:
        bits = int.from_bytes(type.to_bytes(value), "little")
        return f"__builtin_bit_cast({self.types[type]}, {bits:#x}{'u' if type == ir.F32 else 'ull'})"

    def convert_float(self, printer: CPrinter, value: str, source: ir.Type, target: ir.Type) -> str:
        narrow = target if source == ir.F32 else source
        if narrow.bits != 8 or narrow not in self.cvt_types:
            return super().convert_float(printer, value, source, target)
        if narrow == target:
            return f"(unsigned char){self._pair(printer, target)}({value}, 0.0f)"
        software = printer.conversion(self.prelude, source, target)
        printer.conversion(self.prelude, ir.F16, ir.F32)
        function = printer.piece(
            self.prelude, "from_fp8", self.cvt_types[source], software, name=f"from_{source}"
        )
        return f"{function}({value})"

    def _pair(self, printer: CPrinter, type: ir.Type) -> str:
        """The function that converts two f32, to the low bits of a word."""
        macro, single = (
            "fp8_pair" if type.bits == 8 else "pair",
            printer.conversion(self.prelude, ir.F32, type),
        )
        return printer.piece(
            self.prelude, macro, self.cvt_types[type], single, type.format, name=f"f32_to_{type}_pair"
        )

    def atomic(self, printer: CPrinter, stmt: ir.Atomic) -> str:
        op, value, type = stmt.op, stmt.value, stmt.var.type
        if op == "-" and value.type == type:
            op, value = "+", build.unary("-", value)
        operations = ("+",) if type.is_float else ("+", "&", "|", "^", "min", "max")
        if value.type != type or type.promoted != type or op not in operations:
            return super().atomic(printer, stmt)
        place = printer.address(stmt.var, stmt.index)
        if type == ir.I64 and op == "+":
            place, value = f"({self.types[ir.U64]} *){place}", build.cast(value, ir.U64)
        return f"atomic{OPERATION_NAMES[op].capitalize()}({place}, {printer.expr(value)})"

    def atomic_types(self, stmt: ir.Atomic) -> tuple[object, ...]:
        return (*super().atomic_types(stmt), stmt.var.type.size_bytes)

    def vector_type(self, printer: CPrinter, type: ir.Type) -> str:
        """An aligned struct, which holds narrow elements packed into words."""
        word = type.element if type.bits >= WORD_BITS else ir.U32
        count = type.size_bytes // word.size_bytes
        return f"{printer.piece(self.prelude, 'words')}<{self.types[word]}, {count}>"

    def vector_place(self, printer: CPrinter, var: ir.Var, index: ir.Expr, type: ir.Type, const: str) -> str:
        if var.space != "global":
            return super().vector_place(printer, var, index, type, const)
        # Counted in whole structs from the array's start. Given an element's address, NVRTC can lose
        # sight of its alignment as it rewrites a loop's index, and then stores word by word.
        structs = f"({const}{self.vector_type(printer, type)} *){printer.names[var]}"
        return f"({structs})[{printer.expr(_divided(index, type.lanes))}]"

    def pack(self, printer: CPrinter, vector: ir.Pack) -> str:
        lanes, per_word = vector.args, max(1, WORD_BITS // vector.type.bits)
        words = [self._word(printer, lanes[at : at + per_word]) for at in range(0, len(lanes), per_word)]
        return f"{self.vector_type(printer, vector.type)}{{{{{', '.join(words)}}}}}"

    def lane(self, vector: str, type: ir.Type, index: int) -> str:
        if type.bits >= WORD_BITS:
            return f"{vector}.at[{index}]"
        word, shift = divmod(index * type.bits, WORD_BITS)
        bits = f"({vector}.at[{word}] >> {shift})" if shift else f"{vector}.at[{word}]"
        return f"({self.types[type.element.storage]}){bits}"

    def _word(self, printer: CPrinter, values: Sequence[ir.Expr]) -> str:
        type = values[0].type
        if len(values) == 1:
            return f"({self.types[type]}){printer.operand(values[0])}"
        sources = [value.operand for value in values if isinstance(value, ir.Cast)]
        if type in self.cvt_types and len(sources) == len(values):
            pair, texts, bits = self._pair(printer, type), list(map(printer.expr, sources)), 2 * type.bits
            first, *rest = (
                f"{pair}({low}, {high})" for low, high in zip(texts[::2], texts[1::2], strict=True)
            )
        else:
            bits = type.bits
            own_bits = f"({self.types[type.unsigned]})" if type.is_signed else ""
            first, *rest = (f"(unsigned){own_bits}{printer.operand(value)}" for value in values)
        return " | ".join([first, *(f"{text} << {bits * lane}" for lane, text in enumerate(rest, 1))])


def _divided(index: ir.Expr, power_of_two: int) -> ir.Expr:
    """Terms that are plainly multiples are divided apart, so that a constant one becomes a load's offset."""
    if isinstance(index, ir.Binary) and index.op == "+" and index.type.is_signed:
        left, right = index.left, index.right
        if _is_multiple(left, power_of_two) or _is_multiple(right, power_of_two):
            return build.binary("+", _divided(left, power_of_two), _divided(right, power_of_two))
    return build.binary(">>", index, build.const(power_of_two.bit_length() - 1, ir.I32))


def _is_multiple(value: ir.Expr, power_of_two: int) -> bool:
    match value:
        case ir.Const():
            return value.value % power_of_two == 0
        case ir.Cast() if value.operand.type.is_integer:
            return _is_multiple(value.operand, power_of_two)
        case ir.Binary(op="*"):
            return _is_multiple(value.left, power_of_two) or _is_multiple(value.right, power_of_two)
    return False
