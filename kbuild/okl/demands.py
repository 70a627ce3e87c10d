"""The places in the source that decide how many threads and how much shared memory an entry point needs."""

from dataclasses import dataclass

from kbuild.core.errors import Span
from kbuild.okl import build, ir
from kbuild.okl.program import Entry


@dataclass(frozen=True)
class Cause:
    span: Span
    hint: str


@dataclass(frozen=True)
class ThreadedEntry(Entry):
    """An entry point whose groups have threads."""

    sized_by: Cause | None = None


def of_threads(entry: Entry) -> Cause | None:
    return entry.sized_by if isinstance(entry, ThreadedEntry) else None


def of_shared_memory(entry: Entry) -> Cause | None:
    """The largest shared variable. One that the compiler made for itself has no place but the nest's."""
    if not entry.shared:
        return None
    largest = max(entry.shared, key=_size_bytes)
    if largest.span is None:
        hint = f"the largest part, {_size_bytes(largest):,} bytes, is for reductions; make the group smaller"
        return Cause(entry.span, hint)
    hint = f"'{largest.name}' is the largest shared variable, with {_size_bytes(largest):,} bytes"
    return Cause(largest.span, hint)


def _size_bytes(var: ir.Var) -> int:
    return (var.count or 1) * build.SIZE_BYTES[var.type]
