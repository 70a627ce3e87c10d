"""`@atomic`: elaborates an update as usual, then recognises its operation in the store."""

from dataclasses import replace

from kbuild import ir
from kbuild.core.errors import SourceError
from kbuild.ir import build, effects, walk
from kbuild.okl import atomic_functions, expressions, memory, syntax
from kbuild.okl.context import Context
from kbuild.okl.values import Place

_COMMUTATIVE = ("+", "*", "&", "|", "^", "min", "max")
_OPERATIONS = (*_COMMUTATIVE, "-", "/", "<<", ">>")
_FORMS = "write a op= x, a = a op x, a = min(a, x), a = max(a, x) or a = x"
_OWN_SPACES = ("private", "exclusive")
_NOT_AS_ONE = (
    "the updates of an @atomic block are atomic one by one, so this cannot read what another changes"
)
_CAPTURES = "take the value in the update itself, as in @atomic old = a[i]++ or old = atomicAdd(&a[i], x)"


def atomic(ctx: Context, node: syntax.Stmt) -> None:
    if isinstance(node, syntax.Block):
        if not _capture(ctx, node):
            _block(ctx, node)
        return
    if not isinstance(node, (syntax.Evaluate, syntax.Declaration)):
        raise SourceError("@atomic needs an update of one number", node.span, _FORMS)
    frame, start = ctx.frames[-1], len(ctx.block)
    frame.fetches = 0
    ctx.statement(node)
    fetches, frame.fetches = frame.fetches, None
    is_assignment = isinstance(node, syntax.Evaluate) and isinstance(node.value, syntax.Assign)
    if fetches and not (is_assignment and _updates_memory(ctx.block[-1])):
        return
    if not isinstance(node, syntax.Evaluate) or not isinstance(node.value, syntax.Assign):
        raise SourceError("@atomic needs an update of one number", node.span, _FORMS)
    store = _last_store(ctx, node.value, ctx.block[start:])
    # No other thread holds one of its own; across an @inner loop, the same statement is a reduction.
    if store.var.space not in _OWN_SPACES:
        ctx.block[-1:] = _update(ctx, store, effects.read(ctx.block[start:-1]))


def _updates_memory(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Store) and stmt.var.space in ir.MEMORY and stmt.var in effects.own_reads(stmt)


def _last_store(ctx: Context, node: syntax.Assign, block: list[ir.Stmt]) -> ir.Store:
    with ctx.unevaluated():
        is_scalar = isinstance(ctx.evaluate(node.target).type, ir.Type)
    if not is_scalar or not block or not isinstance(store := block[-1], ir.Store):
        raise SourceError("@atomic needs an update of one number", node.span, "update each lane or member")
    return store


def _fetched(ctx: Context, node: syntax.Assign) -> tuple[ir.Expr, ir.Expr]:
    """Makes the update. Gives what its element held before and after."""
    start = len(ctx.block)
    expressions.discard(ctx, node)
    store = _last_store(ctx, node, ctx.block[start:])
    ctx.block.pop()
    wide, span = store.var.type.promoted, node.span
    keeping = ir.Atomic("+", store.var, store.index, build.const(-0.0 if wide.is_float else 0, wide), span)
    (update,) = _update(ctx, store, effects.read(ctx.block[start:])) or [keeping]
    update = replace(update, value=ctx.freeze(update.value, span))
    old = atomic_functions.fetched(ctx, update)
    return old, build.combine(update.op, old, update.value)


def fetch(ctx: Context, node: syntax.Assign) -> ir.Expr | None:
    frame = ctx.frames[-1]
    with ctx.unevaluated():
        target = ctx.evaluate(node.target)
    if not isinstance(target, Place) or all(
        var.space in _OWN_SPACES and var not in ctx.reducible for var, _ in target.cells
    ):
        return None
    old, new = _fetched(ctx, node)
    frame.fetches = (frame.fetches or 0) + 1
    return old if node.gives_old_value else new


def _capture(ctx: Context, node: syntax.Block) -> bool:
    """OpenMP's `{ v = a[i]; a[i] += x; }`, in either order. For other blocks, does nothing."""
    match node.body:
        case [syntax.Evaluate(syntax.Assign() as first), syntax.Evaluate(syntax.Assign() as second)]:
            pass
        case _:
            return False
    for copy, update in ((first, second), (second, first)):
        with ctx.unevaluated():
            source, target, kept = map(ctx.evaluate, (copy.value, update.target, copy.target))
            expressions.discard(ctx, update)
            inputs = effects.read(ctx.block)
        if copy.op or source != target or not isinstance(kept, Place):
            continue
        if copy is first and not inputs.isdisjoint(cell.var for cell in kept.cells):
            raise SourceError(
                "this update cannot be done as one atomic operation", update.span, "use atomicCAS"
            )
        old, new = _fetched(ctx, update)
        memory.write(ctx, ctx.evaluate(copy.target), old if copy is first else new, copy.span)
        return True
    return False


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
                    raise SourceError(_NOT_AS_ONE, node.body[number].span, _CAPTURES)


def _may_meet(a: ir.Expr | None, b: ir.Expr | None) -> bool:
    return not (isinstance(a, ir.Const) and isinstance(b, ir.Const)) or a.value == b.value


def _update(ctx: Context, store: ir.Store, read_before: set[ir.Var]) -> list[ir.Atomic]:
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
