"""Reads the lowered IR out as a program: launches become entry points, and host code their launch plan."""

from collections.abc import Iterator

from kbuild import ir
from kbuild.core import plan
from kbuild.core.evaluate import bind, evaluate
from kbuild.core.expr import KEYWORDS, Apply, Expr, Literal, Name, names, unparse
from kbuild.core.instance import Instance
from kbuild.ir import build, effects, rewrite, walk
from kbuild.ir.program import INT32_MAX, Entry, Machine, Program, dynamic_layout
from kbuild.passes.analyses.host_values import translate


def link(procedure: ir.Procedure, instance: Instance, machine: Machine) -> Program:
    planner = _Planner(procedure, instance, machine)
    steps = planner.block(procedure.body)
    launches = planner.launches
    # Unrolled turns share their statements, and each need be looked at only once.
    statements = {id(stmt): stmt for launch in launches for stmt in walk.statements(launch.body)}.values()
    written = {var for stmt in statements for var in effects.targets(stmt)}
    used = written.union(*map(effects.own_reads, statements))
    used.update(load.var for launch in launches if machine.serial for load in walk.loads(*launch.grid))
    # An integer argument that only the host reads is passed too, so that a call checks that it fits its type.
    used.update(var for var in procedure.params if var in planner.read and var.type.is_integer)
    order = {arg.name: position for position, arg in enumerate(instance.args)}
    arrays = sorted((var for var in used if var.space == "global"), key=lambda var: order[var.name])
    scalars = {var: _passed_as(var) for var in planner.names if var in used}
    narrow = {var: build.cast(build.load(new), var.type) for var, new in scalars.items() if new is not var}
    params = [plan.Param(var.name, "write" if var in written else "read", var.type.name) for var in arrays]
    params += [plan.Param(planner.names[var], "scalar", passed.type.name) for var, passed in scalars.items()]
    checks = _index_checks(arrays, instance) if machine.index_type == ir.I32 else []
    alignments = {var.name: size for var, size in procedure.alignments}
    entries = tuple(_entry(launch, narrow, machine) for launch in launches)
    whole = plan.Plan(tuple(params), (*checks, *steps), alignments)
    return Program(entries, whole, (*arrays, *scalars.values()))


def _entry(launch: ir.Launch, narrow: dict[ir.Var, ir.Expr], machine: Machine) -> Entry:
    return Entry(
        launch.name,
        rewrite.substituted(launch.body, narrow) if narrow else launch.body,
        launch.span,
        build.constants(launch.group.launched),
        launch.group.bound,
        launch.shared,
        launch.fences_global,
        launch.grid[0] if machine.serial else None,
        launch.group.sized_by,
    )


def _passed_as(var: ir.Var) -> ir.Var:
    """Some languages have no narrow scalars, and all have 32-bit ones."""
    return var if var.type.promoted == var.type else ir.Var(var.name, var.type.promoted, "param")


def _index_checks(arrays: list[ir.Var], instance: Instance) -> list[plan.Step]:
    counts = {arg.name: arg.span for arg in instance.args}
    checks: dict[str, plan.Step] = {}
    for array in arrays:
        count = bind(counts[array.name], instance.constants, instance.types)
        if names(count) or evaluate(count, {}) > INT32_MAX:
            message = f"'{array.name}' has more elements than this backend's 32-bit indices reach"
            checks.setdefault(unparse(count), plan.Require(f"({unparse(count)}) <= {INT32_MAX}", message))
    return list(checks.values())


class _Planner:
    def __init__(self, procedure: ir.Procedure, instance: Instance, machine: Machine) -> None:
        self.arguments, self.machine = procedure.params, machine
        self.launches: list[ir.Launch] = []
        self.read: set[ir.Var] = set()
        self.names = {var: var.name for var in procedure.params if var.space == "param"}
        self.data = {var for var in self.names if var.name not in instance.sizes}
        """The scalar arguments, and the variables that have been set from them."""
        self.taken = {*(arg.name for arg in instance.args), *instance.sizes, *instance.constants, *KEYWORDS}
        # The source's own variables have the first choice of names.
        for var in sorted(_host_variables(procedure.body), key=lambda var: var.span is None):
            self._name(var)

    def _name(self, var: ir.Var) -> None:
        stem = var.name if var.name.isascii() and var.name.isidentifier() else "value"
        name, number = stem, 0
        while name in self.taken:
            number += 1
            name = f"{stem}_{number}"
        self.taken.add(name)
        self.names[var] = name

    def block(self, body: list[ir.Stmt]) -> tuple[plan.Step, ...]:
        steps: list[plan.Step] = []
        for step in map(self._step, body):
            if not (isinstance(step, plan.Require) and step in steps[-1:]):
                steps.append(step)
        return tuple(steps)

    def _step(self, stmt: ir.Stmt) -> plan.Step:
        match stmt:
            case ir.Declare(var, value) | ir.Store(var, _, value):
                # What lowering declares is the size of a grid or a group, whatever it is made from.
                text = self._text(value or build.const(0, var.type), wraps=var.span is not None)
                if var.span and effects.reads(value, self.data):
                    self.data.add(var)
                return plan.Let(self.names[var], text)
            case ir.Require(condition, message):
                return plan.Require(self._text(condition), message)
            case ir.If(condition, then, otherwise):
                return plan.If(self._text(condition, wraps=True), self.block(then), self.block(otherwise))
            case ir.Loop(condition, body, step):
                return plan.While(self._text(condition, wraps=True), self.block([*body, *step]))
        assert isinstance(stmt, ir.Launch), f"a plan cannot hold a {type(stmt).__name__}"
        self.launches.append(stmt)
        if self.machine.serial:
            return plan.Launch(stmt.name)
        grid, group = (tuple(map(self._text, sizes)) for sizes in (stmt.grid, stmt.group.launched))
        return plan.Launch(stmt.name, grid, group, str(dynamic_layout(stmt.shared, self.machine)[1]))

    def _text(self, expr: ir.Expr, *, wraps: bool = False) -> str:
        self.read.update(load.var for load in walk.loads(expr))
        return unparse(translate(expr, self._load, self.data if wraps else set()))

    def _load(self, var: ir.Var) -> Expr:
        name = Name(self.names[var])
        if var in self.arguments and var.type.is_float:
            return Apply(var.type.name, (name,))
        return Apply("!=", (name, Literal(0))) if var in self.arguments and var.type == ir.BOOL else name


def _host_variables(body: list[ir.Stmt]) -> Iterator[ir.Var]:
    for stmt in body:
        if isinstance(stmt, ir.Declare):
            yield stmt.var
        elif not isinstance(stmt, ir.Launch):
            yield from _host_variables([inner for block in walk.blocks(stmt) for inner in block])
