"""Separates the code around the @outer nests, which the host runs, from the nests, which it launches.

What a launch plan cannot express (a table, a read of an array, a helper with a loop) is deferred: each nest
that needs its result runs it first, in every group.
"""

from dataclasses import replace

from kbuild import ir
from kbuild.core.errors import SourceError
from kbuild.core.instance import Instance
from kbuild.ir import build, effects, rewrite, walk
from kbuild.ir.program import Machine
from kbuild.passes.analyses import host_values

PLAN_STATEMENTS = (ir.Declare, ir.Store, ir.If, ir.Loop, ir.Break)
DEVICE_ONLY_HINT = "the host computes with scalar arguments; it cannot read arrays or tables"


def outline_launches(procedure: ir.Procedure, instance: Instance, machine: Machine) -> ir.Procedure:
    """Each outermost @outer loop is in a launch, and the code around them is what a plan can express."""
    count = _count_nests(procedure.body)
    if not count:
        raise SourceError("this kernel has no @outer loop, so it would launch nothing", procedure.span)
    host = _Host(procedure, instance.in_place, list(instance.entry_names(count)))
    body = host.block(procedure.body)
    if host.entry_names:
        raise SourceError("an @outer loop of this kernel can never run", procedure.span)
    passed = {var: replace(var, space="param") for var in host.scalars if var.space == "private"}
    return replace(procedure, body=rewrite.rename(body, passed))


def _count_nests(body: list[ir.Stmt]) -> int:
    return sum(isinstance(stmt, ir.Parallel) or sum(map(_count_nests, walk.blocks(stmt))) for stmt in body)


class _Host:
    def __init__(self, procedure: ir.Procedure, in_place: bool, entry_names: list[str]) -> None:
        self.entry_names = entry_names
        self.stored = effects.written(procedure.body)
        self.changing_arrays = {
            var for var in procedure.params if var.space == "global" and (in_place or var in self.stored)
        }
        units = _units(procedure.body)
        declared = (stmt.var for stmt in walk.statements(units) if isinstance(stmt, ir.Declare))
        self.scalars = dict.fromkeys(var for var in declared if var.space == "private" and not var.shape)
        """The variables that it holds, in order, apart from those that are `param` already."""
        self.deferred: set[ir.Var] = set()
        self.replay: list[ir.Stmt] = []
        # Whatever uses a deferred variable is deferred too.
        known = -1
        while known < len(self.deferred):
            known = len(self.deferred)
            for unit in filter(self._is_deferred, units):
                for var in effects.declared([unit]) | effects.written([unit]):
                    self.deferred.add(var)
                    self.scalars.pop(var, None)

    def _holds(self, var: ir.Var) -> bool:
        return var.space == "param" or var in self.scalars

    def _can_compute(self, stmt: ir.Stmt) -> bool:
        return all(host_values.is_known(expr, self._holds) for expr in walk.own_expressions(stmt))

    def _is_deferred(self, unit: ir.Stmt) -> bool:
        return not all(
            isinstance(stmt, PLAN_STATEMENTS)
            and all(map(self._holds, effects.defined(stmt)))
            and self._can_compute(stmt)
            for stmt in walk.statements([unit])
        )

    def block(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        depth, local = len(self.replay), set()
        for stmt in body:
            if isinstance(stmt, ir.Declare):
                local.add(stmt.var)
            if isinstance(stmt, ir.Parallel):
                result.append(self._launch(stmt))
            elif isinstance(stmt, ir.Barrier):
                continue  # launches already run one after another
            elif self.deferred and not walk.contains([stmt], ir.Parallel) and self._is_deferred(stmt):
                result += self._defer(stmt, local)
            else:
                result += self._statement(stmt)
        del self.replay[depth:]
        return result

    def _statement(self, stmt: ir.Stmt) -> list[ir.Stmt]:
        if not self._can_compute(stmt):
            raise SourceError("the host cannot compute this condition", stmt.span, DEVICE_ONLY_HINT)
        if not (isinstance(stmt, ir.Loop) and effects.breaks_out(stmt.body)):
            return [rewrite.map_blocks(stmt, self.block)]
        running = ir.Var("running", ir.BOOL, "param")
        condition = build.binary("&&", build.load(running), stmt.condition)
        body = self.block(rewrite.without_breaks([*stmt.body, *stmt.step], running))
        return [ir.Declare(running, build.TRUE, stmt.span), ir.Loop(condition, body, [], stmt.span)]

    def _defer(self, unit: ir.Stmt, local: set[ir.Var]) -> list[ir.Stmt]:
        """What the host does in its place."""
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
        saved = {
            var: ir.Var(var.name, var.type, "param") for var in self.scalars if var in inputs & self.stored
        }
        self.replay += rewrite.rename([unit], saved)
        return [ir.Declare(copy, build.load(var), unit.span) for var, copy in saved.items()]

    def _launch(self, nest: ir.Parallel) -> ir.Launch:
        if nest.kind != "outer":
            raise SourceError("an @inner loop must be inside an @outer loop", nest.span)
        for var, store in effects.escaping(nest.body).items():
            if var.space == "private":
                message = f"'{var.name}' carries a value out of an iteration of an @outer loop"
                hint = "declare it inside the loop, or combine the groups' results in an array with @atomic"
                raise SourceError(message, store.span, hint)
        if not self._can_compute(nest):
            raise SourceError("the host cannot compute this loop's range", nest.span, DEVICE_ONLY_HINT)
        name, body = self.entry_names.pop(0), self._needed_by(nest) + nest.body
        if not nest.threads:
            return ir.Launch(name, [replace(nest, body=body)], nest.span, nest.max_inner_dims)
        shared = tuple(
            stmt.var for stmt in body if isinstance(stmt, ir.Declare) and stmt.var.space == "shared"
        )
        body = [stmt for stmt in body if not (isinstance(stmt, ir.Declare) and stmt.var in shared)]
        loop = ir.GridLoop(nest.index, nest.count, nest.span)
        group = ir.Group(
            (build.const(nest.threads), build.ONE, build.ONE), nest.threads, (nest.threads, 1, 1)
        )
        return ir.Launch(name, body, nest.span, loops=(loop,), group=group, per_thread=True, shared=shared)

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
