"""Guards the integer operations whose result a backend leaves open, unless their operands rule that out.

Compilers vectorise and strength-reduce subscripts only because they cannot overflow. So arithmetic on sizes
and indices stays as it is, as does that of a subscript which offsets or scales an index by data.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from operator import is_not

from kbuild import ir
from kbuild.core.errors import GENERATED, Span
from kbuild.core.instance import Instance
from kbuild.ir import build, rewrite, total, walk
from kbuild.ir.program import INT32_MAX, Machine
from kbuild.passes.analyses import integers
from kbuild.passes.analyses.integers import Known, Origin, anything

_SPAN = Span(GENERATED, 1, 1)
_NAMES = {"/": "divide", "%": "remainder", "<<": "shift_left", ">>": "shift_right"}
_Result = tuple[ir.Expr, Known]
_Versions = dict[tuple[ir.Function, tuple[Origin, ...], bool], tuple[ir.Function, Origin]]


def define_arithmetic(procedure: ir.Procedure, instance: Instance, machine: Machine) -> ir.Procedure:
    """No launch divides by 0, shifts too far, converts a float out of range or overflows on signed data."""
    definer = _Definer(procedure.body, machine, {})
    lengths = {axis for arg in instance.args for axis in arg.shape}
    scalars = {arg.name for arg in instance.args}
    for var in procedure.params:
        if var.name in instance.sizes and var.type.is_integer:
            known = anything(var.type, Origin.SIZE)
            definer.known[var] = (
                known if var.name in (*(scalars - lengths), *instance.strides) else known._replace(low=0)
            )
    return replace(procedure, body=definer.host(procedure.body))


class _Definer:
    """For a procedure, or for one version of a function."""

    def __init__(
        self, body: list[ir.Stmt], machine: Machine, versions: _Versions, *, in_subscript: bool = False
    ) -> None:
        self.machine, self.versions, self.returns_subscript = machine, versions, in_subscript
        self.uses = integers.uses(body, returns_subscript=in_subscript)
        self.known: dict[ir.Var, Known] = {}
        self.returned = Origin.SIZE

    def host(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        """Host code is only read: a plan has operations of its own."""
        result: list[ir.Stmt] = []
        for stmt in body:
            if isinstance(stmt, ir.Launch):
                result.append(self._launch(stmt))
            else:
                self._own(stmt)
                result.append(rewrite.map_blocks(stmt, self.host))
        return result

    def block(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        result = [rewrite.map_blocks(self._own(stmt), self.block) for stmt in body]
        return result if any(map(is_not, result, body)) else body

    def _own(self, stmt: ir.Stmt) -> ir.Stmt:
        if not (old := walk.own_expressions(stmt)):
            return stmt
        if isinstance(stmt, (ir.Atomic, ir.Print)):
            index = stmt.index if isinstance(stmt, ir.Atomic) else None
            return rewrite.map_own(stmt, lambda part: self.expr(part, part is index)[0])
        if isinstance(stmt, ir.TileOp):
            return rewrite.map_own(stmt, lambda part: self.expr(part, True)[0])
        var = stmt.var if isinstance(stmt, (ir.Declare, ir.Store)) else None
        is_subscript = var in self.uses.subscripts or (self.returns_subscript and type(stmt) is ir.Return)
        value, known = self.expr(old[-1], is_subscript)
        new = (*(self.expr(index, True)[0] for index in old[:-1]), value)
        if isinstance(stmt, ir.Parallel):
            self.known[stmt.index] = _index(stmt.index, known)
        elif isinstance(stmt, ir.Return):
            self.returned = max(self.returned, known.origin)
        elif var and len(old) == 1 and var not in self.uses.changing and var.space not in ir.MEMORY:
            is_late = isinstance(stmt, ir.Store)  # it is 0 until then
            self.known[var] = Known(known.origin, min(known.low, 0), max(known.high, 0)) if is_late else known
        elif var in self.uses.counters and isinstance(stmt, ir.Declare):
            origin = Origin.INDEX if is_subscript else max(known.origin, Origin.INDEX)
            self.known[stmt.var] = anything(stmt.var.type, origin)
        if not any(map(is_not, old, new)):
            return stmt
        return rewrite.map_own(stmt, lambda part: value if part is old[-1] else new[0])

    def _launch(self, launch: ir.Launch) -> ir.Launch:
        outside = dict(self.known)
        for loop in launch.loops:
            self.known[loop.index] = _index(loop.index, self.expr(loop.count, False)[1])
        for extent in launch.group.extents:
            if isinstance(extent, ir.Load):
                self.known[extent.var] = Known(Origin.SIZE, 1, launch.group.capacity)
        body, self.known = self.block(launch.body), outside
        return replace(launch, body=body)

    def expr(self, expr: ir.Expr, in_subscript: bool) -> _Result:
        result = expr.type
        if type(expr) is ir.Const:
            return expr, anything(result) if result.is_float else integers.constant(int(expr.value))
        if type(expr) is ir.Load and expr.index is None:
            return expr, self.known.get(expr.var) or anything(result)
        inner = type(expr) is ir.Load or (in_subscript and integers.passes_subscript_on(expr))
        old = walk.operands(expr)
        parts = [self.expr(operand, inner) for operand in old]
        new, given = tuple([part[0] for part in parts]), [part[1] for part in parts]
        if any(map(is_not, old, new)):
            expr = _with_operands(expr, new)
        if type(expr) is ir.Call:
            return self._call(expr, given, inner)
        if result.is_float or result.lanes > 1 or type(expr) in (ir.Load, ir.Lane):
            return expr, anything(result)
        origin = max((known.origin for known in given), default=Origin.INDEX)
        if result == ir.BOOL:
            return expr, anything(result, origin)
        match expr:
            case ir.Binary():
                return self._binary(expr, given[0], given[1], inner)
            case ir.Cast(operand) if operand.type.is_float:
                return self._converted(operand, result), anything(result)
            case ir.Cast() if given[0].fits(result):
                return expr, given[0]
            case ir.Select():
                _, a, b = given
                return expr, Known(max(a.origin, b.origin), min(a.low, b.low), max(a.high, b.high))
            case ir.Builtin("min" | "max" as name):
                return expr, integers.exact(name, given[0], given[1], result)
            case ir.Builtin("abs") | ir.Unary("-"):
                return self._negation(expr, new[0], given[0])
            case ir.Builtin(name, ()) if name in ir.HARDWARE:
                return expr, Known(Origin.INDEX, 0, INT32_MAX)
        return expr, anything(result, origin)

    def _wraps(self, exact: Known, type: ir.Type) -> bool:
        is_open = type.is_signed and not self.machine.wraps
        return is_open and exact.origin == Origin.DATA and not exact.fits(type)

    def _negation(self, expr: ir.Expr, operand: ir.Expr, known: Known) -> _Result:
        type, is_abs = expr.type, isinstance(expr, ir.Builtin)
        ends = (0, max(-known.low, known.high)) if is_abs else (-known.high, -known.low)
        exact = Known(known.origin, *ends)
        if self._wraps(exact, type):
            expr = ir.Call(_magnitude(type), (operand,), type) if is_abs else total.negated(operand)
        return expr, exact.within(type)

    def _binary(self, expr: ir.Binary, a: Known, b: Known, in_subscript: bool) -> _Result:
        op, type, operands = expr.op, expr.type, (expr.left, expr.right)
        exact = integers.exact(op, a, b, type)
        if op in total.DIVISIONS and (b.may_be(0) or (b.may_be(-1) and a.may_be(type.limits[0]))):
            return ir.Call(_division(op, type, b.low < 0), operands, type), exact
        if op in total.SHIFTS and not (b.low >= 0 and b.high < type.bits):
            return ir.Call(_shift(op, type, expr.right.type), operands, type), exact.within(type)
        if in_subscript and Origin.INDEX in (a.origin, b.origin):
            return expr, anything(type, Origin.INDEX) if exact.origin == Origin.DATA else exact.within(type)
        is_open = self._wraps(exact, type) and op in total.OVERFLOWING
        # C leaves any negative number shifted left open.
        if is_open or (op == "<<" and a.low < 0 and exact.origin == Origin.DATA and not self.machine.wraps):
            return total.wrapped(op, *operands), exact.within(type)
        return expr, exact.within(type)

    def _converted(self, value: ir.Expr, type: ir.Type) -> ir.Expr:
        wide = type.promoted
        is_native = (value.type, wide) in self.machine.saturating_casts
        value = (
            build.cast(value, wide) if is_native else ir.Call(_conversion(value.type, wide), (value,), wide)
        )
        for name, limit in zip(("max", "min"), type.limits if type != wide else (), strict=False):
            value = build.builtin(name, (value, build.const(limit)), ir.I32)
        return build.cast(value, type)

    def _call(self, call: ir.Call, given: list[Known], in_subscript: bool) -> _Result:
        """A helper may do a subscript's arithmetic at one call, and work on data at another."""
        function = call.function
        if function.stands_for:  # the maths library keeps within range
            return call, anything(call.type)
        key = function, tuple(known.origin for known in given), in_subscript
        if key not in self.versions:
            own = _Definer(function.body, self.machine, self.versions, in_subscript=in_subscript)
            own.known = {
                var: anything(var.type, one) for var, one in zip(function.params, key[1], strict=True)
            }
            body = own.block(function.body)
            made = [function, *(new for (old, _, _), (new, _) in self.versions.items() if old is function)]
            same = next((one for one in made if one.body == body), None)
            self.versions[key] = same or replace(function, body=body), own.returned
        version, origin = self.versions[key]
        return call if version is function else replace(call, function=version), anything(call.type, origin)


def _with_operands(expr: ir.Expr, new: tuple[ir.Expr, ...]) -> ir.Expr:
    """Without folding, which might give a node of another kind."""
    match expr:
        case ir.Binary():
            return ir.Binary(expr.op, new[0], new[1], expr.type)
        case ir.Cast() | ir.Unary():
            return replace(expr, operand=new[0])
    return rewrite.with_operands(expr, new)


def _index(var: ir.Var, count: Known) -> Known:
    return Known(Origin.INDEX, 0, min(max(count.high - 1, 0), var.type.limits[1]))


def _helper(name: str, types: tuple[ir.Type, ...], formula: Callable[..., ir.Expr]) -> ir.Function:
    params = tuple(ir.Var(letter, type) for letter, type in zip("ab", types, strict=False))
    value = formula(*map(build.load, params))
    return ir.Function(f"{name}_{types[0]}", params, value.type, _SPAN, [ir.Return(value, _SPAN)])


@cache
def _division(op: str, type: ir.Type, by_negative: bool) -> ir.Function:
    return _helper(_NAMES[op], (type, type), lambda a, b: total.divided(op, a, b, by_negative=by_negative))


@cache
def _shift(op: str, type: ir.Type, count: ir.Type) -> ir.Function:
    return _helper(_NAMES[op], (type, count), lambda a, b: total.shifted(op, a, b))


@cache
def _magnitude(type: ir.Type) -> ir.Function:
    return _helper("magnitude", (type,), total.magnitude)


@cache
def _conversion(source: ir.Type, type: ir.Type) -> ir.Function:
    return _helper(f"{type}_from", (source,), lambda a: total.saturated(a, type))
