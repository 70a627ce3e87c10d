"""What the portable compiler is told about a backend, and what it hands back."""

from dataclasses import dataclass

from kbuild.core.plan import Plan
from kbuild.okl import ir


@dataclass(frozen=True)
class Machine:
    index_type: str = "i64"
    """The type of `index_t`, `size_t`'s signed twin, and of offsets into array arguments."""
    narrow_literals: bool = False
    """Whether `0.5` is an f32 in a kernel that names no double. For languages where f64 is optional."""
    emulated: frozenset[tuple[str, str]] = frozenset()
    """The maths functions, as (name, dtype), that come from templates/maths.okl and not the backend."""


@dataclass(frozen=True)
class Entry:
    name: str
    body: list[ir.Stmt]


@dataclass(frozen=True)
class Program:
    entries: tuple[Entry, ...]
    plan: Plan
