"""Which expressions the host can compute, and what they are in the language of launch plans."""

from collections.abc import Callable

from kbuild import ir
from kbuild.core import expr as plan_expr
from kbuild.core.evaluate import MATHS_FUNCTIONS, TOTAL_NAMES, WRAPPING_NAMES
from kbuild.core.expr import Apply, Literal
from kbuild.ir import build, effects, rewrite, walk

# One operation of ours may become three of the plan's, each in parentheses.
MAX_DEPTH = plan_expr.MAX_DEPTH // 4
# Helpers that use an argument twice double an expression with each call.
MAX_NODES = 2000


class _Inexpressible(Exception):
    pass


def returned(call: ir.Call) -> ir.Expr | None:
    """A call's value as one expression, if the function has no loops and changes no variable."""

    def evaluate(body: list[ir.Stmt], values: dict[ir.Var, ir.Expr]) -> ir.Expr | None:
        for position, stmt in enumerate(body):
            if isinstance(stmt, ir.Return):
                return rewrite.substitute(stmt.value, values)
            if isinstance(stmt, ir.If):
                rest = body[position + 1 :]
                then, otherwise = (evaluate(block + rest, dict(values)) for block in walk.blocks(stmt))
                if then is None or otherwise is None:
                    return None
                return build.select(rewrite.substitute(stmt.condition, values), then, otherwise)
            if not isinstance(stmt, (ir.Declare, ir.Store)) or stmt.var.count is not None:
                return None
            if stmt.value is not None:
                values[stmt.var] = rewrite.substitute(stmt.value, values)
        return None

    function = call.function
    # Each branch doubles the work, so only short functions are tried.
    if len(walk.statements(function.body)) > MAX_DEPTH:
        return None
    return evaluate(function.body, dict(zip(function.params, call.args, strict=True)))


def is_known(expr: ir.Expr, holds: Callable[[ir.Var], bool] = lambda var: var.space == "param") -> bool:
    """`holds` says which variables the host has."""

    def load(var: ir.Var) -> plan_expr.Expr:
        if not holds(var):
            raise _Inexpressible
        return plan_expr.Name(var.name)

    try:
        _Translator(load, MAX_NODES, set()).translate(expr, 0)
    except _Inexpressible:
        return False
    return True


def translate(expr: ir.Expr, load: Callable[[ir.Var], plan_expr.Expr], data: set[ir.Var]) -> plan_expr.Expr:
    """For an expression that `is_known`, or a few operations on such.

    Signed arithmetic on `data` wraps. Any other is exact, so that a size which overflows refuses the call.
    """
    return _Translator(load, 4 * MAX_NODES, data).translate(expr, -MAX_DEPTH)


class _Translator:
    def __init__(self, load: Callable[[ir.Var], plan_expr.Expr], fuel: int, data: set[ir.Var]) -> None:
        self.load, self.fuel, self.data = load, fuel, data

    def translate(self, expr: ir.Expr, depth: int) -> plan_expr.Expr:
        self.fuel -= 1
        if depth > MAX_DEPTH or self.fuel < 0:
            raise _Inexpressible
        if isinstance(expr, ir.Const):
            return Literal(float(expr.value) if expr.type.is_float else int(expr.value))
        if isinstance(expr, ir.Load):
            return self.load(expr.var)
        if isinstance(expr, ir.Call):
            value = returned(expr)
            if value is None:
                raise _Inexpressible
            return self.translate(value, depth + 1)
        operands = tuple(self.translate(operand, depth + 1) for operand in walk.operands(expr))
        if isinstance(expr, ir.Select):
            return Apply("?:", operands)
        if isinstance(expr, ir.Cast):
            return _cast(expr, operands[0])
        if isinstance(expr, (ir.Pack, ir.Lane)):
            raise _Inexpressible
        op = expr.name if isinstance(expr, ir.Builtin) else expr.op
        # The plan computes with 64-bit integers and doubles, so narrower results are wrapped or rounded.
        # A u64 of 2^63 or more is beyond it, which makes the call fail and not go wrong.
        if expr.type.is_integer and (wrapping := self._wrapping(expr, op, operands)):
            return wrapping if expr.type == ir.I64 else Apply(expr.type.name, (wrapping,))
        if isinstance(expr, ir.Builtin):
            return _builtin(expr, operands)
        return Apply(expr.type.name, (Apply(op, operands),)) if expr.type == ir.F32 else Apply(op, operands)

    def _wrapping(self, expr: ir.Expr, op: str, operands: tuple[plan_expr.Expr, ...]) -> Apply | None:
        """The operation modulo 2^64, unless the plan's own operator gives the same."""
        if op in TOTAL_NAMES:
            is_plain = op != "<<" and isinstance(operands[1], Literal) and operands[1].value > 0
            return None if is_plain else Apply(TOTAL_NAMES[op], operands)
        if not (expr.type.is_unsigned or (self.data and effects.reads(expr, self.data))):
            return None
        if op in WRAPPING_NAMES:
            return Apply(WRAPPING_NAMES[op], (Literal(0), *operands)[-2:] if op == "-" else operands)
        return Apply(op, operands) if op == "~" else None


def _cast(expr: ir.Cast, operand: plan_expr.Expr) -> plan_expr.Expr:
    type, source = expr.type, expr.operand.type
    if type.is_integer and source.is_float:
        return Apply("saturate", (operand, *map(Literal, type.limits)))
    return operand if type.is_integer and build.holds(type, source) else Apply(type.name, (operand,))


def _builtin(expr: ir.Builtin, operands: tuple[plan_expr.Expr, ...]) -> plan_expr.Expr:
    if expr.name in ("min", "max", "abs", "ceil_div"):
        return Apply(expr.name, operands)
    if expr.name in ("fmin", "fmax"):
        first_wins = Apply("<" if expr.name == "fmin" else ">", operands)
        second_is_nan = Apply("!=", (operands[1], operands[1]))
        return Apply("?:", (Apply("||", (first_wins, second_is_nan)), *operands))
    if expr.name not in MATHS_FUNCTIONS:
        raise _Inexpressible
    return Apply(expr.type.name, (Apply(expr.name, operands),))
