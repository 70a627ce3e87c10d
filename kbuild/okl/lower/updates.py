"""Recognises statements that fold a value into a place: `s += x`, `m = fmax(m, x)`, `if (x > m) m = x`."""

import math
from collections.abc import Iterator
from dataclasses import replace

from kbuild.core.dtypes import DTYPES
from kbuild.okl import build, ir, walk
from kbuild.okl.lower import edits
from kbuild.okl.lower.ranges import as_linear

_OPERATIONS = {
    **{op: op for op in ("+", "*", "&", "|", "^", "min", "max")},
    "-": "+",
    "&&": "&",
    "||": "|",
    "fmin": "min",
    "fmax": "max",
}
_UNCHANGED = ""


def identity(op: str, type: str) -> ir.Const:
    """The value that changes nothing when it is folded in."""
    if type in build.FLOATS:
        return ir.Const({"+": -0.0, "*": 1.0, "min": math.inf, "max": -math.inf}[op], type)
    low, high = (0, 1) if type == "bool" else DTYPES[type].limits
    return build.const({"*": 1, "&": -1, "min": high, "max": low}.get(op, 0), type)


def update_operation(stmt: ir.Stmt, var: ir.Var) -> str | None:
    """The operation by which the statement updates the variable, if it uses the variable for nothing else."""
    if isinstance(stmt, ir.Atomic) and stmt.var is var:
        stmt = edits.as_store(stmt)
    elif isinstance(stmt, ir.If) and not stmt.otherwise and len(stmt.then) == 1:
        store = stmt.then[0]
        if isinstance(store, ir.Store) and store.var is var:
            old = ir.Load(var, store.index, var.type)
            stmt = replace(store, value=ir.Select(stmt.condition, store.value, old, var.type))
    if not isinstance(stmt, ir.Store) or stmt.var is not var or edits.reads(stmt.index, {var}):
        return None
    op = _operation(stmt.value, ir.Load(var, stmt.index, var.type))
    return op if op and (var.type != "bool" or op in "&|") else None


def reduction_operation(body: list[ir.Stmt], var: ir.Var) -> str | None:
    """The one operation by which the statements update the variable, if that is their only use of it."""

    def uses(block: list[ir.Stmt]) -> Iterator[str | None]:
        for stmt in block:
            if op := update_operation(stmt, var):
                yield op
            elif var in walk.targets(stmt) or var in edits.own_reads(stmt):
                yield None
            else:
                for inner in walk.blocks(stmt):
                    yield from uses(inner)

    operations = set(uses(body))
    return operations.pop() if len(operations) == 1 else None


def _operation(value: ir.Expr, place: ir.Load) -> str | None:
    if value == place:
        return _UNCHANGED
    if isinstance(value, ir.Select):
        return _choice(value, place)
    operands = walk.operands(value)
    holders = [position for position, operand in enumerate(operands) if edits.reads(operand, {place.var})]
    if len(holders) != 1:
        return None
    inner = _operation(operands[holders[0]], place)
    match value:
        case ir.Cast():
            return inner if _keeps_enough(value.type, place.type) else None
        case ir.Binary(op="!=", right=ir.Const(value=0)) if place.type == "bool":
            return inner if inner == "|" else None
        case ir.Binary(op="-") if holders != [0]:
            return None
        case ir.Binary(op="&&" | "||") if place.type != "bool":
            return None
        case ir.Builtin(name="fma"):
            op = "+" if holders == [2] else None
        case ir.Binary(op=name) | ir.Builtin(name=name):
            op = _OPERATIONS.get(name)
        case _:
            return None
    # As unsigned numbers, negative ones are in another order.
    if op in ("min", "max") and value.type in build.UNSIGNED and place.type in build.SIGNED:
        return None
    return op if inner in (op, _UNCHANGED) else None


def _keeps_enough(through: str, type: str) -> bool:
    """Whether a running value of `type` may pass through another type, and the updates still be reordered."""
    if type in build.FLOATS or through in build.FLOATS:
        return type in build.FLOATS and through in build.FLOATS
    return build.SIZE_BYTES[through] >= build.SIZE_BYTES[type]


def _choice(choice: ir.Select, place: ir.Load) -> str | None:
    """`a > b ? a : b` and its mirror images, where one of the two is the place."""
    test, arms = choice.condition, (choice.then, choice.otherwise)
    if not isinstance(test, ir.Binary) or test.op not in ("<", "<=", ">", ">="):
        return None
    if place not in arms or sum(edits.reads(arm, {place.var}) for arm in arms) != 1:
        return None
    if arms not in ((test.left, test.right), (test.right, test.left)):
        return None
    return "max" if (test.op[0] == ">") == (choice.then == test.left) else "min"


def picks_iterations(condition: ir.Expr, varying: set[ir.Var]) -> bool:
    """Whether a condition may single out an iteration, as `i == 0` does and `i < n` does not."""
    return edits.reads(condition, varying) and any(
        (isinstance(node, ir.Binary) and node.op in ("==", "!=")) or _is_data(node)
        for node in walk.subexpressions(condition)
    )


def _is_data(node: ir.Expr) -> bool:
    return isinstance(node, ir.Load) and (node.index is not None or node.type not in build.INTEGERS)


def common_stores(body: list[ir.Stmt], varying: set[ir.Var]) -> Iterator[ir.Stmt]:
    """The statements that store, and that are under no condition which picks iterations."""
    for stmt in body:
        if walk.targets(stmt):
            yield stmt
        elif not (isinstance(stmt, ir.If) and picks_iterations(stmt.condition, varying)):
            for block in walk.blocks(stmt):
                yield from common_stores(block, varying)


class _Crowd:
    """Finds the statements that more than one iteration of a loop may run."""

    def __init__(self, body: list[ir.Stmt], index: ir.Var, varying: set[ir.Var]) -> None:
        self.varying = varying
        self.distinct = {index}
        """Variables that have another value in each iteration."""
        stored = walk.written(body)
        for stmt in walk.statements(body):
            match stmt:
                case ir.Declare(var, value) if value and var not in stored and self._is_distinct(value):
                    self.distinct.add(var)

    def statements(self, body: list[ir.Stmt]) -> Iterator[ir.Stmt]:
        for stmt in body:
            yield stmt
            blocks = walk.blocks(stmt)
            if isinstance(stmt, ir.If) and self._picks_one(stmt.condition):
                blocks = (stmt.otherwise,)
            elif isinstance(stmt, ir.If) and self._picks_one(build.unary("!", stmt.condition)):
                blocks = (stmt.then,)
            for block in blocks:
                yield from self.statements(block)

    def _picks_one(self, condition: ir.Expr) -> bool:
        match condition:
            case ir.Binary(op="&&"):
                return self._picks_one(condition.left) or self._picks_one(condition.right)
            case ir.Binary(op="==") if condition.left.type in build.INTEGERS:
                return self._is_distinct(build.binary("-", condition.left, condition.right))
        return False

    def _is_distinct(self, value: ir.Expr) -> bool:
        """Whether it is a multiple of a distinct variable, plus what all iterations share."""
        if value.type not in build.INTEGERS:
            return False
        match [term for term, times in as_linear(value).items() if times and edits.reads(term, self.varying)]:
            case [ir.Load(var=var)]:
                return var in self.distinct
        return False


def with_atomic_totals(body: list[ir.Stmt], loop: ir.Parallel) -> list[ir.Stmt]:
    """Makes `total[0] += x` atomic where all iterations of the loop around `body` update one element."""
    spaces = edits.MEMORY if loop.kind == "inner" else ("global",)
    stores = [
        stmt for stmt in walk.statements(body) if isinstance(stmt, ir.Store) and stmt.var.space in spaces
    ]
    atomics = {id(store): atomic for store in stores if (atomic := _as_atomic(store))}
    if not atomics:
        return body
    own_spaces = ("exclusive",) if loop.kind == "inner" else ("exclusive", "shared")
    varying = edits.dependents(
        body, [loop.index, *(var for var in walk.read(body) if var.space in own_spaces)]
    )
    own = edits.declared(body)
    contended = {
        id(stmt)
        for stmt in _Crowd(body, loop.index, varying).statements(body)
        if id(stmt) in atomics
        and (atomic := atomics[id(stmt)]).var not in own
        and not (loop.axis in atomic.var.axes or edits.reads(atomic.index, varying))
    }

    def block(stmts: list[ir.Stmt]) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for stmt in stmts:
            stmt = edits.with_private_step(stmt) if isinstance(stmt, ir.Loop) else stmt
            result.append(atomics[id(stmt)] if id(stmt) in contended else walk.map_blocks(stmt, block))
        return result

    return block(body) if contended else body


def _as_atomic(store: ir.Store) -> ir.Atomic | None:
    var, value = store.var, store.value
    value = value.operand if isinstance(value, ir.Cast) else value
    wide = build.promoted(var.type)
    if not isinstance(value, (ir.Binary, ir.Builtin)) or not _keeps_enough(value.type, wide):
        return None
    name = value.op if isinstance(value, ir.Binary) else value.name
    if name not in _OPERATIONS or (name in ("min", "max", "&&", "||") and value.type != wide):
        return None
    old = build.cast(build.cast(ir.Load(var, store.index, var.type), wide), value.type)
    left, right = walk.operands(value)
    if right == old and name != "-":
        left, right = right, left
    if left != old or edits.reads(right, {var}):
        return None
    op = "-" if name == "-" else _OPERATIONS[name]
    return ir.Atomic(op, var, store.index, build.cast(right, wide), store.span)
