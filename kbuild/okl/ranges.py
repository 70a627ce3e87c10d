"""Turns the header of a parallel `for` into a start, a stride and a number of iterations."""

from typing import NamedTuple

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build, effects, walk
from kbuild.okl import ctype, declarations, expressions, memory, operands, syntax
from kbuild.okl.context import Context
from kbuild.okl.values import ZERO, Cell, Place

_FORM = "write for (int i = start; i < end; i += step)"
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "!=": "!="}
# How many variables deep a range is followed to see whether it is constant.
_EXPANSIONS = 4

_Sum = dict[ir.Expr | None, int]
"""Terms and their factors. The constant is the factor of None."""


class Range(NamedTuple):
    iterator: ir.Var
    start: ir.Expr
    stride: ir.Expr
    """Positive."""
    op: str
    """`+` or `-`."""
    total: ir.Expr
    outer: ir.Var | None
    """The variable of the same name, where the source declares it before the loop."""
    reads: set[ir.Var]

    def at(self, position: ir.Expr) -> ir.Expr:
        offset = build.binary("*", position, self.stride)
        return build.cast(build.binary(self.op, self.start, offset), self.iterator.type)


def read_header(ctx: Context, node: syntax.Loop) -> Range:
    """Also binds the iterator's name in the current scope."""
    if node.start is None or node.condition is None or node.step is None:
        raise SourceError("a parallel loop needs a start, a condition and a step", node.span, _FORM)
    was_in_header, ctx.in_loop_header = ctx.in_loop_header, True
    iterator, start, outer = _start(ctx, node.start)
    with ctx.nested() as before:
        test = operands.condition(ctx, node.condition)
        tested = len(before)
        expressions.discard(ctx, node.step)
    ctx.in_loop_header = was_in_header
    op, stride = _step(before.pop() if len(before) > tested else None, iterator, node.step.span)
    comparison, end = _bound(test, iterator, node.condition.span)
    reads = effects.read(before) | {load.var for load in walk.loads(end, stride)}
    if iterator in reads or effects.escaping(before):
        raise SourceError("a parallel loop's end and step must be the same at every turn", node.span, _FORM)
    ctx.block += before
    type = iterator.type.promoted
    op, stride = _direction(op, build.cast(stride, type), comparison, node.step.span)
    total = _count(
        ctx, build.cast(start, end.type), end, at_least_one(build.cast(stride, end.type)), op, comparison
    )
    reads |= {load.var for load in walk.loads(start)}
    return Range(iterator, build.cast(start, type), stride, op, build.cast(total, type), outer, reads)


def _start(ctx: Context, node: syntax.Stmt) -> tuple[ir.Var, ir.Expr, ir.Var | None]:
    type: ctype.Type
    match node:
        case syntax.Declaration(declarators=[syntax.Declarator(value=value, derivations=[]) as name]) if (
            value
        ):
            if node.specifiers.attributes or name.attributes:
                raise SourceError("a loop's variable takes no attributes", node.span)
            text, span, outer = name.name, name.span, None
            type = declarations.base_type(ctx, node.specifiers).type
        case syntax.Evaluate(
            value=syntax.Assign(op="", target=syntax.Name(text, span) as target, value=value)
        ):
            place = ctx.evaluate(target)
            if not isinstance(place, Place) or place.is_const or memory.is_array(place.cells[0].var):
                raise SourceError(f"'{text}' cannot count a parallel loop", span, _FORM)
            type, outer = place.type, place.cells[0].var
        case _:
            raise SourceError("a parallel loop starts by setting one variable", node.span, _FORM)
    start = operands.scalar(ctx, value)
    type = start.type if type == ctype.AUTO else type
    if not isinstance(type, ir.Type) or not type.is_integer:
        raise SourceError(f"a parallel loop counts with an integer, not {ctype.describe(type)}", span)
    iterator = ir.Var(text, type, span=span)
    ctx.scope.bind(text, Place(type, (Cell(iterator, ZERO),)), span)
    return iterator, build.cast(start, type), outer


def _uncast(value: ir.Expr) -> ir.Expr:
    while isinstance(value, ir.Cast) and value.type.is_integer:
        value = value.operand
    return value


def _step(store: ir.Stmt | None, iterator: ir.Var, span: Span) -> tuple[str, ir.Expr]:
    if isinstance(store, ir.Store) and store.var is iterator:
        value, itself = _uncast(store.value), build.load(iterator)
        if isinstance(value, ir.Binary) and value.type.is_integer:
            if value.op in ("+", "-") and _uncast(value.left) == itself:
                return value.op, value.right
            if value.op == "+" and _uncast(value.right) == itself:
                return "+", value.left
    raise SourceError(f"a parallel loop's step adds a nonzero integer to '{iterator.name}'", span, _FORM)


def _bound(test: ir.Expr, iterator: ir.Var, span: Span) -> tuple[str, ir.Expr]:
    if isinstance(test, ir.Binary) and test.op in _MIRRORED and test.left.type.is_integer:
        if _uncast(test.left) == build.load(iterator):
            return test.op, test.right
        if _uncast(test.right) == build.load(iterator):
            return _MIRRORED[test.op], test.left
    raise SourceError(f"a parallel loop's condition compares '{iterator.name}' with an integer", span, _FORM)


def _direction(op: str, stride: ir.Expr, comparison: str, span: Span) -> tuple[str, ir.Expr]:
    flipped = "-" if op == "+" else "+"
    is_towards = comparison == "!=" or (op == "+") == comparison.startswith("<")
    if isinstance(stride, ir.Const):
        if (stride.value < 0 and is_towards and comparison != "!=") or (stride.value >= 0 and not is_towards):
            raise SourceError("this step goes away from the loop's end", span)
        is_towards = stride.value >= 0
    return (op, stride) if is_towards else (flipped, build.unary("-", stride))


def at_least_one(step: ir.Expr) -> ir.Expr:
    """A step or a tile's size that is worked out from a length may be 0 where the loop has no turns."""
    return build.builtin("max", (step, ir.Const(1, step.type)), step.type)


def ceil_div(value: ir.Expr, divisor: ir.Expr) -> ir.Expr:
    """Cannot overflow. A negative value gives a result that is not positive."""
    if isinstance(divisor, ir.Const) and divisor.value == 1:
        return value
    has_rest = build.binary(">", build.binary("%", value, divisor), ir.Const(0, value.type))
    return build.binary("+", build.binary("/", value, divisor), build.cast(has_rest, value.type))


def _count(ctx: Context, start: ir.Expr, end: ir.Expr, stride: ir.Expr, op: str, comparison: str) -> ir.Expr:
    low, high = (start, end) if op == "+" else (end, start)
    is_inclusive = comparison in ("<=", ">=")
    distance, may_be_negative = _difference(ctx, high, low)
    count = ceil_div(build.arithmetic("+", distance, int(is_inclusive)), stride)
    if may_be_negative and end.type.is_unsigned:
        return build.binary("*", count, build.cast(build.binary(">=", high, low), end.type))
    return count


def _difference(ctx: Context, high: ir.Expr, low: ir.Expr) -> tuple[ir.Expr, bool]:
    """`high - low` with common terms cancelled, and whether it has a term that is subtracted."""
    type = high.type
    if isinstance(high, ir.Builtin) and high.name == "min" and type.is_signed:
        return build.builtin("min", tuple(_difference(ctx, arg, low)[0] for arg in high.args), type), True
    for expansions in (_EXPANSIONS, 0):
        terms: _Sum = {}
        _add_terms(ctx, terms, high, 1, expansions)
        _add_terms(ctx, terms, low, -1, expansions)
        constant = terms.pop(None, 0)
        if not any(terms.values()):
            return build.const(constant, type), constant < 0
    if all(terms.values()):
        return build.binary("-", high, low), low != ir.Const(0, type)
    result: ir.Expr = ir.Const(0, type)
    for term, factor in sorted(terms.items(), key=lambda item: item[1] < 0):
        assert term is not None
        product = build.binary("*", build.cast(term, type), build.const(abs(factor), type))
        result = build.binary("+" if factor > 0 else "-", result, product)
    result = build.binary("+" if constant > 0 else "-", result, build.const(abs(constant), type))
    return result, constant < 0 or any(factor < 0 for factor in terms.values())


def _add_terms(ctx: Context, terms: _Sum, value: ir.Expr, factor: int, expansions: int) -> None:
    match value:
        case ir.Const():
            terms[None] = terms.get(None, 0) + factor * int(value.value)
        case ir.Binary(op="+" | "-"):
            _add_terms(ctx, terms, value.left, factor, expansions)
            _add_terms(ctx, terms, value.right, factor if value.op == "+" else -factor, expansions)
        case (
            ir.Binary(op="*", left=ir.Const(value=k), right=term)
            | ir.Binary(op="*", right=ir.Const(value=k), left=term)
        ):
            _add_terms(ctx, terms, term, factor * int(k), expansions)
        case ir.Cast() if value.operand.type.is_signed and value.type == value.type.promoted:
            _add_terms(ctx, terms, value.operand, factor, expansions)
        case ir.Load() if expansions and _has_stable_definition(ctx, value.var):
            _add_terms(ctx, terms, ctx.definitions[value.var], factor, expansions - 1)
        case _:
            terms[value] = terms.get(value, 0) + factor


def _has_stable_definition(ctx: Context, var: ir.Var) -> bool:
    return var in ctx.definitions and all(load.var in ctx.fixed for load in walk.loads(ctx.definitions[var]))
