"""Prints expressions as C. A language that descends from C overrides what it spells in its own way."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, assert_never

from kbuild import ir
from kbuild.backends.shared.text.c_names import C_TYPES, KEYWORDS
from kbuild.backends.shared.text.printing import (
    ATOM,
    CHOICE,
    COMPARISON,
    LOOSE,
    PREFIX,
    PRODUCT,
    SUM,
    Printer,
    decimal,
)
from kbuild.ir import build, walk
from kbuild.ir.maths import BUILTINS

_PREDEFINED = ("NULL", "assert", "errno", "i386", "linux", "offsetof", "unix", "min", "max", "abs", "llabs")
_RESERVED = KEYWORDS.union(("defined", "printf", *_PREDEFINED), BUILTINS, (f"{name}f" for name in BUILTINS))
_LEVELS = {
    **dict.fromkeys(("&&", "||"), LOOSE),
    **dict.fromkeys((*build.COMPARISONS, "&", "|", "^", "<<", ">>"), COMPARISON),
    **dict.fromkeys("+-", SUM),
    **dict.fromkeys("*/%", PRODUCT),
}


class CExpressionPrinter(Printer):
    type_names: ClassVar[Mapping[str, str]] = C_TYPES
    literal_suffixes: ClassVar[Mapping[ir.Type, str]] = {
        ir.U32: "u",
        ir.I64: "ll",
        ir.U64: "ull",
        ir.F32: "f",
    }
    vector_literal = "{}{{{}}}"
    """From its type and its lanes."""

    def is_reserved(self, name: str) -> bool:
        return name in _RESERVED

    def type(self, type: ir.Type) -> str:
        return self.type_names[type.name] if type.lanes == 1 else self.vector_type(type)

    def place(self, var: ir.Var, index: ir.Expr | None) -> str:
        name = self.variable(var)
        return name if index is None else f"{name}[{self.expr(index)}]"

    def address(self, var: ir.Var, index: ir.Expr | None) -> str:
        address = f"&{self.place(var, index)}"
        return f"({self.type(var.type)} *){address}" if var.volatile else address

    def operand(self, expr: ir.Expr) -> str:
        """In a form that may follow a cast."""
        return self.expr(expr, PREFIX)

    def operation(self, expr: ir.Expr) -> tuple[str, int]:
        match expr:
            case ir.Load():
                if expr.index and expr.type != expr.var.type:
                    return self.vector_place(expr.var, expr.index, expr.type, "const "), PREFIX
                return self.place(expr.var, expr.index), ATOM
            case ir.Binary():
                return self._binary(expr)
            case ir.Const():
                text = self.constant(expr)
                return text, PREFIX if text[0] == "-" else ATOM
            case ir.Cast():
                if expr.type.is_narrow_float or expr.operand.type.is_narrow_float:
                    return self.convert_float(self.expr(expr.operand), expr.operand.type, expr.type), ATOM
                return f"({self.type(expr.type)}){self.operand(expr.operand)}", PREFIX
            case ir.Unary():
                return expr.op + self.expr(expr.operand, ATOM), PREFIX
            case ir.Select():
                return "{} ? {} : {}".format(
                    *(self.expr(part, LOOSE) for part in walk.operands(expr))
                ), CHOICE
            case ir.Builtin():
                args = [self.expr(arg) for arg in expr.args]
                if expr.name == "bitcast":
                    return self.bitcast(args[0], expr.args[0].type, expr.type), ATOM
                return self.builtin(expr, args), ATOM
            case ir.Pack():
                return self.pack(expr), PREFIX
            case ir.Lane():
                return self.lane(self.expr(expr.operand), expr.operand.type, expr.lane), PREFIX
            case ir.Call():
                return f"{self.callee(expr.function)}({', '.join(map(self.expr, expr.args))})", ATOM
            case _:
                assert_never(expr)

    def _binary(self, expr: ir.Binary) -> tuple[str, int]:
        """Levels are coarser than C's, so the operators whose order few remember get parentheses."""
        level = _LEVELS[expr.op]
        repeats = isinstance(expr.left, ir.Binary) and expr.left.op == expr.op
        continues = level >= SUM or (level == LOOSE and repeats)
        tighter = PRODUCT if level == COMPARISON and expr.op not in build.COMPARISONS else level + 1
        left, right = self.expr(expr.left, level if continues else tighter), self.expr(expr.right, tighter)
        return f"{left} {expr.op} {right}", level

    def constant(self, constant: ir.Const) -> str:
        value, type = constant.value, constant.type
        suffix = self.literal_suffixes.get(type, "")
        if type.is_narrow_float:
            return f"0x{int(type.to_storage(value)):0{type.bits // 4}x}"
        if type.is_float:
            return decimal(value, type) + suffix if math.isfinite(value) else self.non_finite(value, type)
        # C reads `-2147483648` as the negation of a number that is too large for the type.
        if type in (ir.I32, ir.I64) and value == type.limits[0]:
            return f"({value + 1}{suffix} - 1)"
        return f"{int(value)}{suffix}"

    def non_finite(self, value: float, type: ir.Type) -> str:
        """An infinity or a NaN, in a form that may initialise a table."""
        suffix = "f" if type == ir.F32 else ""
        if math.isnan(value):
            return f'__builtin_nan{suffix}("0")'
        return f"{'-' if value < 0 else ''}__builtin_huge_val{suffix}()"

    @abstractmethod
    def builtin(self, call: ir.Builtin, args: Sequence[str]) -> str:
        """A maths function, `min`, `max`, `abs` or one of `ir.HARDWARE`, as a call or in parentheses."""

    def bitcast(self, value: str, source: ir.Type, target: ir.Type) -> str:
        function = self.piece("bitcast", self.type(source), self.type(target), name=f"{source}_as_{target}")
        return f"{function}({value})"

    @abstractmethod
    def vector_type(self, type: ir.Type) -> str: ...

    def vector_place(self, var: ir.Var, index: ir.Expr, type: ir.Type, const: str) -> str:
        """Consecutive elements of memory as a vector. `const` is that qualifier, for a load."""
        return f"*({const}{self.pointer_to(self.type(type), var)}){self.address(var, index)}"

    def pointer_to(self, type: str, var: ir.Var) -> str:
        return f"{type} *"

    def pack(self, vector: ir.Pack) -> str:
        lanes = ", ".join(f"({self.type(lane.type)}){self.operand(lane)}" for lane in vector.args)
        return self.vector_literal.format(self.type(vector.type), lanes)

    def lane(self, vector: str, type: ir.Type, index: int) -> str:
        return f"{vector}[{index}]"
