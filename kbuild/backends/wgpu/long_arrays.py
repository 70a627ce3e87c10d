"""Takes i64 arrays as pairs of i32, where they only hold subscripts and positions. Browsers have no i64."""

from dataclasses import replace

from kbuild import ir
from kbuild.ir import build, rewrite, walk
from kbuild.ir.program import Program

LEAST, GREATEST = ir.I32.limits
SIGN_SHIFT = ir.I32.bits - 1


class _NeedsI64(Exception):
    pass


def as_pairs(program: Program) -> Program:
    """Unchanged, unless each i64 that is read is saturated to an i32, and each that is written was one."""
    splitter = _Splitter(program)
    if not splitter.pairs:
        return program
    try:
        entries = tuple(replace(entry, body=splitter.block(entry.body)) for entry in program.entries)
    except _NeedsI64:
        return program
    return replace(
        program, entries=entries, params=tuple(splitter.pairs.get(var, var) for var in program.params)
    )


def _saturated_operand(expr: ir.Expr) -> ir.Expr | None:
    match expr:
        case ir.Cast(
            ir.Builtin("min", (ir.Builtin("max", (operand, ir.Const(low))), ir.Const(high))), ir.I32
        ):
            return operand if (low, high, operand.type) == (LEAST, GREATEST, ir.I64) else None
    return None


class _Splitter:
    def __init__(self, program: Program) -> None:
        longs = (var for var in program.params if var.space == "global" and var.type == ir.I64)
        self.pairs = {var: replace(var, type=ir.I32) for var in longs}
        self.scalars: dict[ir.Var, ir.Var] = {}
        """The i64 variables, each with the one that holds its saturated value."""

    def block(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        return [new for stmt in body for new in self.statement(stmt)]

    def statement(self, stmt: ir.Stmt) -> list[ir.Stmt]:
        match stmt:
            case ir.Declare(var, value) if var.type == ir.I64 and not var.shape:
                self.scalars[var] = replace(var, type=ir.I32)
                return [replace(stmt, var=self.scalars[var], value=value and self.saturated(value))]
            case ir.Store(var, _, value) if var in self.scalars:
                return [replace(stmt, var=self.scalars[var], value=self.saturated(value))]
            case ir.Store(var, index, value) if var in self.pairs and index:
                # Both halves are worked out before either is stored.
                place, low = ir.Var("place", index.type), ir.Var("low", ir.I32)
                halves = build.load(low), build.arithmetic(">>", build.load(low), SIGN_SHIFT)
                places = _places(build.load(place))
                return [
                    ir.Declare(place, self.expr(index), stmt.span),
                    ir.Declare(low, self.widened_from(value), stmt.span),
                    *(
                        ir.Store(self.pairs[var], *pair, stmt.span)
                        for pair in zip(places, halves, strict=True)
                    ),
                ]
            case ir.Atomic(var=var) if var in self.pairs:
                raise _NeedsI64
            case ir.Loop(step=step) if any(one.var in self.pairs for one in step):
                raise _NeedsI64
        return [rewrite.map_blocks(rewrite.map_own(stmt, self.expr), self.block)]

    def expr(self, expr: ir.Expr) -> ir.Expr:
        if operand := _saturated_operand(expr):
            return self.saturated(operand)
        if expr.type.element == ir.I64:
            raise _NeedsI64
        operands = walk.operands(expr)
        return rewrite.with_operands(expr, tuple(map(self.expr, operands))) if operands else expr

    def saturated(self, expr: ir.Expr) -> ir.Expr:
        match expr:
            case ir.Load(var) if var in self.scalars:
                return build.load(self.scalars[var])
            case ir.Load(var, index, ir.I64) if var in self.pairs and index:
                low, high = (build.load(self.pairs[var], place) for place in _places(self.expr(index)))
                fits = build.binary("==", high, build.arithmetic(">>", low, SIGN_SHIFT))
                end = build.arithmetic("^", build.arithmetic(">>", high, SIGN_SHIFT), GREATEST)
                return build.select(fits, low, end)
        return self.widened_from(expr)

    def widened_from(self, expr: ir.Expr) -> ir.Expr:
        match expr:
            case ir.Const(value, ir.I64) if LEAST <= value <= GREATEST:
                return build.const(value)
            case ir.Cast(operand, ir.I64) if operand.type == ir.I32 or build.holds(ir.I32, operand.type):
                return build.cast(self.expr(operand), ir.I32)
        raise _NeedsI64


def _places(index: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """Of the low half, and of the high one."""
    first = build.arithmetic("*", index, 2)
    return first, build.arithmetic("+", first, 1)
