"""How many iterations of a parallel loop run a statement: at most one, perhaps several, or surely several.

"Perhaps" is enough to make an update atomic. A refusal needs "surely", and so a witness: sizes for which
two iterations meet every condition around the statement, whatever the arrays hold.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from kbuild import ir
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.ranges import Linear, as_linear

# The witness tries the first few iterations, which is enough for `i > 0` and `i % 2 == 0`.
TRIED_ITERATIONS = 4
# It gives integer arguments multiples of this, which fills several groups and whose square fits an int.
TRIED_SIZE = 10_000


class Guard(NamedTuple):
    """A statement around another. `holds` is False in an `else`."""

    stmt: ir.If | ir.Loop | ir.Parallel
    holds: bool = True


Path = tuple[Guard, ...]


def with_paths(body: Iterable[ir.Stmt], path: Path = ()) -> Iterator[tuple[ir.Stmt, Path]]:
    for stmt in body:
        yield stmt, path
        if isinstance(stmt, (ir.If, ir.Loop, ir.Parallel)):
            for block in walk.blocks(stmt):
                is_else = isinstance(stmt, ir.If) and block is stmt.otherwise
                yield from with_paths(block, (*path, Guard(stmt, not is_else)))


def share_a_way(a: Path, b: Path) -> bool:
    """Whether one path begins with the other, so that no condition keeps their statements apart."""
    return all(x.stmt is y.stmt and x.holds == y.holds for x, y in zip(a, b, strict=False))


def conjuncts(condition: ir.Expr) -> list[ir.Expr]:
    match condition:
        case ir.Binary(op="&&"):
            return conjuncts(condition.left) + conjuncts(condition.right)
        case ir.Unary(op="!", operand=ir.Binary("||", left, right)):
            return conjuncts(build.unary("!", left)) + conjuncts(build.unary("!", right))
    return [condition]


def _conditions(guard: Guard) -> list[ir.Expr]:
    stmt = guard.stmt
    if isinstance(stmt, ir.Parallel):
        return [build.arithmetic("<", build.load(stmt.index), stmt.count)]
    return conjuncts(stmt.condition if guard.holds else build.unary("!", stmt.condition))


class Crowds:
    """Answers for the loops of one kernel. Most kernels ask nothing, so nothing is worked out ahead."""

    def __init__(self, kernel: ir.Procedure) -> None:
        self.kernel = kernel
        self.arguments = [var for var in kernel.params if var.space == "param" and var.type.is_integer]

    @cached_property
    def paths(self) -> dict[ir.Var, Path]:
        """By its index, which later passes keep, the way into each parallel loop's body."""
        found = with_paths(self.kernel.body)
        return {stmt.index: (*path, Guard(stmt)) for stmt, path in found if isinstance(stmt, ir.Parallel)}

    @cached_property
    def stores(self) -> Counter[ir.Var]:
        return Counter(var for stmt in walk.statements(self.kernel.body) for var in effects.targets(stmt))

    @cached_property
    def first_values(self) -> dict[ir.Var, ir.Expr]:
        statements = walk.statements(self.kernel.body)
        return {stmt.var: stmt.value for stmt in statements if isinstance(stmt, ir.Declare) and stmt.value}

    @cached_property
    def order(self) -> dict[ir.Var, int]:
        return {var: position for position, var in enumerate(self.first_values)}

    @cached_property
    def sums(self) -> dict[ir.Var, Linear]:
        """The integer variables that never change, in terms of what is not such a variable."""
        found: dict[ir.Var, Linear] = {}
        for var, value in self.first_values.items():
            if var.type.is_integer and not self.stores[var]:
                found[var] = _expanded(value, found)
        return found

    def counters(self, body: list[ir.Stmt]) -> set[ir.Var]:
        """The variables that count the loops among the statements, but for loops of one iteration."""
        found: set[ir.Var] = set()
        for stmt in walk.statements(body):
            if isinstance(stmt, ir.Loop):
                found.update(store.var for store in stmt.step)
            elif isinstance(stmt, ir.Parallel) and not runs_once(stmt.count):
                found.add(stmt.index)
        return found

    def at_most_one(self, path: Path, index: ir.Var, varying: set[ir.Var], counters: set[ir.Var]) -> bool:
        """Whether a condition picks one value of `index`. `i == j` does not, if `j` is among `counters`."""
        tests = (test for guard in path if isinstance(guard.stmt, ir.If) for test in _conditions(guard))
        parts = (part for test in tests for part in conjuncts(self._meaning(test)))
        return any(self._picks_one(part, index, varying, counters) for part in parts)

    def _meaning(self, test: ir.Expr) -> ir.Expr:
        """`i == 0` for `is_first`, after `bool is_first = i == 0`."""
        if isinstance(test, ir.Load) and test.index is None and not self.stores[test.var]:
            return self.first_values.get(test.var, test)
        return test

    def _picks_one(self, test: ir.Expr, index: ir.Var, varying: set[ir.Var], counters: set[ir.Var]) -> bool:
        if not isinstance(test, ir.Binary) or not test.left.type.is_integer:
            return False
        if test.op not in ("==", "<", "<="):
            return False
        terms = _expanded(build.binary("-", test.left, test.right), self.sums)
        constant, factor = terms.pop(None, 0), terms.pop(build.load(index), 0)
        if not factor or any(effects.reads(term, varying) for term in terms):
            return False
        if test.op == "==":
            return all(abs(terms.get(build.load(var), 0)) != abs(factor) for var in counters)
        is_rest_positive = all(
            times > 0 and isinstance(term, ir.Load) and term.var in self.paths
            for term, times in terms.items()
        )
        return is_rest_positive and factor > 0 and factor + constant >= (test.op == "<=")

    def surely_several(self, path: Path, index: ir.Var, is_met: Callable[[ir.Expr], bool]) -> bool:
        """`path` leads on from the body of the loop of `index`. What `is_met` is taken to be true."""
        path = (*self.paths[index], *path)
        loops = [guard.stmt for guard in path if isinstance(guard.stmt, ir.Loop)]
        if any(effects.breaks_out(loop.body) for loop in loops):
            return False
        tests = [test for guard in path for test in _conditions(guard) if not is_met(test)]
        ranges = [guard.stmt.count for guard in path if isinstance(guard.stmt, ir.Parallel)]
        counters = {store.var for loop in loops for store in loop.step if self.stores[store.var] == 1}
        if any(self._is_switch(test, ranges, counters) for test in tests):
            return False
        needed = sorted(self._sources(tests) & self.order.keys(), key=self.order.__getitem__)
        known = [var for var in needed if var in counters or not self.stores[var]]

        def is_reached(iteration: int, arguments: list[ir.Var]) -> bool:
            numbers = {var: TRIED_SIZE * rank for rank, var in enumerate(arguments, 1)}
            values = self._values({**numbers, **dict.fromkeys(self.paths, 0), index: iteration}, known)
            return all(rewrite.substitute(test, values) == build.TRUE for test in tests)

        # Both orders, since a range may be the difference of two arguments.
        return any(
            sum(is_reached(iteration, arguments) for iteration in range(TRIED_ITERATIONS)) > 1
            for arguments in (self.arguments, self.arguments[::-1])
        )

    def _is_switch(self, test: ir.Expr, ranges: list[ir.Expr], counters: set[ir.Var]) -> bool:
        """Whether it is like `if (is_only_block)`, which the caller may set only for a single iteration."""
        reads = self._sources([test])
        return bool(reads) and reads.isdisjoint({*self.paths, *self._sources(ranges), *counters})

    def _sources(self, exprs: list[ir.Expr]) -> set[ir.Var]:
        found = {load.var for load in walk.loads(*exprs)}
        pending = list(found)
        while pending:
            if value := self.first_values.get(pending.pop()):
                new = {load.var for load in walk.loads(value)} - found
                found |= new
                pending += new
        return found

    def _values(self, numbers: dict[ir.Var, int], known: list[ir.Var]) -> dict[ir.Var, ir.Expr]:
        """The given variables, and the first values of those of `known` that follow from them."""
        values: dict[ir.Var, ir.Expr] = {var: build.const(n, var.type) for var, n in numbers.items()}
        for var in known:
            if isinstance(value := rewrite.substitute(self.first_values[var], values), ir.Const):
                values[var] = value
        return values


def runs_once(count: ir.Expr) -> bool:
    return isinstance(count, ir.Const) and count.value <= 1


def _expanded(value: ir.Expr, sums: dict[ir.Var, Linear]) -> Linear:
    total: Counter[ir.Expr | None] = Counter()
    for term, times in as_linear(value).items():
        parts = sums.get(term.var, {term: 1}) if isinstance(term, ir.Load) else {term: 1}
        total.update({part: times * factor for part, factor in parts.items()})
    return {term: times for term, times in total.items() if times}
