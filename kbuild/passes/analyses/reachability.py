"""How many iterations of a parallel loop run a statement: at most one, perhaps several, or surely several.

"Perhaps" is enough to make an update atomic. A refusal needs "surely", and so a witness: sizes for which
two iterations meet every condition around the statement, whatever the arrays hold.
"""

from collections import Counter
from collections.abc import Callable
from functools import cached_property

from kbuild import ir
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.analyses.guards import Path, conjuncts, path_into, with_paths
from kbuild.passes.analyses.linear import Linear, add, as_linear

# The witness tries the first few iterations, which is enough for `i > 0` and `i % 2 == 0`.
TRIED_ITERATIONS = 4
# It gives integer arguments multiples of this, which fills several groups and whose square fits an int.
TRIED_SIZE = 10_000


class Reachability:
    """Answers for the loops of one launch. Most kernels ask nothing, so nothing is worked out ahead."""

    def __init__(self, procedure: ir.Procedure, launch: ir.Launch) -> None:
        self.body, self.launch = procedure.body, launch
        self.arguments = [var for var in procedure.params if var.space == "param" and var.type.is_integer]

    @cached_property
    def into_launch(self) -> Path:
        path = next(path for stmt, path in with_paths(self.body) if stmt is self.launch)
        return path + path_into(self.launch, self.launch.body)

    @cached_property
    def indices(self) -> set[ir.Var]:
        loops = (stmt for stmt in walk.statements(self.launch.body) if isinstance(stmt, ir.Parallel))
        return {loop.index for loop in loops} | {loop.index for loop in self.launch.loops}

    @cached_property
    def stores(self) -> Counter[ir.Var]:
        """How many statements change each variable after it has its first value."""
        statements = walk.statements(self.body)
        return Counter(var for stmt in statements if not _first_value(stmt) for var in effects.targets(stmt))

    @cached_property
    def first_values(self) -> dict[ir.Var, ir.Expr]:
        statements = walk.statements(self.body)
        return {effects.defined(stmt)[0]: value for stmt in statements if (value := _first_value(stmt))}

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
        tests = (test for guard in path if isinstance(guard.stmt, ir.If) for test in guard.conditions())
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
            times > 0 and isinstance(term, ir.Load) and term.var in self.indices
            for term, times in terms.items()
        )
        return is_rest_positive and factor > 0 and factor + constant >= (test.op == "<=")

    def surely_several(self, path: Path, index: ir.Var, is_met: Callable[[ir.Expr], bool]) -> bool:
        """`path` starts in the launch, and passes the loop of `index`. What `is_met` is taken to be true."""
        path = (*self.into_launch, *path)
        loops = [guard.stmt for guard in path if isinstance(guard.stmt, ir.Loop)]
        if any(effects.breaks_out(loop.body) for loop in loops):
            return False
        tests = [test for guard in path for test in guard.conditions() if not is_met(test)]
        ranges = [guard.stmt.count for guard in path if isinstance(guard.stmt, ir.Parallel)]
        counters = {store.var for loop in loops for store in loop.step if self.stores[store.var] == 1}
        if any(self._is_switch(test, ranges, counters) for test in tests):
            return False
        needed = sorted(self._sources(tests) & self.order.keys(), key=self.order.__getitem__)
        known = [var for var in needed if var in counters or not self.stores[var]]

        def is_reached(iteration: int, arguments: list[ir.Var]) -> bool:
            numbers = {var: TRIED_SIZE * rank for rank, var in enumerate(arguments, 1)}
            values = self._values({**numbers, **dict.fromkeys(self.indices, 0), index: iteration}, known)
            return all(rewrite.substitute(test, values) == build.TRUE for test in tests)

        # Both orders, since a range may be the difference of two arguments.
        return any(
            sum(is_reached(iteration, arguments) for iteration in range(TRIED_ITERATIONS)) > 1
            for arguments in (self.arguments, self.arguments[::-1])
        )

    def _is_switch(self, test: ir.Expr, ranges: list[ir.Expr], counters: set[ir.Var]) -> bool:
        """Whether it is like `if (is_only_block)`, which the caller may set only for a single iteration."""
        reads = self._sources([test])
        return bool(reads) and reads.isdisjoint({*self.indices, *self._sources(ranges), *counters})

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


def _first_value(stmt: ir.Stmt) -> ir.Expr | None:
    if isinstance(stmt, ir.Declare) or (isinstance(stmt, ir.Store) and stmt.initialises):
        return stmt.value
    return None


def _expanded(value: ir.Expr, sums: dict[ir.Var, Linear]) -> Linear:
    total: Linear = {}
    for term, times in as_linear(value).items():
        total = add(total, sums.get(term.var, {term: 1}) if isinstance(term, ir.Load) else {term: 1}, times)
    return total
