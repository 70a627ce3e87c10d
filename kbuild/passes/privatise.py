"""Moves variables that a parallel loop only uses as temporaries into it, so each iteration has its own.

C89 style declares everything at the top. A variable is a temporary of a loop when every read there follows
a write in the same iteration, and nothing reads the last value afterwards.
"""

from dataclasses import replace

from kbuild import ir
from kbuild.core.instance import Instance
from kbuild.ir import build, effects, rewrite, walk
from kbuild.ir.program import Machine
from kbuild.passes.analyses.dependence import dependents

WHOLE = None
Conditions = frozenset[object]
Later = tuple[list[ir.Stmt], ...]
"""The blocks that may run after a statement, in order."""


def privatise(procedure: ir.Procedure, instance: Instance, machine: Machine) -> ir.Procedure:
    """Each temporary of a parallel loop is declared inside it."""
    return replace(procedure, body=_block(procedure.body, (), procedure.body))


def _block(body: list[ir.Stmt], later: Later, kernel: list[ir.Stmt]) -> list[ir.Stmt]:
    result = list(body)
    for position, stmt in enumerate(body):
        if walk.contains([stmt], ir.Parallel):
            result[position] = _statement(stmt, body[:position], (body[position + 1 :], *later), kernel)
    return result


def _statement(stmt: ir.Stmt, earlier: list[ir.Stmt], later: Later, kernel: list[ir.Stmt]) -> ir.Stmt:
    if isinstance(stmt, ir.Parallel) and stmt.threads:
        return stmt
    if isinstance(stmt, ir.Parallel):
        fresh = {
            var: replace(var)
            for var in effects.escaping(stmt.body)
            if var.space == "private" and _is_temporary(var, stmt, earlier, later, kernel)
        }
        if fresh:
            declarations = [ir.Declare(var, None, stmt.span) for var in fresh.values()]
            stmt = replace(stmt, body=[*declarations, *rewrite.rename(stmt.body, fresh)])
            kernel = [*kernel, stmt]
    if isinstance(stmt, ir.Loop):
        later = ([*stmt.step, stmt], *later)
    elif isinstance(stmt, ir.Parallel):
        later = ([stmt], *later)
    return rewrite.map_blocks(stmt, lambda block: _block(block, later, kernel))


def _is_temporary(
    var: ir.Var, loop: ir.Parallel, earlier: list[ir.Stmt], later: Later, kernel: list[ir.Stmt]
) -> bool:
    if var.count is not None:
        if _is_used_only_here(var, loop, earlier, later):
            return True
        if _holds_more_than_scratch(var, loop, kernel):
            return False
    changing = effects.written(kernel)
    if _Liveness(var, changing).reads_old_value(loop.body):
        return False
    may_skip = False
    for block in later:
        liveness = _Liveness(var, changing)
        if liveness.reads_old_value(block):
            return False
        may_skip = may_skip or effects.breaks_out(block)
        if not may_skip and liveness.covers(WHOLE, frozenset()):
            break
    return True


def _is_used_only_here(array: ir.Var, loop: ir.Parallel, earlier: list[ir.Stmt], later: Later) -> bool:
    """Iterations are independent, so each can read only what it wrote itself."""
    is_local = any(isinstance(stmt, ir.Declare) and stmt.var is array for stmt in earlier)
    elsewhere = effects.mentioned(earlier + later[0])
    return is_local and array not in elsewhere and not walk.contains(loop.body, ir.Barrier)


def _holds_more_than_scratch(array: ir.Var, loop: ir.Parallel, kernel: list[ir.Stmt]) -> bool:
    """Whether iterations write elements of their own, or code outside parallel loops sets any."""
    varying = dependents(loop.body, [loop.index])
    for stmt in walk.statements(loop.body):
        if array in effects.targets(stmt) and any(effects.reads(i, varying) for i in _indices(stmt, array)):
            return True
    return _is_written_beside_loops(array, kernel, False)


def _is_written_beside_loops(array: ir.Var, body: list[ir.Stmt], in_scope: bool) -> bool:
    for stmt in body:
        in_scope = in_scope or (isinstance(stmt, ir.Declare) and stmt.var is array)
        if array in effects.targets(stmt):
            return True
        if not (in_scope and isinstance(stmt, ir.Parallel)) and any(
            _is_written_beside_loops(array, block, in_scope) for block in walk.blocks(stmt)
        ):
            return True
    return False


def _indices(stmt: ir.Stmt, var: ir.Var) -> list[ir.Expr | None]:
    """Where a statement stores to the variable."""
    if not isinstance(stmt, (ir.Store, ir.Atomic)) or stmt.var is not var:
        return []
    lanes = range(1, stmt.value.type.lanes)
    return [stmt.index, *(build.arithmetic("+", stmt.index, lane) for lane in lanes if stmt.index)]


def _element(index: ir.Expr | None) -> int | None:
    return int(index.value) if isinstance(index, ir.Const) else WHOLE


class _Liveness:
    """Which elements of one variable have been written so far, and under what conditions."""

    def __init__(self, var: ir.Var, changing: set[ir.Var]) -> None:
        self.var = var
        self.changing = changing
        self.facts: list[tuple[int | None, Conditions]] = []

    def covers(self, element: int | None, conditions: Conditions) -> bool:
        written = {known for known, under in self.facts if under <= conditions}
        return WHOLE in written or element in written or len(written) == self.var.count

    def reads_old_value(self, body: list[ir.Stmt], conditions: Conditions = frozenset()) -> bool:
        return any(self._visit(stmt, conditions) for stmt in body)

    def _visit(self, stmt: ir.Stmt, conditions: Conditions) -> bool:
        var = self.var
        loads = walk.loads(*walk.own_expressions(stmt)) if var in effects.own_reads(stmt) else []
        indices = [load.index for load in loads if load.var is var]
        if isinstance(stmt, ir.Atomic) and stmt.var is var:
            indices.append(stmt.index)
        if not all(self.covers(_element(index), conditions) for index in indices):
            return True
        if isinstance(stmt, ir.Declare) and stmt.var is var:
            self.facts.append((WHOLE, conditions))
        self.facts += [(_element(index), conditions) for index in _indices(stmt, var)]
        if isinstance(stmt, ir.If):
            return self._branches(stmt, conditions)
        # A loop may not run at all, but one that fills an array is taken to fill what is read of it.
        inside = conditions if var.count is not None else conditions | {object()}
        return any(self.reads_old_value(block, inside) for block in walk.blocks(stmt))

    def _branches(self, branch: ir.If, conditions: Conditions) -> bool:
        # A condition that cannot change stands for itself: `if (c) t = ...; if (c) use(t);` is covered.
        key = object() if effects.reads(branch.condition, self.changing) else branch.condition
        then, otherwise = conditions | {(key, True)}, conditions | {(key, False)}
        if self.reads_old_value(branch.then, then) or self.reads_old_value(branch.otherwise, otherwise):
            return True
        for element in {element for element, _ in self.facts}:
            if self.covers(element, then) and self.covers(element, otherwise):
                self.facts.append((element, conditions))
        return False
