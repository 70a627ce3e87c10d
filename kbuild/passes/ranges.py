"""How many iterations a loop can have: exactly, or at most, as a number or as a value the host knows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kbuild import ir
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.scalars import HostScalars, returned

Linear = dict[ir.Expr | None, int]
"""A sum of multiples of expressions that are not sums themselves. None stands for the number 1."""

# Each min, max and ?: doubles the search for a bound.
MAX_STEPS = 400


@dataclass(frozen=True)
class Range:
    exact: ir.Expr | None
    """The count itself, if it is a constant or the host knows it."""
    limit: int | None
    """A number that it never exceeds."""
    ceiling: ir.Expr | None
    """The best of the above, or else a value that the host knows and that it never exceeds."""


class Ranges:
    """Answers for the loops of one nest."""

    def __init__(self, nest: ir.Parallel, host: HostScalars) -> None:
        self.nest = nest
        self.host = host
        self.definitions: dict[ir.Var, ir.Expr] | None = None
        self.counts: dict[ir.Var, ir.Expr] = {}
        self.steps = 0

    def of(self, count: ir.Expr) -> Range:
        if not isinstance(count, ir.Const):
            count = self._expanded(count)
            linear = as_linear(count)
            if linear.keys() <= {None}:
                count = build.const(linear.get(None, 0), ir.I64)
        if isinstance(count, ir.Const):
            return Range(count, max(0, int(count.value)), count)
        exact = count if self.host.knows(count) else None
        limit = self._search(linear, lambda term: False)
        if isinstance(limit, ir.Const):
            return Range(exact, max(0, int(limit.value)), exact or limit)
        return Range(exact, None, exact or self._search(linear, self.host.knows))

    def _expanded(self, expr: ir.Expr) -> ir.Expr:
        """The expression with each variable that has one fixed value replaced by it."""
        if all(load.var in self.host.names for load in walk.loads(expr)):
            return expr
        if self.definitions is None:
            self.definitions = {}
            self._collect(self.definitions)
        return rewrite.substitute(expr, self.definitions)

    def _collect(self, definitions: dict[ir.Var, ir.Expr]) -> None:
        changing = effects.written([self.nest])
        for stmt in walk.statements([self.nest]):
            if isinstance(stmt, ir.Parallel):
                self.counts[stmt.index] = rewrite.substitute(stmt.count, definitions)
            elif isinstance(stmt, ir.Declare) and stmt.value is not None and stmt.var not in changing:
                value = rewrite.substitute(stmt.value, definitions)
                if not effects.reads(value, changing) and _is_small(value):
                    definitions[stmt.var] = value

    def _search(self, linear: Linear, is_known: Callable[[ir.Expr], bool]) -> ir.Expr | None:
        self.steps = 0
        return self._bound(linear, is_known)

    def _bound(self, linear: Linear, is_known: Callable[[ir.Expr], bool]) -> ir.Expr | None:
        """An upper bound made only of known terms."""
        self.steps += 1
        unknown = [term for term in linear if term is not None and not is_known(term)]
        if not unknown:
            return _expression(linear)
        if self.steps > MAX_STEPS:
            return None
        # Indices go last, since the other terms may cancel them.
        term = min(unknown, key=lambda term: isinstance(term, ir.Load))
        factor = linear[term]
        rest = _add(linear, {term: factor}, -1)

        def instead(value: ir.Expr, slack: Linear | None = None) -> ir.Expr | None:
            return self._bound(_add(_add(rest, as_linear(value), factor), slack or {}, abs(factor)), is_known)

        match term:
            case ir.Builtin(name="min" | "max"):
                either = (term.name == "min") == (factor > 0)
                return (_least if either else _greatest)([instead(arg) for arg in term.args])
            case ir.Select():
                slack = _slack(term.condition)
                arms = (term.then, slack), (term.otherwise, _add({}, slack, -1))
                return _greatest([_least([instead(arm), instead(arm, spare)]) for arm, spare in arms])
            case ir.Call() if value := returned(term):
                return instead(value)
            case ir.Load(var=index) if index in self.counts:
                return instead(build.arithmetic("-", self.counts[index], 1) if factor > 0 else build.ZERO)
            case ir.Binary(right=ir.Const(value=int(number))) if factor > 0 and number > 0:
                if term.op in ("%", "&"):
                    return instead(build.const(number - (term.op == "%"), ir.I64))
                if term.op in ("/", ">>") and (top := self._bound(as_linear(term.left), is_known)):
                    return instead(build.arithmetic(term.op, top, number))
        return None


def _is_small(expr: ir.Expr) -> bool:
    return all(position < MAX_STEPS // 4 for position, _ in enumerate(walk.subexpressions(expr)))


def _add(a: Linear, b: Linear, factor: int) -> Linear:
    total = dict(a)
    for term, multiple in b.items():
        total[term] = total.get(term, 0) + factor * multiple
    return {term: multiple for term, multiple in total.items() if multiple}


def as_linear(expr: ir.Expr) -> Linear:
    match expr:
        case ir.Const():
            return {None: int(expr.value)}
        case ir.Cast() if expr.operand.type.is_integer and expr.type.size_bytes >= 4:
            return as_linear(expr.operand)
        case ir.Unary(op="-"):
            return _add({}, as_linear(expr.operand), -1)
        case ir.Binary(
            "+", ir.Binary("/", value, ir.Const(value=int(step))), ir.Cast(ir.Binary(">", rest, zero))
        ) if rest == build.arithmetic("%", value, step) and zero == build.const(0, zero.type):
            # This is how the count of a loop with a step rounds up.
            return as_linear(
                build.arithmetic("/", build.arithmetic("+", build.cast(value, ir.I64), step - 1), step)
            )
        case ir.Binary(op="+" | "-"):
            return _add(as_linear(expr.left), as_linear(expr.right), 1 if expr.op == "+" else -1)
        case (
            ir.Binary(op="*", left=ir.Const(value=factor), right=other)
            | ir.Binary(op="*", left=other, right=ir.Const(value=factor))
        ):
            return _add({}, as_linear(other), int(factor))
        case ir.Binary(op="/", right=ir.Const(value=divisor)):
            if (dividend := as_linear(expr.left)).keys() <= {None}:
                return as_linear(build.arithmetic("/", dividend.get(None, 0), int(divisor)))
    return {expr: 1}


def _slack(condition: ir.Expr) -> Linear:
    """Something that is not negative where the condition holds, and not positive where it does not."""
    if isinstance(condition, ir.Binary) and condition.left.type.is_integer:
        sign = {">": 1, ">=": 1, "<": -1, "<=": -1}.get(condition.op, 0)
        return _add({}, _add(as_linear(condition.left), as_linear(condition.right), -1), sign)
    return {}


def _expression(linear: Linear) -> ir.Expr:
    total: ir.Expr = build.const(linear.get(None, 0), ir.I64)
    for term, multiple in linear.items():
        if term is not None:
            total = build.arithmetic("+", build.arithmetic("*", build.cast(term, ir.I64), multiple), total)
    return total


def extreme(name: str, values: Iterable[ir.Expr]) -> ir.Expr:
    """The `min` or `max` of integers, as an i64."""
    first, *others = dict.fromkeys(build.cast(value, ir.I64) for value in values)
    for other in others:
        first = build.builtin(name, (first, other), ir.I64)
    return first


def _least(bounds: list[ir.Expr | None]) -> ir.Expr | None:
    found = [bound for bound in bounds if bound is not None]
    return extreme("min", found) if found else None


def _greatest(bounds: list[ir.Expr | None]) -> ir.Expr | None:
    found = [bound for bound in bounds if bound is not None]
    return extreme("max", found) if len(found) == len(bounds) else None
