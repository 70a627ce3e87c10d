"""Portable source as CUDA C++."""

import math
from collections.abc import Sequence

from kbuild.backends.cfamily.dialect import OPERATION_NAMES, Dialect
from kbuild.backends.cfamily.printer import HALVES, WIDE_ALIGNMENT_BYTES, CPrinter, print_program
from kbuild.backends.emitting import Emitted
from kbuild.core.dtypes import DTYPES
from kbuild.core.instance import Eviction, Instance
from kbuild.okl import build, ir, walk
from kbuild.okl.lower import edits
from kbuild.okl.program import Entry, Machine, Program

WARP_SIZE = 32
WORD_BYTES = 4

_MACHINE = Machine(subgroup_size=WARP_SIZE)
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
        program, read = printer.program, walk.read(entry.body)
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
        return f"{name}{'f' if call.type == 'f32' else ''}({listed})"

    def barrier(self, fences_global: bool) -> str:
        return "__syncthreads()"

    def non_finite(self, value: float, type: str) -> str:
        bits = int.from_bytes(DTYPES[type].to_bytes(value), "little")
        return f"__builtin_bit_cast({self.types[type]}, {bits:#x}{'u' if type == 'f32' else 'ull'})"

    def atomic(self, printer: CPrinter, stmt: ir.Atomic) -> str:
        op, value, type = stmt.op, stmt.value, stmt.var.type
        if op == "-" and value.type == type:
            op, value = "+", build.unary("-", value)
        operations = ("+",) if type in build.FLOATS else ("+", "&", "|", "^", "min", "max")
        if value.type != type or build.promoted(type) != type or op not in operations:
            return super().atomic(printer, stmt)
        place = printer.address(stmt.var, stmt.index)
        if type == "i64" and op == "+":
            place, value = f"({self.types['u64']} *){place}", build.cast(value, "u64")
        return f"atomic{OPERATION_NAMES[op].capitalize()}({place}, {printer.expr(value)})"

    def atomic_types(self, stmt: ir.Atomic) -> tuple[object, ...]:
        return (*super().atomic_types(stmt), build.SIZE_BYTES[stmt.var.type])

    def wide_access(self, printer: CPrinter, stmt: ir.WideLoad | ir.WideStore) -> None:
        """Moves aligned structs of up to 16 bytes, which hold narrow elements packed into words."""
        var, width = stmt.var, edits.width(stmt)
        size = build.SIZE_BYTES[var.type]
        is_odd = width == 1 or width & (width - 1) or width * size < WORD_BYTES
        if is_odd or var.space not in edits.MEMORY or var.volatile or var.type == "bool":
            super().wide_access(printer, stmt)
            return
        per_word = max(1, WORD_BYTES // size)
        word = self.types[var.type if per_word == 1 else "u32"]
        words = min(width * size, WIDE_ALIGNMENT_BYTES) // (size * per_word)
        struct = f"{printer.piece(self.prelude, 'words')}<{word}, {words}>"
        address, indices = self._structs(printer, stmt, words * per_word)
        if isinstance(stmt, ir.WideStore):
            packed = [
                self._word(printer, stmt.values[at : at + per_word]) for at in range(0, width, per_word)
            ]
            for part, index in enumerate(indices):
                listed = ", ".join(packed[part * words : (part + 1) * words])
                printer.line(f"(({struct} *){address})[{index}] = {{{{{listed}}}}};")
            return
        loaded = [printer.own_name("kb_wide") for _ in indices]
        for name, index in zip(loaded, indices, strict=True):
            printer.line(f"const auto {name} = ((const {struct} *){address})[{index}];")
        for lane, place in enumerate(stmt.places):
            position, within = divmod(lane, per_word)
            value = f"{loaded[position // words]}.at[{position % words}]"
            if per_word > 1:
                shifted = f"({value} >> {8 * size * within})" if within else value
                value = f"({self.types[var.type]}){shifted}"
            printer.line(f"{printer.place(place.var, place.index)} = {value};")

    def _structs(
        self, printer: CPrinter, stmt: ir.WideLoad | ir.WideStore, per_struct: int
    ) -> tuple[str, list[str]]:
        """An address, and the index from there of each struct that the access moves."""
        parts = range(edits.width(stmt) // per_struct)
        if stmt.var.space != "global":
            return printer.address(stmt.var, stmt.index), [str(part) for part in parts]
        # Counted in whole structs from the array's start. Given an element's address, NVRTC can lose
        # sight of its alignment as it rewrites a loop's index, and then stores word by word.
        first = _divided(stmt.index, per_struct)
        return printer.names[stmt.var], [printer.expr(build.arithmetic("+", first, part)) for part in parts]

    def _word(self, printer: CPrinter, values: Sequence[ir.Expr]) -> str:
        type = values[0].type
        if len(values) == 1:
            return f"({self.types[type]}){printer.operand(values[0])}"
        sources = [value.operand for value in values if isinstance(value, ir.Cast)]
        if type in HALVES and len(sources) == len(values):
            single = printer.piece(self.prelude, f"f32_to_{type}")
            pair = printer.piece(self.prelude, "pair", type, single, name=f"f32_to_{type}_pair")
            return f"{pair}({', '.join(map(printer.expr, sources))})"
        bits = 8 * build.SIZE_BYTES[type]
        own_bits = "" if self.types[type] == self.types[f"u{bits}"] else f"({self.types[f'u{bits}']})"
        first, *rest = (f"(unsigned){own_bits}{printer.operand(value)}" for value in values)
        return " | ".join([first, *(f"{text} << {bits * lane}" for lane, text in enumerate(rest, 1))])


def _divided(index: ir.Expr, power_of_two: int) -> ir.Expr:
    """Terms that are plainly multiples are divided apart, so that a constant one becomes a load's offset."""
    if isinstance(index, ir.Binary) and index.op == "+" and index.type in build.SIGNED:
        left, right = index.left, index.right
        if _is_multiple(left, power_of_two) or _is_multiple(right, power_of_two):
            return build.binary("+", _divided(left, power_of_two), _divided(right, power_of_two))
    return build.binary(">>", index, build.const(power_of_two.bit_length() - 1, "i32"))


def _is_multiple(value: ir.Expr, power_of_two: int) -> bool:
    match value:
        case ir.Const():
            return value.value % power_of_two == 0
        case ir.Cast() if value.operand.type in build.INTEGERS:
            return _is_multiple(value.operand, power_of_two)
        case ir.Binary(op="*"):
            return _is_multiple(value.left, power_of_two) or _is_multiple(value.right, power_of_two)
    return False
