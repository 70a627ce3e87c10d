"""Prints expressions as WGSL.

WGSL evaluates constant expressions when it compiles, and rejects an overflow, an infinity or an index out of
range even in code that never runs. So such constants are passed through a function, which makes them values.
"""

import math
from abc import abstractmethod
from typing import assert_never

from kbuild import ir
from kbuild.backends.shared.text.printing import LOOSE, PREFIX, PRODUCT, SUM, Printer, decimal
from kbuild.backends.wgpu.reflect import TYPE_FEATURES
from kbuild.backends.wgpu.reserved import RESERVED
from kbuild.backends.wgpu.storage import AS_BITS, HELD_AS, held_as, of_vector
from kbuild.core.dtypes import DTYPES
from kbuild.ir import build, walk
from kbuild.ir.program import Program

FEATURES = {DTYPES[name]: feature for name, feature in TYPE_FEATURES.items()}

_LEVELS = {"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "%": PRODUCT}
_SUFFIXES = {ir.I32: "i", ir.U32: "u", ir.I64: "li", ir.U64: "lu", ir.F16: "h", ir.F32: "f", ir.F64: "lf"}
_RENAMED = {"fabs": "abs", "fmin": "min", "fmax": "max", "rint": "round", "rsqrt": "inverseSqrt"}
_RENAMED |= {"quick_min": "min", "quick_max": "max"}
INPUTS = {"thread": "local_invocation_id", "group": "workgroup_id", "groups": "num_workgroups"}


class ExpressionPrinter(Printer):
    prelude = "wgsl/prelude.j2"
    if_head = "if {}"

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.features: set[str] = set()
        self.inputs: set[str] = set()
        """Which of `INPUTS` the entry point that is being printed reads."""

    @abstractmethod
    def load(self, var: ir.Var, index: ir.Expr | None) -> str: ...

    @abstractmethod
    def load_vector(self, var: ir.Var, index: ir.Expr, type: ir.Type) -> str: ...

    def is_reserved(self, name: str) -> bool:
        return name in RESERVED

    def held(self, type: ir.Type) -> ir.Type:
        """The scalar type that holds such a value, which may need a feature."""
        if type in FEATURES:
            self.features.add(FEATURES[type])
        return held_as(type)

    def type(self, type: ir.Type) -> str:
        scalar = self.held(type.element)
        return scalar.name if type.lanes == 1 else of_vector(type).item

    def helper(self, macro: str, *arguments: object) -> str:
        return self.piece(macro, *arguments, name="_".join([macro, *map(str, arguments)]))

    def at_run_time(self, expr: ir.Expr) -> str:
        return f"{self.helper('value', self.type(expr.type))}({self.expr(expr)})"

    def argument(self, expr: ir.Expr) -> str:
        """In a list, `a < b, c > d` would be read as a template."""
        return self.expr(expr, SUM)

    def operation(self, expr: ir.Expr) -> tuple[str, int]:
        match expr:
            case ir.Load():
                if expr.index and expr.type != expr.var.type:
                    return self.load_vector(expr.var, expr.index, expr.type), PREFIX
                return self.load(expr.var, expr.index), PREFIX
            case ir.Binary():
                return self._binary(expr)
            case ir.Const():
                text = self.constant(expr)
                return text, SUM if text[0] == "-" else PREFIX
            case ir.Cast():
                return self._cast(expr), PREFIX
            case ir.Unary(op="-") if expr.type.is_unsigned:
                return f"0{_SUFFIXES[expr.type]} - {self.expr(expr.operand, PRODUCT)}", SUM
            case ir.Unary():
                operand = self.expr(expr.operand, PREFIX)
                return f"{expr.op}({operand})" if operand[0] == "-" else expr.op + operand, PREFIX
            case ir.Select():
                condition, then, otherwise = map(self.argument, walk.operands(expr))
                return f"select({otherwise}, {then}, {condition})", PREFIX
            case ir.Builtin():
                return self._builtin(expr), PREFIX
            case ir.Pack():
                return self._pack(expr), PREFIX
            case ir.Lane():
                return self._lane(expr), PREFIX
            case ir.Call():
                return f"{self.callee(expr.function)}({', '.join(map(self.argument, expr.args))})", PREFIX
            case _:
                assert_never(expr)

    def _pack(self, vector: ir.Pack) -> str:
        held, cells = of_vector(vector.type), [self.argument(lane) for lane in vector.args]
        if held.per_cell > 1:
            bits = [self.to_bits(cell, vector.type.element) for cell in cells]
            pack = self.helper("pack", held.per_cell)
            starts = range(0, len(bits), held.per_cell)
            cells = [f"{pack}({', '.join(bits[start : start + held.per_cell])})" for start in starts]
        return cells[0] if len(cells) == 1 else f"{self.type(vector.type)}({', '.join(cells)})"

    def _lane(self, lane: ir.Lane) -> str:
        held, vector = of_vector(lane.operand.type), self.expr(lane.operand, PREFIX)
        number, within = divmod(lane.lane, held.per_cell)
        cell = f"{vector}[{number}]" if held.vector > 1 else vector
        return self.from_bits(cell, lane.type, f"{within * lane.type.bits}u") if held.per_cell > 1 else cell

    def _binary(self, expr: ir.Binary) -> tuple[str, int]:
        op, level = expr.op, _LEVELS.get(expr.op, LOOSE)
        if level != LOOSE:
            return f"{self.expr(expr.left, level)} {op} {self.right_operand(expr, level + 1)}", level
        if op == "!=" and expr.left.type.is_float:
            # Naga makes `!=` an ordered comparison, which is false for NaN.
            return f"!({self._binary(ir.Binary('==', expr.left, expr.right, expr.type))[0]})", PREFIX
        right = build.cast(expr.right, ir.U32) if op in ("<<", ">>") else expr.right
        op = "!=" if op == "^" and expr.type == ir.BOOL else op
        tight = SUM if op in build.COMPARISONS else PREFIX
        return f"{self.expr(expr.left, tight)} {op} {self.expr(right, tight)}", level

    def right_operand(self, expr: ir.Binary, context: int) -> str:
        divides_by_zero = expr.op in "/%" and isinstance(expr.right, ir.Const) and expr.right.value == 0
        return self.at_run_time(expr.right) if divides_by_zero else self.expr(expr.right, context)

    def _cast(self, cast: ir.Cast) -> str:
        source, target = self.held(cast.operand.type), self.held(cast.type)
        value = self.expr(cast.operand)
        if cast.type in AS_BITS or cast.operand.type in AS_BITS:
            return self.convert_float(value, cast.operand.type, cast.type)
        if cast.type == ir.BF16:
            return f"{self.helper('round_to_bf16')}({value})"
        if cast.type in HELD_AS:
            whole = value if source == target else self._convert(value, source, target)
            return f"extractBits({whole}, 0u, {cast.type.bits}u)"
        return self.expr(cast.operand, PREFIX) if source == target else self._convert(value, source, target)

    def _convert(self, value: str, source: ir.Type, target: ir.Type) -> str:
        # Change the width first and the sign second, so that a value is extended as its own type says.
        if source.is_integer and target.is_integer and source.kind != target.kind:
            resized = DTYPES[f"i{target.bits}"] if source.is_signed else target.unsigned
            value = value if resized == source else f"{resized}({value})"
        return f"{target}({value})"

    def _builtin(self, call: ir.Builtin) -> str:
        name = call.name
        if name == "uniform_load":
            return f"workgroupUniformLoad(&{self.expr(call.args[0])})"
        if name in ir.HARDWARE:
            kind, _, axis = name.partition("_")
            self.inputs.add(kind)
            return f"i32(kb_{kind}.{axis})"
        listed = ", ".join(map(self.argument, call.args))
        if name == "bitcast":
            source = call.args[0].type
            if source == source.promoted:
                return f"bitcast<{self.type(call.type)}>({listed})"
            return self.from_bits(self.to_bits(listed, source), call.type)
        if name == "erf":
            return f"{self.helper('erf_f32')}({listed})"
        if name == "remainder":
            return f"{self.helper(name, call.type)}({listed})"
        if name in ("sin", "cos", "tan") and call.type == ir.F32:
            both = f"{self.helper('sine_and_cosine')}({listed})"
            return {"sin": f"{both}.x", "cos": f"{both}.y", "tan": f"({both}.x / {both}.y)"}[name]
        return f"{_RENAMED.get(name, name)}({listed})"

    def to_bits(self, value: str, type: ir.Type) -> str:
        """A u32 whose low bits are those of a value of up to 32 bits."""
        if type == ir.F16:
            return f"pack2x16float(vec2(f32({value}), 0f))"
        if type == ir.BF16:
            return f"(bitcast<u32>({value}) >> 16u)"
        return f"bitcast<u32>({value})" if type == ir.F32 else f"u32({value})"

    def from_bits(self, word: str, type: ir.Type, shift: str = "0u") -> str:
        """The value whose bits are in a u32 from `shift` on."""
        bits = type.bits
        if type == ir.F16:
            return f"{self.type(type)}(unpack2x16float({word} >> {shift}).x)"
        if type == ir.BF16:
            return f"bitcast<f32>(({word} >> {shift}) << 16u)"
        if type == ir.BOOL:
            return f"(extractBits({word}, {shift}, {bits}u) != 0u)"
        if type not in HELD_AS:
            return f"bitcast<{type}>({word})"
        return f"extractBits({held_as(type)}({word}), {shift}, {bits}u)"

    def constant(self, constant: ir.Const) -> str:
        value, type = constant.value, self.held(constant.type)
        if constant.type in AS_BITS:
            value = constant.type.to_storage(value)
        if type == ir.BOOL:
            return "true" if value else "false"
        if type.is_integer:
            # The negation's operand would be out of range.
            is_least = type.is_signed and value == type.limits[0]
            return f"({value + 1}{_SUFFIXES[type]} - 1)" if is_least else f"{value}{_SUFFIXES[type]}"
        if math.isfinite(value):
            # The largest f32's nearest decimals are beyond it, which WGSL does not round.
            is_huge = type == ir.F32 and abs(value) > 3e38
            return (float(value).hex() if is_huge else decimal(value, type)) + _SUFFIXES[type]
        bits = int.from_bytes(ir.F32.to_bytes(value), "little")
        special = f"bitcast<f32>({self.helper('value', ir.U32)}({bits:#x}u))"
        return special if type == ir.F32 else f"{type}({special})"
