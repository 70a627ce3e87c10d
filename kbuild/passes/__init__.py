"""From a kernel's loops to entry points and a launch plan. `nest.py` lists the passes in order."""

from collections.abc import Callable
from dataclasses import replace

from kbuild import ir
from kbuild.core import plan
from kbuild.core.errors import SourceError
from kbuild.core.evaluate import bind, evaluate
from kbuild.core.expr import names, unparse
from kbuild.core.instance import Instance
from kbuild.ir import build, effects, rewrite, walk
from kbuild.ir.program import INT32_MAX, MAX_VECTOR_BYTES, Entry, Machine, Program
from kbuild.passes.crowds import Crowds
from kbuild.passes.half_vectors import convert_whole_vectors
from kbuild.passes.host import HostCode
from kbuild.passes.nest import lower_nest
from kbuild.passes.scalars import HostScalars
from kbuild.passes.temporaries import localise
from kbuild.passes.unrolling import unrolled
from kbuild.passes.vectors import split_vectors

Observer = Callable[[str, ir.Procedure], None]


def lower(
    kernel: ir.Procedure, instance: Instance, machine: Machine, after: Observer | None = None
) -> Program:
    """Raises SourceError for what would not give the result of the loops run in order."""
    if after:
        after("input", kernel)
    kernel = replace(kernel, body=localise(kernel.body))
    if after:
        after("privatise", kernel)
    count = _count_nests(kernel.body)
    if not count:
        raise SourceError("this kernel has no @outer loop, so it would launch nothing", kernel.span)
    host = HostScalars(
        kernel.params, [*(arg.name for arg in instance.args), *instance.sizes, *instance.constants]
    )
    written = {var for var in effects.written(kernel.body) if var.space == "global"}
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
    kernel: ir.Procedure,
    entries: list[Entry],
    host: HostScalars,
    written: set[ir.Var],
    instance: Instance,
    machine: Machine,
) -> Program:
    """Gives the entry points their common parameters."""
    used = effects.mentioned(stmt for entry in entries for stmt in entry.body)
    used.update(load.var for entry in entries if entry.groups for load in walk.loads(entry.groups))
    # An integer argument that only the host reads is passed too, so that a call checks that it fits its type.
    used.update(var for var in kernel.params if var in host.used and var.type.is_integer)
    order = {arg.name: position for position, arg in enumerate(instance.args)}
    arrays = sorted((var for var in used if var.space == "global"), key=lambda var: order[var.name])
    scalars = {var: _passed_as(var) for var in host.names if var in used}
    if narrow := {
        var: build.cast(build.load(new), var.type) for var, new in scalars.items() if new is not var
    }:
        entries = [replace(entry, body=rewrite.substituted(entry.body, narrow)) for entry in entries]
    params = [plan.Param(var.name, "write" if var in written else "read", var.type.name) for var in arrays]
    params += [plan.Param(host.names[var], "scalar", passed.type.name) for var, passed in scalars.items()]
    checks = _index_checks(arrays, instance) if machine.index_type == ir.I32 else []
    launches = plan.Plan(tuple(params), (*checks, *host.steps), _alignments(entries))
    entries = [replace(entry, body=_legalised(entry.body, machine)) for entry in entries]
    return Program(tuple(entries), launches, (*arrays, *scalars.values()))


def _legalised(body: list[ir.Stmt], machine: Machine) -> list[ir.Stmt]:
    if not machine.unrolls:
        body = unrolled(body)
    if machine.f16_lanes:
        body = convert_whole_vectors(body, machine.f16_lanes)
    return split_vectors(body, machine)


def _passed_as(var: ir.Var) -> ir.Var:
    """Some languages have no narrow scalars, and all have 32-bit ones."""
    if var.type.promoted != var.type:
        return ir.Var(var.name, var.type.promoted, "param")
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
    for var, type in effects.vector_accesses(stmt for entry in entries for stmt in entry.body):
        if var.space == "global":
            found[var.name] = max(min(type.size_bytes, MAX_VECTOR_BYTES), found.get(var.name, 0))
    return found
