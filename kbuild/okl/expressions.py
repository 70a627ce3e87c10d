"""Elaborates expressions. The result is pure; any effects become statements that run before it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kbuild import ir
from kbuild.core.errors import SourceError, Span, UnknownName, did_you_mean
from kbuild.ir import build, walk
from kbuild.okl import (
    calls,
    ctype,
    declarations,
    exits,
    initializers,
    literals,
    memory,
    operands,
    operators,
    syntax,
)
from kbuild.okl.context import Context, Overloads, Qualified, Template
from kbuild.okl.values import NOTHING, Bundle, Cell, Nothing, Place, Pointer, RValue, Value

# A deeper expression is cut by temporaries, so that no later pass, here or in a driver, recurses far.
_TALLEST = 24


def evaluate(ctx: Context, node: syntax.Expr) -> Value:
    if isinstance(node, syntax.Name):
        return _name(ctx, node)
    if isinstance(node, syntax.Number):
        return literals.number(node.text, node.span, ctx.literal_type)
    ctx.descend(node.span)
    start = ctx.height
    value = _HANDLERS[type(node)](ctx, node)
    ctx.depth -= 1
    return _grown(ctx, value, start, node.span)


def discard(ctx: Context, node: syntax.Expr) -> None:
    """Elaborates an expression for its effects alone."""
    if isinstance(node, syntax.Assign):
        _assign(ctx, node, is_used=False)
    elif isinstance(node, syntax.Chain) and node.rest[0][0].text == ",":
        ctx.descend(node.span)
        for operand in (node.first, *(operand for _, operand in node.rest)):
            discard(ctx, operand)
        ctx.depth -= 1
    else:
        result = evaluate(ctx, node)
        match ctx.block[-2:]:
            # An atomic whose old value nobody wants is cheaper, and commutes with its like.
            case [ir.Atomic(old=ir.Var()) as update, ir.Declare(var)] if result == build.load(var):
                ctx.block[-2:] = [replace(update, old=None)]


def _depth(expr: ir.Expr) -> int:
    return 1 + max(map(_depth, walk.operands(expr)), default=0)


def _grown(ctx: Context, value: Value, start: int, span: Span) -> Value:
    ctx.height += 1
    if ctx.height - start <= _TALLEST:
        return value
    ctx.height = start

    def cut(expr: ir.Expr) -> ir.Expr:
        depth = _depth(expr)
        if depth >= _TALLEST:
            return ctx.freeze(expr, span)
        ctx.height = max(ctx.height, start + depth)
        return expr

    if isinstance(value, (Place, Pointer)):
        return value._replace(cells=tuple(Cell(var, cut(offset)) for var, offset in value.cells))
    if isinstance(value, Bundle):
        return Bundle(value.type, tuple(map(cut, value.lanes)))
    return cut(value) if isinstance(value, ir.Expr) else value


def _name(ctx: Context, node: syntax.Name) -> Value:
    binding = ctx.scope.find(node.text)
    if binding is None:
        hint = did_you_mean(node.text, ctx.scope.visible()) or "a constant goes under the spec's defines"
        raise UnknownName(f"unknown name '{node.text}'", node.span, hint, node.text, is_type=False)
    if isinstance(binding, (Qualified, Overloads, Template)):
        kind = "function" if isinstance(binding, Overloads) else "type"
        raise SourceError(f"'{node.text}' is a {kind}, not a value", node.span)
    if binding.type == ir.F64 or (isinstance(binding, Place) and binding.cells[0].var.type == ir.F64):
        ctx.names_double = True
    return binding


def _misplaced(ctx: Context, node: syntax.String | syntax.Braces) -> Value:
    if isinstance(node, syntax.String):
        raise SourceError("a string can only be given to printf", node.span)
    raise SourceError("a list in braces needs a type here", node.span, "write (type){...}")


def _prefix(ctx: Context, node: syntax.Prefix) -> Value:
    if node.op == "!":
        return build.unary("!", operands.condition(ctx, node.operand))
    if node.op == "&":
        place = memory.addressable(ctx, evaluate(ctx, node.operand), node.span)
        ctx.spent.discard(place.cells[0].var)
        return memory.address(place, node.span)
    operand = operands.rvalue(ctx, node.operand)
    if node.op != "*":
        own = calls.operator(ctx, node.op, [operand], node.span)
        return operators.unary(ctx, node.op, operand, node.span) if own is None else own
    if not isinstance(operand, Pointer):
        raise SourceError(f"'*' needs a pointer, not {ctype.describe(operand.type)}", node.span)
    memory.check_typed(operand.type, node.span)
    return operand.target


def _chain(ctx: Context, node: syntax.Chain) -> Value:
    if node.rest[0][0].text == ",":
        for operand in (node.first, *(operand for _, operand in node.rest[:-1])):
            discard(ctx, operand)
        return evaluate(ctx, node.rest[-1][1])
    start = ctx.height
    value: Value = evaluate(ctx, node.first)
    ctx.spend(len(node.rest), node.span)
    for op, operand in node.rest:
        left = memory.read(ctx, value, node.span)
        if op.text in ("&&", "||"):
            value = _logical(ctx, op.text, operands.truth(ctx, left, node.span), operand)
        else:
            right = operands.rvalue(ctx, operand)
            own = (
                calls.operator(ctx, op.text, [left, right], op.span)
                if Bundle in (type(left), type(right))
                else None
            )
            value = operators.binary(ctx, op.text, left, right, op.span) if own is None else own
        value = _grown(ctx, value, start, op.span)
    return value


def _logical(ctx: Context, op: str, left: ir.Expr, node: syntax.Expr) -> ir.Expr:
    if isinstance(left, ir.Const):
        return left if bool(left.value) == (op == "||") else operands.condition(ctx, node)
    with ctx.nested() as effects:
        right = operands.condition(ctx, node)
    if not effects and not any(isinstance(part, ir.Call) for part in walk.subexpressions(right)):
        return build.binary(op, left, right)
    var = ctx.declare("both" if op == "&&" else "either", ir.BOOL, left, node.span)
    result = build.load(var)
    effects.append(ir.Store(var, None, right, node.span))
    ctx.block.append(ir.If(result if op == "&&" else build.unary("!", result), effects, [], node.span))
    return result


def _is_safe(test: ir.Expr, *arms: ir.Expr) -> bool:
    """Whether both arms may be evaluated. What the test compares is evaluated anyway."""
    is_comparison = isinstance(test, ir.Binary) and test.op in build.COMPARISONS
    compared = [build.uncast(operand) for operand in walk.operands(test)] if is_comparison else []
    for part in walk.subexpressions(*[arm for arm in arms if build.uncast(arm) not in compared]):
        if isinstance(part, ir.Call) or (isinstance(part, ir.Load) and part.index is not None):
            return False
        is_division = isinstance(part, ir.Binary) and part.op in ("/", "%") and not part.type.is_float
        if is_division and not isinstance(walk.operands(part)[1], ir.Const):
            return False
    return True


def _arm(ctx: Context, node: syntax.Expr) -> RValue | Nothing:
    value = evaluate(ctx, node)
    return value if isinstance(value, Nothing) else memory.read(ctx, value, node.span)


def _type_of_arms(first: Value, second: Value, span: Span) -> ctype.Type:
    for one, other in ((first, second), (second, first)):
        if isinstance(one, Pointer) and memory.is_null(other):
            return one.type
    return operators.common_type(first.type, second.type, span)


def _conditional(ctx: Context, node: syntax.Conditional) -> Value:
    test, span = operands.condition(ctx, node.condition), node.span
    if isinstance(test, ir.Const):
        with ctx.unevaluated():
            other = _arm(ctx, node.otherwise if test.value else node.then)
        chosen = _arm(ctx, node.then if test.value else node.otherwise)
        type = _type_of_arms(chosen, other, span)
        return chosen if type == ctype.VOID else memory.convert(ctx, chosen, type, span)
    with ctx.nested() as first:
        then = _arm(ctx, node.then)
    with ctx.nested() as second:
        otherwise = _arm(ctx, node.otherwise)
    type = _type_of_arms(then, otherwise, span)
    is_plain = isinstance(type, ir.Type) and not first and not second
    if (
        is_plain
        and isinstance(then, ir.Expr)
        and isinstance(otherwise, ir.Expr)
        and _is_safe(test, then, otherwise)
    ):
        assert isinstance(type, ir.Type)
        return build.select(test, build.cast(then, type), build.cast(otherwise, type))
    result = NOTHING if type == ctype.VOID else memory.variable(ctx, "chosen", type, span)
    if not isinstance(result, Nothing):
        for block, value in ((first, then), (second, otherwise)):
            with ctx.nested() as stores:
                memory.write(ctx, result, value, span)
            block += stores
    ctx.block += exits.branch(test, first, second, span)
    return result if isinstance(result, Nothing) else memory.read(ctx, result, span)


def _assign(ctx: Context, node: syntax.Assign, is_used: bool = True) -> Value:
    span = node.span
    if is_used and ctx.frames and ctx.frames[-1].fetches is not None and (fetched := ctx.fetch(node)):
        return fetched
    if isinstance(node.value, syntax.Braces) and not node.op:
        target = evaluate(ctx, node.target)
        value: Value = initializers.initial_value(ctx, target.type, node.value)
    else:
        value = evaluate(ctx, node.value)
        target = evaluate(ctx, node.target)
    result: Value = NOTHING
    if node.op:
        if (own := calls.operator(ctx, f"{node.op}=", [target, value], span)) is not None:
            return own
        old = memory.read(ctx, target, span)
        if is_used and node.gives_old_value:
            result = old = _old_value(ctx, old, span)
        value = operators.binary(ctx, node.op, old, memory.read(ctx, value, node.value.span), span)
    if is_used and not node.gives_old_value:
        result = value = memory.frozen(ctx, memory.convert(ctx, value, target.type, span), span)
    memory.write(ctx, target, value, span)
    if ctx.machine.emulated and ctx.level == "inner":
        _keep_reduction(ctx)
    return result


def _old_value(ctx: Context, value: RValue, span: Span) -> RValue:
    if isinstance(value, Pointer):  # Stepping a pointer leaves it in the same variable.
        return Pointer(value.type, tuple(Cell(var, ctx.freeze(offset, span)) for var, offset in value.cells))
    return memory.frozen(ctx, value, span, "old")


def _keep_reduction(ctx: Context) -> None:
    """The lowering knows `m = fmax(m, x)` by its builtin, so an emulated one is put back."""
    store = ctx.block[-1] if ctx.block else None
    if isinstance(store, ir.Store) and store.var in ctx.reducible:
        ctx.block[-1] = replace(store, value=unemulated(store.value))


def unemulated(value: ir.Expr) -> ir.Expr:
    if isinstance(value, ir.Cast):
        return ir.Cast(unemulated(value.operand), value.type)
    if isinstance(value, ir.Call) and value.function.stands_for in ("fmin", "fmax"):
        return ir.Builtin(value.function.stands_for, value.args, value.type)
    return value


def _subscript(ctx: Context, node: syntax.Subscript) -> Value:
    base = evaluate(ctx, node.base)
    return memory.subscript(ctx, base, operands.scalar(ctx, node.position), node.span)


def _member(ctx: Context, node: syntax.Member) -> Value:
    return memory.member(ctx, evaluate(ctx, node.base), node.name, node.span)


def _cast(ctx: Context, node: syntax.Cast) -> Value:
    type = declarations.named_type(ctx, node.type).type
    if isinstance(node.operand, syntax.Braces):
        return initializers.initial_value(ctx, type, node.operand)
    if type == ctype.VOID:
        discard(ctx, node.operand)
        return NOTHING
    value = evaluate(ctx, node.operand)
    if isinstance(type, ctype.PointerTo) and type.is_reference:
        return memory.refer(ctx, value, type, node.span, is_cast=True).target
    return memory.convert(ctx, value, type, node.span, is_cast=True)


def _size_of(ctx: Context, node: syntax.SizeOf) -> Value:
    names_double = ctx.names_double
    with ctx.unevaluated():
        if isinstance(node.operand, syntax.TypeName):
            type = declarations.named_type(ctx, node.operand).type
        else:
            type = evaluate(ctx, node.operand).type
    ctx.names_double = names_double
    size_type = ctx.machine.index_type.unsigned
    if isinstance(type, ctype.PointerTo):
        return build.const(size_type.size_bytes, size_type)
    return build.const(ctype.size_bytes(declarations.complete(type, node.span)), size_type)


_HANDLERS: dict[type, Callable[[Context, Any], Value]] = {
    syntax.String: _misplaced,
    syntax.Braces: _misplaced,
    syntax.Prefix: _prefix,
    syntax.Chain: _chain,
    syntax.Conditional: _conditional,
    syntax.Assign: _assign,
    syntax.Subscript: _subscript,
    syntax.Member: _member,
    syntax.Cast: _cast,
    syntax.SizeOf: _size_of,
    syntax.Call: calls.call,
}
