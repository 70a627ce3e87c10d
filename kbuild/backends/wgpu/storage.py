"""How each array is declared in WGSL, which has no narrow types and decides atomics and vectors by type."""

from kbuild import ir
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import Diagnostic, Unsupported
from kbuild.core.records import frozen
from kbuild.ir import effects, walk
from kbuild.ir.program import Program, vector_types

WORD_BYTES = 4
MAX_VECTOR_CELLS = 4

AS_BITS = frozenset(dtype for dtype in DTYPES.values() if dtype.is_narrow_float) - {ir.F16, ir.BF16}
"""The floats that variables hold as their bits."""
HELD_AS = {
    **dict.fromkeys((ir.I8, ir.I16), ir.I32),
    **dict.fromkeys((ir.U8, ir.U16, *AS_BITS), ir.U32),
    ir.BF16: ir.F32,
}
"""The types that WGSL lacks, and the ones that hold their values in variables."""
PACKED = frozenset((*HELD_AS, ir.BOOL))
"""The types that a buffer holds several of in each word."""


def held_as(type: ir.Type) -> ir.Type:
    return HELD_AS.get(type, type)


@frozen
class Storage:
    cell: ir.Type
    """The scalar type in the declaration."""
    per_cell: int = 1
    """How many elements are packed into each."""
    vector: int = 1
    """How many cells make one of the array's items."""
    is_atomic: bool = False

    @property
    def item(self) -> str:
        if self.is_atomic:
            return f"atomic<{self.cell}>"
        return self.cell.name if self.vector == 1 else f"vec{self.vector}<{self.cell}>"


def of_vector(type: ir.Type) -> Storage:
    """How a variable holds a vector: as an item of an array that is accessed in no other way."""
    if type.element not in PACKED:
        return Storage(type.element, 1, type.lanes)
    per_cell = WORD_BYTES // type.element.size_bytes
    return Storage(ir.U32, per_cell, type.lanes // per_cell)


def _has_item(type: ir.Type) -> bool:
    return 1 <= of_vector(type).vector <= MAX_VECTOR_CELLS


VECTORS = frozenset(filter(_has_item, vector_types()))


def plan_storage(program: Program) -> dict[ir.Var, Storage]:
    """The storage of each array argument and shared variable."""
    body = [stmt for entry in program.entries for stmt in entry.body]
    arrays = [var for var in program.params if var.space == "global"]
    arrays += [var for entry in program.entries for var in entry.shared]
    stores: dict[ir.Var, list[ir.Store | ir.Atomic]] = {var: [] for var in arrays}
    widths: dict[ir.Var, list[int]] = {var: [] for var in arrays}
    for stmt in walk.statements(body):
        if isinstance(stmt, (ir.Store, ir.Atomic)) and stmt.var in stores:
            stores[stmt.var].append(stmt)
    for var, type in effects.vector_accesses(body):
        widths[var].append(type.lanes)
    return {var: _storage(var, stores[var], widths[var]) for var in arrays}


def _storage(var: ir.Var, stores: list[ir.Store | ir.Atomic], widths: list[int]) -> Storage:
    size = var.type.size_bytes
    atomics = [stmt for stmt in stores if isinstance(stmt, ir.Atomic)]
    if atomics and size > WORD_BYTES:
        raise Unsupported(str(Diagnostic(f"WGSL has no atomics on {var.type}", atomics[0].span)))
    whole = ir.I32 if held_as(var.type) == ir.I32 else ir.U32
    stores_vectors = all(map(effects.is_vector_store, stores))
    # A store to one lane may rewrite its whole vector, so shared vectors are for whole stores only.
    if var.space == "shared" and (
        size < WORD_BYTES or (var.count or 1) % MAX_VECTOR_CELLS or not stores_vectors
    ):
        return Storage(whole, is_atomic=True) if atomics else Storage(held_as(var.type))
    is_packed = var.type in PACKED or (var.type == ir.F16 and bool(atomics))
    per_cell = WORD_BYTES // size if is_packed else 1
    cell = ir.U32 if is_packed else whole if atomics else var.type
    # Threads that store to different elements of one word must not undo each other's.
    if atomics or (is_packed and not stores_vectors):
        return Storage(cell, per_cell, is_atomic=True)
    return Storage(
        cell, per_cell, min((width // per_cell for width in widths if width > per_cell), default=1)
    )
