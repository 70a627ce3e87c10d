"""The place in the source that decides how much shared memory an entry point needs."""

from kbuild import ir
from kbuild.ir.program import Entry


def of_shared_memory(entry: Entry) -> ir.Cause | None:
    """The largest shared variable. One that the compiler made for itself has no place but the nest's."""
    if not entry.shared:
        return None
    largest = max(entry.shared, key=_size_bytes)
    if largest.span is None:
        hint = f"the largest part, {_size_bytes(largest):,} bytes, is for reductions; make the group smaller"
        return ir.Cause(entry.span, hint)
    hint = f"'{largest.name}' is the largest shared variable, with {_size_bytes(largest):,} bytes"
    return ir.Cause(largest.span, hint)


def _size_bytes(var: ir.Var) -> int:
    return (var.count or 1) * var.type.size_bytes
