"""Portable source as CUDA C++."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import ClassVar

from kbuild import ir
from kbuild.backends.cfamily.printer import OPERATION_NAMES, CPrinter
from kbuild.backends.cuda import archs, matrix_units
from kbuild.backends.emitting import EmittedEntry
from kbuild.backends.shared.text.printing import ATOM
from kbuild.ir import build, effects, walk
from kbuild.ir.program import Entry, Machine, dynamic_layout, vector_types

WORD_BITS = 32
# A swizzle repeats after so many bytes.
_TILE_ALIGNMENT = 1024

_VECTORS = vector_types(least_bytes=4)
# From f64, or to 64 bits, `cvt` makes NaN the least integer. A plain cast promises nothing.
_SATURATING = {(ir.F32, ir.I32): "__float2int_rz", (ir.F32, ir.U32): "__float2uint_rz"}
_REGISTERS = {"thread": "threadIdx", "group": "blockIdx", "groups": "gridDim"}
_RESERVED = frozenset((*_REGISTERS.values(), "blockDim", "warpSize", "memcpy"))
_RESERVED_PREFIXES = ("atomic", "cuda", "CUDA", "CU_", "NV_", "va_")


@cache
def machine(arch: str) -> Machine:
    parsed, has_mma = archs.parse(arch), archs.features(arch).has_tensor_cores
    return Machine(
        subgroup_size=archs.WARP_THREADS,
        vectors=_VECTORS,
        paired_floats=archs.features(arch).paired_floats,
        extras=frozenset([("and_or", ir.U32), *((name, ir.F32) for name in archs.features(arch).extras)]),
        saturating_casts=tuple(_SATURATING),
        max_threads=archs.MAX_GROUP_THREADS,
        shared_bytes=archs.DEFAULT_SHARED_BYTES,
        matrix_units=matrix_units.MMA * has_mma + matrix_units.WGMMA * (parsed == archs.HOPPER),
        async_copies=has_mma,
        dynamic_shared_bytes=archs.least_shared_bytes(arch),
    )


class CudaPrinter(CPrinter):
    prelude = "cuda/prelude.j2"
    tiles = "cuda/tiles.j2"
    table_qualifiers = "static __device__ const"
    shared_qualifiers = "__shared__ "
    restrict = "__restrict__"
    own_maths: tuple[str, ...] = (
        "and_or_u32",
        "erf_f32",
        "quick_divide_f32",
        "quick_exp_f32",
        "quick_exp2_f32",
        "maximum_f32",
        "minimum_f32",
    )
    """Functions that the vendor's library lacks, or that the prelude does faster."""
    own_casts: ClassVar[Mapping[tuple[ir.Type, ir.Type], str]] = _SATURATING

    def is_reserved(self, name: str) -> bool:
        return super().is_reserved(name) or name in _RESERVED or name.startswith(_RESERVED_PREFIXES)

    def function_qualifiers(self, function: ir.Function) -> str:
        return "static __device__ inline"

    def entry(self, entry: Entry) -> None:
        stated = {one.name: one.form for one in walk.statements(entry.body) if isinstance(one, ir.TileOp)}
        limits = ", ".join(map(str, [math.prod(entry.bound or ()), *stated.get("expect_groups", ())]))
        bound = f"__launch_bounds__({limits}) " if entry.bound else ""
        bound += "".join(f"__cluster_dims__({groups}, 1, 1) " for groups in stated.get("cluster_barrier", ()))
        self.define_entry(f'extern "C" __global__ void {bound}{entry.name}', self.parameters(entry), entry)

    def prologue(self, entry: Entry) -> None:
        if (when := self.instance.evict_inputs) and archs.features(self.arch).has_cache_policies:
            read = effects.read(entry.body)
            for var, param in zip(self.program.params, self.program.plan.params, strict=True):
                if param.kind == "read" and var in read:
                    hinted = self.piece("evict", when, name=f"evict_{when}")
                    self.line(f"{self.names[var]} = {hinted}({self.names[var]});")
        if not (offsets := self.shared_layout(entry)[0]):
            super().prologue(entry)
            return
        self.line(f"extern __shared__ __align__({_TILE_ALIGNMENT}) unsigned char kb_shared[];")
        for var, offset in offsets.items():
            self.line(f"auto *const {self.name(var)} = ({self.type(var.type)} *)(kb_shared + {offset});")

    def shared_layout(self, entry: Entry) -> tuple[dict[ir.Var, int], int]:
        return dynamic_layout(entry.shared, machine(self.arch))

    def describe(self, entry: Entry) -> EmittedEntry:
        return replace(super().describe(entry), dynamic_shared_bytes=self.shared_layout(entry)[1])

    def operation(self, expr: ir.Expr) -> tuple[str, int]:
        if isinstance(expr, ir.Cast) and (function := self.own_casts.get((expr.operand.type, expr.type))):
            return f"{function}({self.expr(expr.operand)})", ATOM
        return super().operation(expr)

    def builtin(self, call: ir.Builtin, args: Sequence[str]) -> str:
        name, listed = call.name, ", ".join(args)
        if name == "shuffle_xor":
            return f"__shfl_xor_sync(0xffffffffu, {listed})"
        if name == "subgroup":
            return f"__shfl_sync(0xffffffffu, (int)threadIdx.x / {archs.WARP_THREADS}, 0)"
        if (own := f"{name}_{call.type}") in self.own_maths:
            return f"{self.piece(own)}({listed})"
        if name in ir.HARDWARE:
            register, _, axis = name.partition("_")
            return f"(int){_REGISTERS[register]}.{axis}"
        return f"{name}{'f' if call.type == ir.F32 else ''}({listed})"

    def barrier(self) -> str:
        return "__syncthreads()"

    def non_finite(self, value: float, type: ir.Type) -> str:
        bits = int.from_bytes(type.to_bytes(value), "little")
        if type == ir.F32:
            return f"__uint_as_float({bits:#x}u)"
        return f"__longlong_as_double({bits:#x}ull)"

    def table_element(self, constant: ir.Const) -> str:
        """Before 12.4, NVRTC has no other constant expression for an infinity or a NaN."""
        if constant.type not in (ir.F32, ir.F64) or math.isfinite(constant.value):
            return self.constant(constant)
        zero = "0.0f" if constant.type == ir.F32 else "0.0"
        return f"-(0 / {zero})" if math.isnan(constant.value) else f"{'-' * (constant.value < 0)}1 / {zero}"

    def _has_pairs(self, type: ir.Type) -> bool:
        return type in machine(self.arch).paired_floats

    def _pair(self, type: ir.Type, low: str, high: str) -> str:
        """Two f32 converted, in the low bits of a word."""
        function = self.piece("fp8_pair" if type.bits == 8 else "pair", type, name=f"f32_to_{type}_pair")
        return f"{function}({low}, {high})"

    def convert_float(self, value: str, source: ir.Type, target: ir.Type) -> str:
        """The hardware converts 8-bit floats only in pairs, and widens them only to f16."""
        if target.bits == 8 and self._has_pairs(target):
            return f"(unsigned char){self._pair(target, value, '0.0f')}"
        if source.bits == 8 and self._has_pairs(source):
            value, source = f"{self.piece('fp8_to_f16', source, name=f'{source}_to_f16')}({value})", ir.F16
        return super().convert_float(value, source, target)

    def fetch_atomic(self, stmt: ir.Atomic) -> str | None:
        op, value, type = stmt.op, stmt.value, stmt.var.type
        if op == "=" and (stmt.old or stmt.expected) and type in (ir.I32, ir.U32, ir.U64):
            name = "atomicCAS" if stmt.expected else "atomicExch"
            return f"{name}({self.address(stmt.var, stmt.index)}, {self.atomic_operands(stmt)})"
        if op == "-" and value.type == type:
            op, value = "+", build.unary("-", value)
        operations = ("+",) if type.is_float else ("+", "&", "|", "^", "min", "max")
        if value.type != type or type.promoted != type or op not in operations:
            return None
        place = self.address(stmt.var, stmt.index)
        if type == ir.I64 and op == "+":
            place, value = f"({self.type(ir.U64)} *){place}", build.cast(value, ir.U64)
        return f"atomic{OPERATION_NAMES[op].capitalize()}({place}, {self.expr(value)})"

    def vector_type(self, type: ir.Type) -> str:
        """An aligned struct, which holds narrow elements packed into words."""
        word = type.element if type.bits >= WORD_BITS else ir.U32
        count = type.size_bytes // word.size_bytes
        return f"{self.piece('words')}<{self.type(word)}, {count}>"

    def vector_place(self, var: ir.Var, index: ir.Expr, type: ir.Type, const: str) -> str:
        if var.space != "global":
            return super().vector_place(var, index, type, const)
        # Counted in whole structs from the array's start. Given an element's address, NVRTC can lose
        # sight of its alignment as it rewrites a loop's index, and then stores word by word.
        structs = f"({const}{self.vector_type(type)} *){self.names[var]}"
        return f"({structs})[{self.expr(_divided(index, type.lanes))}]"

    def pack(self, vector: ir.Pack) -> str:
        lanes, per_word = vector.args, max(1, WORD_BITS // vector.type.bits)
        words = [self._word(lanes[at : at + per_word]) for at in range(0, len(lanes), per_word)]
        return f"{self.vector_type(vector.type)}{{{{{', '.join(words)}}}}}"

    def lane(self, vector: str, type: ir.Type, index: int) -> str:
        if type.bits >= WORD_BITS:
            return f"{vector}.at[{index}]"
        word, shift = divmod(index * type.bits, WORD_BITS)
        bits = f"({vector}.at[{word}] >> {shift})" if shift else f"{vector}.at[{word}]"
        return f"({self.type(type.element.storage)}){bits}"

    def _word(self, values: Sequence[ir.Expr]) -> str:
        type = values[0].type
        if len(values) == 1:
            return f"({self.type(type)}){self.operand(values[0])}"
        if all(isinstance(value, ir.Const) and not any(type.to_bytes(value.value)) for value in values):
            return "0u"
        first_lane = values[0]
        if isinstance(first_lane, ir.Lane) and len(values) * type.bits == WORD_BITS:
            word, start = divmod(first_lane.lane, len(values))
            if not start and list(values) == [
                replace(first_lane, lane=first_lane.lane + at) for at in range(len(values))
            ]:
                return f"{self.expr(first_lane.operand)}.at[{word}]"
        sources = [value.operand for value in values if isinstance(value, ir.Cast)]
        if self._has_pairs(type) and len(sources) == len(values):
            texts, bits = list(map(self.expr, sources)), 2 * type.bits
            first, *rest = (self._pair(type, *texts[at : at + 2]) for at in range(0, len(texts), 2))
        else:
            bits = type.bits
            own_bits = f"({self.type(type.unsigned)})" if type.is_signed else ""
            first, *rest = (f"(unsigned){own_bits}{self.operand(value)}" for value in values)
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


emit = CudaPrinter.emit
