"""Makes vector accesses legal: aligned, and no wider than the machine's instructions."""

from dataclasses import replace

from kbuild import ir
from kbuild.core.instance import Instance
from kbuild.ir import build, effects, rewrite
from kbuild.ir.program import MAX_VECTOR_BYTES, Machine
from kbuild.passes.context import Context


def require_alignment(procedure: ir.Procedure, instance: Instance, machine: Machine) -> ir.Procedure:
    """`alignments` has each array that is accessed by vectors, whether or not the machine will split them."""
    found: dict[ir.Var, int] = {}
    for var, type in effects.vector_accesses(procedure.body):
        if var.space == "global":
            found[var] = max(min(type.size_bytes, MAX_VECTOR_BYTES), found.get(var, 0))
    return replace(procedure, alignments=tuple(found.items()))


def split_vectors(launch: ir.Launch, context: Context) -> ir.Launch:
    """Only the machine's vectors are left, each going from memory to a variable or from lanes to memory."""

    def split(store: ir.Store) -> list[ir.Stmt]:
        return _split(store, context.machine) if effects.is_vector_store(store) else [store]

    return replace(launch, body=rewrite.outermost(launch.body, ir.Store, split))


def _takes_vectors(var: ir.Var) -> bool:
    return var.space in ir.MEMORY and not var.volatile


def _lanes_at_once(value: ir.Expr, machine: Machine) -> int:
    if isinstance(value, ir.Cast):
        return machine.f16_lanes or 1
    lanes = value.type.lanes
    while lanes > 1 and value.type.vector(lanes) not in machine.vectors:
        lanes //= 2
    return lanes


def _split(store: ir.Store, machine: Machine) -> list[ir.Stmt]:
    value, source = store.value, build.uncast(store.value)
    lanes = _lanes_at_once(value, machine)
    is_loaded = isinstance(source, ir.Load) and _takes_vectors(source.var)
    if lanes == 1 or not (is_loaded or _takes_vectors(store.var)):
        return rewrite.scalarised(store)
    loads: list[ir.Stmt] = []
    if is_loaded and not _takes_vectors(store.var):
        scalars = []
        for first in range(0, value.type.lanes, lanes):
            piece = ir.Var("vector", value.type.vector(lanes))
            loads.append(ir.Declare(piece, build.part(value, first, lanes), store.span))
            scalars += [build.part(build.load(piece), lane) for lane in range(lanes)]
        return loads + rewrite.scalarised(replace(store, value=build.pack(scalars)))
    if isinstance(value, ir.Load) and not is_loaded:
        store = replace(
            store, value=build.pack([build.part(value, lane) for lane in range(value.type.lanes)])
        )
    return rewrite.scalarised(store, lanes)
