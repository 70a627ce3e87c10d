"""From a kernel's loops to entry points and a launch plan. `nest.py` lists the passes in order."""

from dataclasses import replace

from kbuild.core import plan
from kbuild.core.errors import SourceError
from kbuild.core.evaluate import bind, evaluate
from kbuild.core.expr import names, unparse
from kbuild.core.instance import Instance
from kbuild.okl import build, ir, walk
from kbuild.okl.lower import edits
from kbuild.okl.lower.crowds import Crowds
from kbuild.okl.lower.host import HostCode
from kbuild.okl.lower.nest import lower_nest
from kbuild.okl.lower.scalars import HostScalars
from kbuild.okl.lower.temporaries import localise
from kbuild.okl.program import INT32_MAX, Entry, Machine, Program

# No machine loads more at once, so wider accesses are split and need no more alignment than this.
MAX_ACCESS_BYTES = 16


def lower(kernel: ir.Kernel, instance: Instance, machine: Machine) -> Program:
    """Raises SourceError for what would not give the result of the loops run in order."""
    kernel = replace(kernel, body=localise(kernel.body))
    count = _count_nests(kernel.body)
    if not count:
        raise SourceError("this kernel has no @outer loop, so it would launch nothing", kernel.span)
    host = HostScalars(
        kernel.params, [*(arg.name for arg in instance.args), *instance.sizes, *instance.constants]
    )
    written = {var for var in walk.written(kernel.body) if var.space == "global"}
    entries: list[Entry] = []
    crowds = Crowds(kernel)

    def launch(nest: ir.Parallel) -> None:
        name = instance.entry_names(count)[len(entries)]
        entries.append(lower_nest(nest, name, host, instance, machine, written, crowds))

    HostCode(kernel, host, instance.in_place, launch).run()
    if len(entries) < count:
        raise SourceError("an @outer loop of this kernel can never run", kernel.span)
    return _link(kernel, entries, host, written, instance, machine)


def _count_nests(body: list[ir.Stmt]) -> int:
    return sum(
        1 if isinstance(stmt, ir.Parallel) else sum(map(_count_nests, walk.blocks(stmt))) for stmt in body
    )


def _link(
    kernel: ir.Kernel,
    entries: list[Entry],
    host: HostScalars,
    written: set[ir.Var],
    instance: Instance,
    machine: Machine,
) -> Program:
    """Gives the entry points their common parameters."""
    used = edits.mentioned(stmt for entry in entries for stmt in entry.body)
    used.update(load.var for entry in entries if entry.groups for load in walk.loads(entry.groups))
    # An integer argument that only the host reads is passed too, so that a call checks that it fits its type.
    used.update(var for var in kernel.params if var in host.used and var.type in build.INTEGERS)
    order = {arg.name: position for position, arg in enumerate(instance.args)}
    arrays = sorted((var for var in used if var.space == "global"), key=lambda var: order[var.name])
    scalars = {var: _passed_as(var) for var in host.names if var in used}
    if narrow := {
        var: build.cast(edits.value_of(new), var.type) for var, new in scalars.items() if new is not var
    }:
        entries = [replace(entry, body=edits.substituted(entry.body, narrow)) for entry in entries]
    params = [plan.Param(var.name, "write" if var in written else "read", var.type) for var in arrays]
    params += [plan.Param(host.names[var], "scalar", passed.type) for var, passed in scalars.items()]
    checks = _index_checks(arrays, instance) if machine.index_type == "i32" else []
    launches = plan.Plan(tuple(params), (*checks, *host.steps), _alignments(entries))
    return Program(tuple(entries), launches, (*arrays, *scalars.values()))


def _passed_as(var: ir.Var) -> ir.Var:
    """Some languages have no narrow scalars, and all have 32-bit ones."""
    if build.promoted(var.type) != var.type:
        return ir.Var(var.name, build.promoted(var.type), "param")
    var.space = "param"
    return var


def _index_checks(arrays: list[ir.Var], instance: Instance) -> list[plan.Step]:
    counts = {arg.name: arg.count for arg in instance.args}
    checks: dict[str, plan.Step] = {}
    for array in arrays:
        count = bind(counts[array.name], instance.constants, instance.types)
        if names(count) or evaluate(count, {}) > INT32_MAX:
            message = f"'{array.name}' has more elements than this backend's 32-bit indices reach"
            checks.setdefault(unparse(count), plan.Require(f"({unparse(count)}) <= {INT32_MAX}", message))
    return list(checks.values())


def _alignments(entries: list[Entry]) -> dict[str, int]:
    found: dict[str, int] = {}
    for stmt in walk.statements(stmt for entry in entries for stmt in entry.body):
        if (
            isinstance(stmt, (ir.WideLoad, ir.WideStore))
            and stmt.var.space == "global"
            and edits.width(stmt) > 1
        ):
            size = min(edits.width(stmt) * build.SIZE_BYTES[stmt.var.type], MAX_ACCESS_BYTES)
            found[stmt.var.name] = max(size, found.get(stmt.var.name, 0))
    return found
