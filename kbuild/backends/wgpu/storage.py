"""How each array is declared in WGSL, which has no narrow types and decides atomics and vectors by type."""

from dataclasses import dataclass

from kbuild.core.errors import Diagnostic, Unsupported
from kbuild.okl import build, ir, walk
from kbuild.okl.lower import edits
from kbuild.okl.program import Program

WORD_BYTES = 4
MAX_VECTOR_BYTES = 16
MAX_VECTOR_CELLS = 4

HELD_AS = {"bf16": "f32", "i8": "i32", "i16": "i32", "u8": "u32", "u16": "u32"}
"""The types that WGSL lacks, and the ones that hold their values in variables."""


def held_as(type: str) -> str:
    return HELD_AS.get(type, type)


@dataclass(frozen=True)
class Storage:
    cell: str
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
        return self.cell if self.vector == 1 else f"vec{self.vector}<{self.cell}>"


def plan_storage(program: Program) -> dict[ir.Var, Storage]:
    """The storage of each array argument and shared variable."""
    accesses: dict[ir.Var, list[ir.Stmt]] = {var: [] for var in program.params if var.space == "global"}
    accesses |= {var: [] for entry in program.entries for var in entry.shared}
    for stmt in walk.statements(stmt for entry in program.entries for stmt in entry.body):
        if isinstance(stmt, (ir.Store, ir.Atomic, ir.WideLoad, ir.WideStore)) and stmt.var in accesses:
            accesses[stmt.var].append(stmt)
    return {var: _storage(var, stmts) for var, stmts in accesses.items()}


def _is_stored_in_vectors(var: ir.Var, accesses: list[ir.Stmt]) -> bool:
    is_wide = (isinstance(one, ir.WideLoad | ir.WideStore) and edits.width(one) > 1 for one in accesses)
    return (var.count or 1) % MAX_VECTOR_CELLS == 0 and all(is_wide)


def _storage(var: ir.Var, accesses: list[ir.Stmt]) -> Storage:
    size = build.SIZE_BYTES[var.type]
    atomics = [stmt for stmt in accesses if isinstance(stmt, ir.Atomic)]
    if atomics and size > WORD_BYTES:
        raise Unsupported(str(Diagnostic(f"WGSL has no atomics on {var.type}", atomics[0].span)))
    whole = "i32" if held_as(var.type) == "i32" else "u32"
    # A store to one lane may rewrite its whole vector, so shared vectors are for whole stores only.
    if var.space == "shared" and (size < WORD_BYTES or not _is_stored_in_vectors(var, accesses)):
        return Storage(whole, is_atomic=True) if atomics else Storage(held_as(var.type))
    is_packed = var.type in HELD_AS or (var.type == "f16" and bool(atomics))
    per_cell = WORD_BYTES // size if is_packed else 1
    cell = "u32" if is_packed else whole if atomics else var.type
    wide = [stmt for stmt in accesses if isinstance(stmt, (ir.WideLoad, ir.WideStore))]
    # Threads that store to different elements of one word must not undo each other's.
    stores_part = is_packed and any(
        isinstance(stmt, ir.Store) or (isinstance(stmt, ir.WideStore) and edits.width(stmt) % per_cell)
        for stmt in accesses
    )
    if atomics or stores_part:
        return Storage(cell, per_cell, is_atomic=True)
    widths = [edits.width(stmt) // per_cell for stmt in wide if edits.width(stmt) >= 2 * per_cell]
    vector = min([*widths, MAX_VECTOR_CELLS, MAX_VECTOR_BYTES // (size * per_cell)]) if widths else 1
    return Storage(cell, per_cell, 1 if any(width % vector for width in widths) or vector == 3 else vector)
