"""Turns the code around the @outer nests into the steps of a launch plan.

What a plan cannot express (a table, a read of an array, a helper with a loop) is deferred: each nest that
needs its result runs it first, in every group.
"""

from collections.abc import Callable
from dataclasses import replace

from kbuild import ir
from kbuild.core import plan
from kbuild.core.errors import SourceError
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.scalars import HostScalars

PLAN_STATEMENTS = (ir.Declare, ir.Store, ir.If, ir.Loop, ir.Break)
DEVICE_ONLY_HINT = "the host computes with scalar arguments; it cannot read arrays or tables"


class HostCode:
    def __init__(
        self, kernel: ir.Procedure, host: HostScalars, in_place: bool, launch: Callable[[ir.Parallel], None]
    ) -> None:
        self.host = host
        self.launch = launch
        self.body = kernel.body
        self.stored = effects.written(kernel.body)
        self.changing_arrays = {
            var for var in kernel.params if var.space == "global" and (in_place or var in self.stored)
        }
        self.deferred: set[ir.Var] = set()
        self.replay: list[ir.Stmt] = []

    def run(self) -> None:
        units = _units(self.body)
        for stmt in walk.statements(units):
            if isinstance(stmt, ir.Declare) and stmt.var.space == "private" and stmt.var.count is None:
                self.host.add(stmt.var)
        # Whatever uses a deferred variable is deferred too.
        known = -1
        while known < len(self.deferred):
            known = len(self.deferred)
            for unit in filter(self._is_deferred, units):
                for var in effects.declared([unit]) | effects.written([unit]):
                    self.deferred.add(var)
                    self.host.names.pop(var, None)
        self._block(self.body)

    def _is_deferred(self, unit: ir.Stmt) -> bool:
        return any(
            not isinstance(stmt, PLAN_STATEMENTS)
            or (isinstance(stmt, (ir.Declare, ir.Store)) and stmt.var not in self.host.names)
            or not all(map(self.host.knows, walk.own_expressions(stmt)))
            for stmt in walk.statements([unit])
        )

    def _block(self, body: list[ir.Stmt]) -> None:
        depth, local = len(self.replay), set()
        for stmt in body:
            if isinstance(stmt, ir.Declare):
                local.add(stmt.var)
            if isinstance(stmt, ir.Parallel):
                self._nest(stmt)
            elif isinstance(stmt, ir.Barrier):
                continue  # launches already run one after another
            elif self.deferred and not walk.contains([stmt], ir.Parallel) and self._is_deferred(stmt):
                self._defer(stmt, local)
            else:
                self._statement(stmt)
        del self.replay[depth:]

    def _steps(self, body: list[ir.Stmt]) -> tuple[plan.Step, ...]:
        outer, self.host.steps = self.host.steps, []
        self._block(body)
        steps, self.host.steps = self.host.steps, outer
        return tuple(steps)

    def _statement(self, stmt: ir.Stmt) -> None:
        if not all(map(self.host.knows, walk.own_expressions(stmt))):
            raise SourceError("the host cannot compute this condition", stmt.span, DEVICE_ONLY_HINT)
        if isinstance(stmt, (ir.Declare, ir.Store)):
            self.host.assign(stmt.var, stmt.value or build.const(0, stmt.var.type))
        elif isinstance(stmt, ir.If):
            branch = plan.If(
                self.host.text(stmt.condition), self._steps(stmt.then), self._steps(stmt.otherwise)
            )
            self.host.steps.append(branch)
        elif isinstance(stmt, ir.Loop):
            condition, body = stmt.condition, [*stmt.body, *stmt.step]
            if effects.breaks_out(body):
                running = ir.Var("running", ir.BOOL)
                self.host.assign(running, build.TRUE)
                condition = build.binary("&&", build.load(running), condition)
                body = rewrite.without_breaks(body, running)
            loop = plan.While(self.host.text(condition), self._steps(body))
            self.host.steps.append(loop)

    def _defer(self, unit: ir.Stmt, local: set[ir.Var]) -> None:
        for var, store in effects.escaping([unit]).items():
            if var.space in ir.MEMORY:
                message = f"'{var.name}' is written outside any @outer loop, where code runs on the host"
                raise SourceError(message, store.span, "put the statement in an @outer loop of one iteration")
            if var not in local:
                raise SourceError(f"the host cannot compute '{var.name}'", store.span, DEVICE_ONLY_HINT)
        inputs = effects.read([unit])
        if unsafe := sorted(var.name for var in inputs & self.changing_arrays):
            message = f"'{unsafe[0]}' is read outside any @outer loop, but the kernel may write it"
            raise SourceError(message, unit.span, "read it inside the loop that needs the value")
        if effects.breaks_out([unit]):
            raise SourceError("the host cannot compute when this loop ends", unit.span, DEVICE_ONLY_HINT)
        # The host may change these before the nest that replays the statement.
        changing = [var for var in self.host.names if var in inputs and var in self.stored]
        saved = {var: self.host.bind(var.name, build.load(var)) for var in changing}
        self.replay += rewrite.substituted([unit], saved)

    def _nest(self, nest: ir.Parallel) -> None:
        if nest.kind != "outer":
            raise SourceError("an @inner loop must be inside an @outer loop", nest.span)
        for var, store in effects.escaping(nest.body).items():
            if var.space == "private":
                message = f"'{var.name}' carries a value out of an iteration of an @outer loop"
                hint = "declare it inside the loop, or combine the groups' results in an array with @atomic"
                raise SourceError(message, store.span, hint)
        if not self.host.knows(nest.count):
            raise SourceError("the host cannot compute this loop's range", nest.span, DEVICE_ONLY_HINT)
        if prologue := self._needed_by(nest):
            # Later passes change variables in place, so each nest gets its own.
            fresh = {var: replace(var) for var in effects.declared(prologue)}
            nest = replace(nest, body=rewrite.rename(prologue + nest.body, fresh))
        self.launch(nest)

    def _needed_by(self, nest: ir.Parallel) -> list[ir.Stmt]:
        if not self.replay:
            return []
        wanted = effects.mentioned(nest.body)
        needed: list[ir.Stmt] = []
        for unit in reversed(self.replay):
            if wanted & (effects.declared([unit]) | effects.written([unit])):
                needed.append(unit)
                wanted |= effects.mentioned([unit])
        return needed[::-1]


def _units(body: list[ir.Stmt]) -> list[ir.Stmt]:
    """The largest statements that hold no nest."""
    found: list[ir.Stmt] = []
    for stmt in body:
        if isinstance(stmt, (ir.Parallel, ir.Barrier)):
            continue
        if walk.contains([stmt], ir.Parallel):
            found += [unit for block in walk.blocks(stmt) for unit in _units(block)]
        else:
            found.append(stmt)
    return found
