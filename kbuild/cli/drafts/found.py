"""A kernel as its source declares it, in terms common to every language."""

from collections.abc import Callable, Iterable
from dataclasses import field

from kbuild.core.records import frozen

# The backend that each suffix is drafted for.
C_FAMILY = {**dict.fromkeys((".cu", ".cuh", ".h", ".hpp", ".inl"), "cuda"), ".hip": "hip", ".cl": "opencl"}


@frozen
class Request:
    """A source file and what its own build would tell the compiler. Paths are from the working directory."""

    path: str
    text: str
    defines: dict[str, str] = field(default_factory=dict)
    include_dirs: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    """Headers that are read first, as the file's own `#include "..."` would name them."""


@frozen
class Refused:
    """A kernel that no spec can describe. With no name, something that the whole file lacks."""

    name: str
    reason: str


@frozen
class Parameter:
    name: str
    dtype: str
    """A dtype, or a name that the spec must bind to one."""
    is_array: bool = False
    is_const: bool = False
    lanes: int = 1
    """4 for an array of `float4`."""
    path: tuple[str, ...] = ()
    """Of a struct's field: the names that lead to it, which make its own when `_` joins them."""
    value: str = ""
    """Of a scalar that no caller need give."""
    is_optional: bool = False
    constant_shape: tuple[int, ...] | None = None
    """Of a `__constant__` variable, which is no parameter of the function."""
    is_type_guessed: bool = False


@frozen
class Usage:
    """What the compiler could see of how a portable kernel uses its arrays."""

    roles: dict[str, str]
    shapes: dict[str, str]
    constraints: tuple[str, ...]
    indices: tuple[str, ...]
    sizes: dict[str, int]
    """A value for each name in the shapes."""


@frozen
class FoundKernel:
    name: str
    entry: str
    parameters: tuple[Parameter, ...]
    body: str
    """Its tokens, with one space between them."""
    usage: Usage | None = None
    """Of a portable kernel, in place of its `body`."""
    group: tuple[int, ...] | None = None
    """The group size that the source states."""
    keeps_own_group: bool = False
    """Whether kbuild reads that size from the source, so that the spec need not repeat it."""
    type_names: tuple[str, ...] = ()
    constants: dict[str, int] = field(default_factory=dict)
    dtypes: dict[str, str] = field(default_factory=dict)
    """For those of `type_names` that are not f32."""
    guessed_defines: dict[str, str] = field(default_factory=dict)
    expected_headers: tuple[str, ...] = ()
    """Those that its file relies on and does not include. Paths are from the working directory."""
    is_entry_guessed: bool = False
    other_entries: tuple[str, ...] = ()
    """The other instances of a template that the file uses."""
    has_dynamic_shared: bool = False


Finder = Callable[[Request], Iterable[FoundKernel | Refused]]
"""Raises CompileError or UsageError only if the whole file cannot be read."""
