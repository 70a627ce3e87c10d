"""Checks the rules that `nodes` states. A breach is a fault of the compiler, never of the user's source."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, assert_never

from kbuild import ir
from kbuild.ir import build, maths, tiles, walk


class InvalidIR(Exception):
    pass


class _Where(NamedTuple):
    level: str
    """`host`, `function`, or within a nest or a launch `group` or `thread`."""
    returns: ir.Type | None = None
    in_loop: bool = False
    in_parallel: bool = False


FORMS: dict[str, Callable[[ir.Stmt, _Where], bool]] = {
    "loop nest in host code": lambda stmt, where: isinstance(stmt, ir.Parallel) and where.level == "host",
    "@outer loop": lambda stmt, _: isinstance(stmt, ir.Parallel) and stmt.kind == "outer",
    "@inner loop": lambda stmt, _: isinstance(stmt, ir.Parallel) and stmt.kind == "inner",
    "barrier": lambda stmt, _: isinstance(stmt, ir.Barrier),
    "barrier in a parallel loop": lambda stmt, where: isinstance(stmt, ir.Barrier) and where.in_parallel,
    "reduction": lambda stmt, _: isinstance(stmt, ir.Reduce),
    "exclusive variable": lambda stmt, _: isinstance(stmt, ir.Declare) and stmt.var.space == "exclusive",
    "shared declaration": lambda stmt, _: isinstance(stmt, ir.Declare) and stmt.var.space == "shared",
    "launch without a grid": lambda stmt, _: isinstance(stmt, ir.Launch) and not stmt.grid,
}
"""What a pass may promise to remove."""


def verify(procedure: ir.Procedure, removed: Sequence[str] = (), stage: str = "invalid IR") -> None:
    verifier = _Verifier(removed, stage, procedure)
    verifier.block(procedure.body, set(procedure.params), _Where("host"))
    for function in walk.functions(procedure.body):
        verifier.block(function.body, set(function.params), _Where("function", function.type))
        verifier.expect(
            walk.contains(function.body[-1:], ir.Return), f"'{function.name}' must end by returning"
        )


class _Verifier:
    def __init__(self, removed: Sequence[str], stage: str, procedure: ir.Procedure) -> None:
        self.removed, self.stage = removed, stage
        self.span, self.arguments = procedure.span, procedure.params

    def expect(self, holds: bool, rule: str) -> None:
        if not holds:
            raise InvalidIR(f"{self.stage}: {self.span.file}:{self.span.line}: {rule}")

    def block(self, body: Iterable[ir.Stmt], outer: set[ir.Var], where: _Where) -> None:
        scope = set(outer)
        for stmt in body:
            self.span = stmt.span
            for form in self.removed:
                self.expect(not FORMS[form](stmt, where), f"no {form} may be left")
            self.expressions(walk.own_expressions(stmt), scope, where)
            self.statement(stmt, scope, where)

    def statement(self, stmt: ir.Stmt, scope: set[ir.Var], where: _Where) -> None:
        if isinstance(stmt, (ir.If, ir.Loop, ir.Require)):
            self.expect(stmt.condition.type == ir.BOOL, "a condition must be bool")
        match stmt:
            case ir.Declare(var, value):
                self.expect(var not in scope, f"'{var.name}' is declared already")
                is_local = var.space in ("private", "exclusive", "shared")
                is_hosts = (var.space, where.level) == ("param", "host")
                self.expect(is_local or is_hosts, f"a {var.space} variable cannot be declared here")
                fits = value is None or (value.type == var.type and not var.shape)
                self.expect(fits, f"'{var.name}' cannot start with this value")
                scope.add(var)
            case ir.Store(var, index, value) | ir.Atomic(_, var, index, value):
                type = var.type if isinstance(stmt, ir.Atomic) else value.type
                self.expressions([ir.Load(var, index, type)], scope, where)
                self.expect(value.type in (type, type.promoted), f"'{var.name}' takes another operand type")
                is_set = var.space != "param" or (where.level == "host" and var not in self.arguments)
                self.expect(is_set and var.space != "constant", f"'{var.name}' is read-only here")
                if isinstance(stmt, ir.Atomic):
                    self.atomic(stmt, scope)
            case ir.Print(_, args):
                self.expect(where.level != "function", "a function does not print")
                self.expect(all(_is_arithmetic(arg.type) for arg in args), "only promoted scalars print")
            case ir.TileOp(name, _, places):
                self.expect(where.level == "thread", "only a thread's code has operations on tiles")
                self.expect(name in tiles.OPERATIONS, f"there is no operation '{name}'")
                self.expect(all(one.index for one in places), "a place is an element of an array")
            case ir.If(_, then, otherwise):
                self.block(then, scope, where)
                self.block(otherwise, scope, where)
            case ir.Loop(_, body, step):
                self.expect(all(isinstance(each, ir.Store) for each in step), "a step holds only stores")
                self.block(body, scope, where._replace(in_loop=True))
                self.block(step, scope, where)
            case ir.Parallel(_, index, count, body):
                self.expect(where.level != "function", "a function has no parallel loops")
                self.expect(index.type.is_integer and count.type.is_integer, "a loop counts in integers")
                level = "thread" if stmt.threads or where.level == "thread" else "group"
                self.block(body, scope | {index}, _Where(level, in_parallel=True))
            case ir.Launch(_, body):
                self.expect(where.level == "host", "only the host launches")
                self.expressions([*stmt.grid, *stmt.group.extents], scope, where)
                passed = {var for var in scope if var.space in ("param", "global")}
                own = {*stmt.shared, *(loop.index for loop in stmt.loops)}
                self.block(body, passed | own, _Where("thread" if stmt.per_thread else "group"))
            case ir.Require():
                self.expect(where.level == "host", "only the host checks preconditions")
            case ir.Barrier():
                self.expect(where.level != "function", "a function has no barriers")
                items = stmt.items if isinstance(stmt, ir.Reduce) else ()
                self.expressions([build.load(var) for _, var in items], scope, where)
            case ir.Break():
                self.expect(where.in_loop, "a break needs a loop within the nearest parallel one")
            case ir.Return(value):
                self.expect(value.type == where.returns, "only a function returns, and in its own type")
            case _:
                assert_never(stmt)

    def atomic(self, stmt: ir.Atomic, scope: set[ir.Var]) -> None:
        if old := stmt.old:
            is_own = old in scope and old.space in ("private", "exclusive") and not old.shape
            self.expect(is_own and old.type == stmt.var.type, f"'{old.name}' cannot take the old value")
        is_swap = stmt.expected is None or (stmt.op, stmt.expected.type) == ("=", stmt.value.type)
        self.expect(is_swap, "only a store expects a value, and of its own type")

    def expressions(self, roots: Iterable[ir.Expr], scope: set[ir.Var], where: _Where) -> None:
        for expr in walk.subexpressions(*roots):
            types = [operand.type for operand in walk.operands(expr)]
            if isinstance(expr, ir.Load):
                self.expect(expr.var in scope or bool(expr.var.table), f"'{expr.var.name}' is not in scope")
            elif isinstance(expr, ir.Builtin) and expr.name in ir.HARDWARE:
                self.expect(where.level == "thread", f"only a thread's code has {expr.name}")
            if not _is_typed(expr, types):
                what = f"'{expr.var.name}'" if isinstance(expr, ir.Load) else type(expr).__name__
                self.expect(False, f"{what} with operands {types} cannot be {expr.type}")


def _is_typed(expr: ir.Expr, types: list[ir.Type]) -> bool:
    """`types` are its operands'."""
    result = expr.type
    match expr:
        case ir.Const(value):
            return result.is_float or result.limits[0] <= value <= result.limits[1]
        case ir.Load(var) if var.shape or var.space == "global":
            return len(types) == 1 and types[0].is_integer and result.element == var.type.element
        case ir.Load(var):
            return not types and result == var.type
        case ir.Unary(op) | ir.Binary(op):
            if op in ("!", "&&", "||") or (op in ("&", "|") and result == ir.BOOL):
                return {result, *types} == {ir.BOOL}
            is_matched = op in ("<<", ">>") or types[0] == types[-1]
            needs_integers = op in ("~", "%", "&", "|", "^", "<<", ">>")
            is_defined = _is_arithmetic(types[0]) and not (needs_integers and any(t.is_float for t in types))
            return is_matched and is_defined and result == (ir.BOOL if op in build.COMPARISONS else types[0])
        case ir.Select():
            return types == [ir.BOOL, result, result]
        case ir.Cast():
            return types[0].lanes == result.lanes
        case ir.Builtin(name) if name in maths.EXTRAS:
            return result.is_float and set(types) == {result}
        case ir.Builtin(name) if name in maths.BUILTINS:
            is_float = types in ([ir.F32] * maths.ARITIES[name], [ir.F64] * maths.ARITIES[name])
            return is_float and result == (ir.BOOL if name in maths.PREDICATES else types[0])
        case ir.Builtin("bitcast"):
            return [type.size_bytes for type in types] == [result.size_bytes]
        case ir.Builtin(name):
            return (name in ir.INTRINSICS or name in ir.HARDWARE) and types[:1] in ([], [result])
        case ir.Call(function):
            return types == [param.type for param in function.params] and result == function.type
        case ir.Pack():
            return types == [result.element] * result.lanes
        case ir.Lane(_, lane):
            return 0 <= lane < types[0].lanes and result == types[0].element
    assert_never(expr)


def _is_arithmetic(type: ir.Type) -> bool:
    return type.lanes == 1 and type == type.promoted
