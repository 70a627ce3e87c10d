"""Recognises statements that fold a value into a place: `s += x`, `m = fmax(m, x)`, `if (x > m) m = x`."""

import math
from collections.abc import Iterator
from dataclasses import replace

from kbuild import ir
from kbuild.ir import build, effects, walk

_OPERATIONS = {
    **{op: op for op in ("+", "*", "&", "|", "^", "min", "max")},
    "-": "+",
    "&&": "&",
    "||": "|",
    "fmin": "min",
    "fmax": "max",
}
_ONE_WAY = ("-", "/", "<<", ">>")
"""Updates by these may be reordered too, but the place must be on the left."""
ORDERINGS = ("<", "<=", ">", ">=")
UNCHANGED = ""


def identity(op: str, type: ir.Type) -> ir.Const:
    """The value that changes nothing when it is folded in."""
    if type.is_float:
        return ir.Const({"+": -0.0, "*": 1.0, "min": math.inf, "max": -math.inf}[op], type)
    low, high = type.limits
    return build.const({"*": 1, "&": -1, "min": high, "max": low}.get(op, 0), type)


def update_operation(stmt: ir.Stmt, var: ir.Var) -> str | None:
    """The operation by which the statement updates the variable, if it uses the variable for nothing else."""
    if isinstance(stmt, ir.Atomic) and stmt.var is var and not stmt.old:
        (stmt,) = build.as_stores(stmt)
    elif isinstance(stmt, ir.If) and not stmt.otherwise and len(stmt.then) == 1:
        store = stmt.then[0]
        if isinstance(store, ir.Store) and store.var is var:
            stmt = replace(store, value=ir.Select(stmt.condition, store.value, build.target(store), var.type))
    if not isinstance(stmt, ir.Store) or stmt.var is not var or effects.reads(stmt.index, {var}):
        return None
    op = folding(stmt.value, build.target(stmt))
    return op if op and (var.type != ir.BOOL or op in "&|") else None


def reduction_operation(body: list[ir.Stmt], var: ir.Var) -> str | None:
    """The one operation by which the statements update the variable, if that is their only use of it."""

    def uses(block: list[ir.Stmt]) -> Iterator[str | None]:
        for stmt in block:
            if op := update_operation(stmt, var):
                yield op
            elif var in effects.targets(stmt) or var in effects.own_reads(stmt):
                yield None
            else:
                for inner in walk.blocks(stmt):
                    yield from uses(inner)

    operations = set(uses(body))
    return operations.pop() if len(operations) == 1 else None


def folding(value: ir.Expr, place: ir.Load) -> str | None:
    """The one operation by which `value` folds others into the place's, or `UNCHANGED`."""
    if value == place:
        return UNCHANGED
    if isinstance(value, ir.Select):
        arms, extreme = {value.then, value.otherwise}, as_extreme(value)
        is_plain = place in arms and extreme and set(walk.operands(extreme)) == arms
        return folding(extreme, place) if extreme and is_plain else None
    operands = walk.operands(value)
    holders = [position for position, operand in enumerate(operands) if effects.reads(operand, {place.var})]
    if len(holders) != 1:
        return None
    inner = folding(operands[holders[0]], place)
    match value:
        case ir.Cast():
            return inner if _keeps_enough(value.type, place.type) else None
        case ir.Binary(op="!=", right=ir.Const(value=0)) if place.type == ir.BOOL:
            return inner if inner in ("|", "&") else None
        case ir.Binary(op="-") if holders != [0]:
            return None
        case ir.Binary(op="&&" | "||") if place.type != ir.BOOL:
            return None
        case ir.Builtin(name="fma"):
            op = "+" if holders == [2] else None
        case ir.Binary(op=name) | ir.Builtin(name=name):
            op = _OPERATIONS.get(name)
        case _:
            return None
    # As unsigned numbers, negative ones are in another order.
    if op in ("min", "max") and value.type.is_unsigned and place.type.is_signed:
        return None
    return op if inner in (op, UNCHANGED) else None


def _keeps_enough(through: ir.Type, type: ir.Type) -> bool:
    """Whether a running value of `type` may pass through another type, and the updates still be reordered."""
    if type.is_float or through.is_float:
        return type.is_float and through.is_float
    return through.size_bytes >= type.size_bytes


def as_extreme(choice: ir.Select) -> ir.Expr | None:
    """`a > b ? a : b` and its mirror images as `max(a, b)` or `min(a, b)`, also across conversions."""
    test = choice.condition
    if not isinstance(test, ir.Binary) or test.op not in ORDERINGS:
        return None

    def is_same(a: ir.Expr, b: ir.Expr) -> bool:
        return build.cast(a, b.type) == b or build.cast(b, a.type) == a

    for first, second in ((choice.then, choice.otherwise), (choice.otherwise, choice.then)):
        if is_same(first, test.left) and is_same(second, test.right):
            name = "max" if (test.op[0] == ">") == (first is choice.then) else "min"
            return build.cast(ir.Builtin(name, (test.left, test.right), test.left.type), choice.type)
    return None


def picks_iterations(condition: ir.Expr, varying: set[ir.Var]) -> bool:
    """Whether a condition may single out an iteration, as `i == 0` does and `i < n` does not."""
    return effects.reads(condition, varying) and any(
        (isinstance(node, ir.Binary) and node.op in ("==", "!=")) or _is_data(node)
        for node in walk.subexpressions(condition)
    )


def _is_data(node: ir.Expr) -> bool:
    return isinstance(node, ir.Load) and (node.index is not None or not node.type.is_integer)


def common_stores(body: list[ir.Stmt], varying: set[ir.Var]) -> Iterator[ir.Stmt]:
    """The statements that store, and that are under no condition which picks iterations."""
    for stmt in body:
        if effects.targets(stmt):
            yield stmt
        elif not (isinstance(stmt, ir.If) and picks_iterations(stmt.condition, varying)):
            for block in walk.blocks(stmt):
                yield from common_stores(block, varying)


def as_atomic(store: ir.Store) -> ir.Atomic | None:
    """`y = y op x` as an atomic, if several such updates give the same in any order."""
    var, value = store.var, store.value
    value = value.operand if isinstance(value, ir.Cast) else value
    wide = var.type.promoted
    if isinstance(value, ir.Call) and value.function.stands_for:
        value = ir.Builtin(value.function.stands_for, value.args, value.type)
    if not isinstance(value, (ir.Binary, ir.Builtin)) or not _keeps_enough(value.type, wide):
        return None
    name = value.op if isinstance(value, ir.Binary) else value.name
    if name not in (*_OPERATIONS, *_ONE_WAY):
        return None
    if value.type != wide and name in ("min", "max", "&&", "||", "/", ">>", "<<"):
        return None
    place = build.target(store)
    old = build.cast(build.cast(place, wide), value.type)
    left, right = walk.operands(value)
    if right == old and name not in _ONE_WAY:
        left, right = right, left
    if left != old or place in walk.loads(right):
        return None
    op = name if name in _ONE_WAY else _OPERATIONS[name]
    return ir.Atomic(op, var, store.index, build.cast(right, wide), store.span)
