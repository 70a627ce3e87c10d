"""What is known of an integer: its least and greatest value, and whether it is data or counts elements."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from kbuild import ir
from kbuild.ir import build, effects, walk

# An index times a number with a larger odd factor is taken for a hash.
MAX_ODD_FACTOR = 2**12
# No tile or offset is as large as this.
MAX_CONSTANT = 2**28


class Origin(IntEnum):
    SIZE = 0
    """Sizes and constants."""
    INDEX = 1
    """Also the numbers of iterations, threads and groups. Arithmetic on either is taken not to overflow."""
    DATA = 2


class Known(NamedTuple):
    origin: Origin
    low: int
    high: int

    def fits(self, type: ir.Type) -> bool:
        return type.limits[0] <= self.low and self.high <= type.limits[1]

    def may_be(self, number: int) -> bool:
        return self.low <= number <= self.high

    def within(self, type: ir.Type) -> "Known":
        """The result of arithmetic in that type, where this is the exact one."""
        if self.fits(type):
            return self
        if self.origin == Origin.DATA or not type.is_signed:
            return anything(type, self.origin)
        return Known(self.origin, max(self.low, type.limits[0]), min(self.high, type.limits[1]))


@cache
def anything(type: ir.Type, origin: Origin = Origin.DATA) -> Known:
    return Known(Origin.DATA, 0, 0) if type.is_float else Known(origin, *type.limits)


def constant(value: int) -> Known:
    return Known(Origin.SIZE if abs(value) < MAX_CONSTANT else Origin.DATA, value, value)


def exact(op: str, a: Known, b: Known, type: ir.Type) -> Known:
    """Of a binary operation, or `min` or `max`, before any overflow."""
    origin = max(a.origin, b.origin)
    is_count = b.low >= 0 and b.high < type.bits
    if op == "+":
        return Known(origin, a.low + b.low, a.high + b.high)
    if op == "-":
        return Known(origin, a.low - b.high, a.high - b.low)
    if op == "*":
        is_hash = a.origin == b.origin == Origin.INDEX or _scatters(a) or _scatters(b)
        ends = [x * y for x in a[1:] for y in b[1:]]
        return Known(Origin.DATA if is_hash else origin, min(ends), max(ends))
    if op in ("<<", ">>") and is_count:
        ends = [x << y if op == "<<" else x >> y for x in a[1:] for y in b[1:]]
        known = Known(origin, min(ends), max(ends))
        return known if known.fits(type) else known._replace(origin=Origin.DATA)
    if op == "<<":
        return Known(Origin.DATA, -1 << type.bits, 1 << type.bits)
    if op in ("min", "max"):
        choose = min if op == "min" else max
        return Known(origin, choose(a.low, b.low), choose(a.high, b.high))
    if op == "/" and b.low >= 0:
        return Known(origin, min(a.low, 0) // max(b.low, 1), max(a.high, 0) // max(b.low, 1))
    if op == "%":
        most = max(-b.low, b.high, 1) - 1
        return Known(origin, max(min(a.low, 0), -most), min(max(a.high, 0), most))
    if op == "&" and max(a.low, b.low) >= 0:
        return Known(origin, 0, min(one.high for one in (a, b) if one.low >= 0))
    return anything(type, origin)


def _scatters(factor: Known) -> bool:
    return factor.low == factor.high != 0 and abs(factor.low) // (factor.low & -factor.low) > MAX_ODD_FACTOR


def passes_subscript_on(expr: ir.Expr) -> bool:
    """Whether, if it is part of a subscript's arithmetic, its operands are too."""
    if type(expr) is ir.Binary:
        return expr.op in ("+", "-", "*", "<<")
    if type(expr) is ir.Cast:
        return expr.type.is_signed and build.holds(expr.type, expr.operand.type)
    return type(expr) in (ir.Select, ir.Call) and expr.type.is_integer


class Uses(NamedTuple):
    """Of the variables of some statements."""

    subscripts: set[ir.Var]
    """Those whose values are terms or factors of a subscript."""
    counters: set[ir.Var]
    """Those that are only ever added to, and that a subscript or a loop's condition reads."""
    changing: set[ir.Var]
    """Those that are set in several places."""


def uses(body: list[ir.Stmt], *, returns_subscript: bool = False) -> Uses:
    subscripts: set[ir.Var] = set()
    tested: set[ir.Var] = set()
    stepped: set[ir.Var] = set()
    replaced: set[ir.Var] = set()
    changing: set[ir.Var] = set()
    for stmt in reversed(walk.statements(body)):
        parts = [load.index for load in walk.loads(*walk.own_expressions(stmt)) if load.index]
        if isinstance(stmt, (ir.Store, ir.Atomic)) and stmt.index:
            parts.append(stmt.index)
        elif isinstance(stmt, (ir.Declare, ir.Store, ir.Atomic)) and stmt.value:
            var = stmt.var
            if var in stepped or var in replaced or isinstance(stmt, ir.Atomic):
                changing.add(var)
            if not isinstance(stmt, ir.Declare):
                (stepped if _is_step(stmt) else replaced).add(var)
            parts += [stmt.value] * (var in subscripts)
        elif isinstance(stmt, ir.Loop):
            tested |= effects.own_reads(stmt)
        elif isinstance(stmt, ir.Return) and returns_subscript:
            parts.append(stmt.value)
        subscripts.update(_terms(parts))
    return Uses(subscripts, (stepped - replaced) & (subscripts | tested), changing | stepped)


def _is_step(stmt: ir.Store | ir.Atomic) -> bool:
    value = stmt.value
    return isinstance(value, ir.Binary) and value.op in ("+", "-") and value.left == build.target(stmt)


def _terms(parts: Sequence[ir.Expr]) -> Iterator[ir.Var]:
    pending = list(parts)
    while pending:
        part = pending.pop()
        if type(part) is ir.Load and part.index is None:
            yield part.var
        elif passes_subscript_on(part):
            pending += walk.operands(part)
