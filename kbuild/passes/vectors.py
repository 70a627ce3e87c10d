"""Splits each vector access into those that the machine has an instruction for, or into scalars."""

from dataclasses import replace

from kbuild import ir
from kbuild.ir import build, effects, rewrite, walk
from kbuild.ir.program import Machine


def split_vectors(body: list[ir.Stmt], machine: Machine) -> list[ir.Stmt]:
    """Afterwards a vector goes from memory to a variable of its type, or from its lanes to memory."""
    result: list[ir.Stmt] = []
    for stmt in body:
        if isinstance(stmt, ir.Store) and effects.is_vector_store(stmt):
            result += _split(stmt, machine)
        elif walk.blocks(stmt):
            result.append(rewrite.map_blocks(stmt, lambda block: split_vectors(block, machine)))
        else:
            result.append(stmt)
    return result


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
