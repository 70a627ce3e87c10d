"""`@atomic`: elaborates an update as usual, then recognises its operation in the store."""

from kbuild import ir
from kbuild.core.errors import SourceError
from kbuild.ir import build, effects, walk
from kbuild.okl import expressions, syntax
from kbuild.okl.context import Context

_COMMUTATIVE = ("+", "*", "&", "|", "^", "min", "max")
_OPERATIONS = (*_COMMUTATIVE, "-", "/", "<<", ">>")
_FORMS = "write a op= x, a = a op x, a = min(a, x), a = max(a, x) or a = x"
_OWN_SPACES = ("private", "exclusive")
_NO_RESULT = "an @atomic update cannot give the value that it found or left"
_READ_LATER = "read the result in a later @inner loop or @outer nest"


def atomic(ctx: Context, node: syntax.Stmt) -> None:
    if isinstance(node, syntax.Block):
        _block(ctx, node)
        return
    if not (isinstance(node, syntax.Evaluate) and isinstance(node.value, syntax.Assign)):
        raise SourceError("@atomic needs an update of one number", node.span, _FORMS)
    with ctx.nested() as block:
        expressions.discard(ctx, node.value)
    with ctx.unevaluated():
        is_scalar = isinstance(ctx.evaluate(node.value.target).type, ir.Type)
    *before, store = block
    if not is_scalar or not isinstance(store, ir.Store):
        raise SourceError("@atomic needs an update of one number", node.span, "update each lane or member")
    if store.var.space in _OWN_SPACES:
        if any(var.space not in _OWN_SPACES for var in effects.written(before)):
            raise SourceError(_NO_RESULT, node.span, _READ_LATER)
        # No other thread holds it; across an @inner loop, the same statement is a reduction.
        ctx.block += block
    else:
        ctx.block += before + _update(ctx, store, effects.read(before))


def _block(ctx: Context, node: syntax.Block) -> None:
    """Each update is atomic by itself, so other threads may come between an update and another's read."""
    parts = []
    for inner in node.body:
        start = len(ctx.block)
        atomic(ctx, inner)
        parts.append(ctx.block[start:])
    updates: dict[ir.Var, list[tuple[int, ir.Expr | None]]] = {}
    for number, part in enumerate(parts):
        for stmt in part:
            if isinstance(stmt, ir.Atomic):
                updates.setdefault(stmt.var, []).append((number, stmt.index))
    for number, part in enumerate(parts):
        for load in walk.expressions(part):
            if isinstance(load, ir.Load) and load.var in updates:
                ctx.spend(len(updates[load.var]), node.span)
                if any(
                    other != number and _may_meet(index, load.index) for other, index in updates[load.var]
                ):
                    raise SourceError(_NO_RESULT, node.body[number].span, _READ_LATER)


def _may_meet(a: ir.Expr | None, b: ir.Expr | None) -> bool:
    return not (isinstance(a, ir.Const) and isinstance(b, ir.Const)) or a.value == b.value


def _update(ctx: Context, store: ir.Store, read_before: set[ir.Var]) -> list[ir.Stmt]:
    var, index, span = store.var, store.index, store.span
    wide = var.type.promoted

    def is_target(value: ir.Expr) -> bool:
        widened = build.cast(build.cast(ir.Load(var, index, var.type), wide), value.type)
        return value == widened

    if is_target(store.value):
        return []
    op, operands = _operation(expressions.unemulated(store.value), var.type)
    if op in _COMMUTATIVE and is_target(operands[1]):
        operands = operands[::-1]
    if op in _OPERATIONS and is_target(operands[0]):
        operand = operands[1]
        # Any bit may decide a bool, where a narrow integer only keeps the low ones.
        needs_all_bits = op in ("/", "min", "max") or (var.type == ir.BOOL and operand.type.bits > wide.bits)
        is_narrowed = needs_all_bits and wide.is_integer and operand.type != wide
        if is_narrowed or operands[0].type.is_float != wide.is_float:
            message = f"this update of {var.type} is computed in {operand.type}, which no atomic can do"
            raise SourceError(message, span, f"cast the operand to {var.type}")
        if op in ("<<", ">>") and operand.type.bits > wide.bits:  # a count's high bits matter
            operand = build.builtin(
                "min", (build.cast(operand, ir.U64), build.const(wide.bits, ir.U64)), ir.U64
            )
        return [ir.Atomic(op, var, index, build.cast(operand, wide), span)]
    if var in read_before or any(load.var is var for load in walk.loads(store.value)):
        raise SourceError("this update cannot be done as one atomic operation", span, _FORMS)
    return [ir.Atomic("=", var, index, build.cast(store.value, wide), span)]


def _operation(value: ir.Expr, type: ir.Type) -> tuple[str, tuple[ir.Expr, ...]]:
    """The outermost operation, within the conversion back to the element's type."""
    is_tested = type == ir.BOOL and isinstance(value, ir.Binary)  # a conversion to bool is `!= 0`
    inner = walk.operands(value)[0] if is_tested else build.uncast(value)
    if build.cast(inner, type) != value:
        return "", ()
    if isinstance(inner, ir.Binary):
        return inner.op, (inner.left, inner.right)
    if isinstance(inner, ir.Builtin) and inner.name in ("min", "max", "fmin", "fmax"):
        return inner.name.removeprefix("f"), inner.args
    return "", ()
