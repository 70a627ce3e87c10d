"""How many iterations a loop can have: exactly, or at most, as a number or as a value the host knows."""

from collections.abc import Callable, Iterable

from kbuild import ir
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.analyses import host_values
from kbuild.passes.analyses.linear import Linear, add, as_expression, as_linear

# Each min, max and ?: doubles the search for a bound.
MAX_STEPS = 400


class Ranges:
    """Answers for the loops of one nest."""

    def __init__(self, nest: ir.Parallel) -> None:
        self.nest = nest
        self.definitions: dict[ir.Var, ir.Expr] | None = None
        self.counts: dict[ir.Var, ir.Expr] = {}
        self.steps = 0

    def of(self, count: ir.Expr) -> ir.Trips:
        if not isinstance(count, ir.Const):
            count = self._expanded(count)
            linear = as_linear(count)
            if linear.keys() <= {None}:
                count = build.const(linear.get(None, 0), ir.I64)
        if isinstance(count, ir.Const):
            return ir.Trips(max(0, int(count.value)), count, exact=True)
        exact = count if host_values.is_known(count) else None
        limit = self._search(linear, lambda term: False)
        if isinstance(limit, ir.Const):
            return ir.Trips(max(0, int(limit.value)), exact or limit, bool(exact))
        return ir.Trips(None, exact or self._search(linear, host_values.is_known), bool(exact))

    def _expanded(self, expr: ir.Expr) -> ir.Expr:
        """The expression with each variable that has one fixed value replaced by it."""
        if all(load.var.space == "param" for load in walk.loads(expr)):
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
                if not effects.reads(value, changing) and walk.is_within(value, MAX_STEPS // 4):
                    definitions[stmt.var] = value

    def _search(self, linear: Linear, is_known: Callable[[ir.Expr], bool]) -> ir.Expr | None:
        self.steps = 0
        return self._bound(linear, is_known)

    def _bound(self, linear: Linear, is_known: Callable[[ir.Expr], bool]) -> ir.Expr | None:
        """An upper bound made only of known terms."""
        self.steps += 1
        unknown = [term for term in linear if term is not None and not is_known(term)]
        if not unknown:
            return as_expression(linear)
        if self.steps > MAX_STEPS:
            return None
        # Indices go last, since the other terms may cancel them.
        term = min(unknown, key=lambda term: isinstance(term, ir.Load))
        factor = linear[term]
        rest = add(linear, {term: factor}, -1)

        def instead(value: ir.Expr, slack: Linear | None = None) -> ir.Expr | None:
            return self._bound(add(add(rest, as_linear(value), factor), slack or {}, abs(factor)), is_known)

        match term:
            case ir.Builtin(name="min" | "max"):
                either = (term.name == "min") == (factor > 0)
                return (_least if either else _greatest)([instead(arg) for arg in term.args])
            case ir.Select():
                slack = _slack(term.condition)
                arms = (term.then, slack), (term.otherwise, add({}, slack, -1))
                return _greatest([_least([instead(arm), instead(arm, spare)]) for arm, spare in arms])
            case ir.Call() if value := host_values.returned(term):
                return instead(value)
            case ir.Load(var=index) if index in self.counts:
                return instead(build.arithmetic("-", self.counts[index], 1) if factor > 0 else build.ZERO)
            case ir.Binary(right=ir.Const(value=int(number))) if factor > 0 and number > 0:
                if term.op in ("%", "&"):
                    return instead(build.const(number - (term.op == "%"), ir.I64))
                if term.op in ("/", ">>") and (top := self._bound(as_linear(term.left), is_known)):
                    return instead(build.arithmetic(term.op, top, number))
        return None


def _slack(condition: ir.Expr) -> Linear:
    """Something that is not negative where the condition holds, and not positive where it does not."""
    if isinstance(condition, ir.Binary) and condition.left.type.is_integer:
        sign = {">": 1, ">=": 1, "<": -1, "<=": -1}.get(condition.op, 0)
        return add({}, add(as_linear(condition.left), as_linear(condition.right), -1), sign)
    return {}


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
