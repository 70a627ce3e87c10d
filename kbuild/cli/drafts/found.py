"""A kernel as its source declares it, in terms common to every language."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Request:
    """A source file and what its own build would tell the compiler. Paths are from the working directory."""

    path: str
    text: str
    defines: dict[str, str] = field(default_factory=dict)
    include_dirs: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    """Headers that are read first, as the file's own `#include "..."` would name them."""


@dataclass(frozen=True)
class Refused:
    """A kernel that no spec can describe."""

    name: str
    reason: str


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: str
    """A dtype, or a name that the spec must bind to one."""
    is_array: bool = False
    is_const: bool = False
    lanes: int = 1
    """4 for an array of `float4`."""


@dataclass(frozen=True)
class FoundKernel:
    name: str
    entry: str
    parameters: tuple[Parameter, ...]
    body: str
    """Its tokens, with one space between them."""
    is_portable: bool = False
    group: tuple[int, ...] | None = None
    """The group size that the source states."""
    keeps_own_group: bool = False
    """Whether kbuild reads that size from the source, so that the spec need not repeat it."""
    type_names: tuple[str, ...] = ()
    constants: dict[str, int] = field(default_factory=dict)


Finder = Callable[[Request], Iterable[FoundKernel | Refused]]
"""Raises CompileError or UsageError only if the whole file cannot be read."""
