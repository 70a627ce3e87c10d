"""One variant on its way to source: every choice made, nothing emitted yet."""

from dataclasses import field
from typing import Literal

from kbuild.core.dtypes import Number
from kbuild.core.records import frozen
from kbuild.core.signature import Argument, Parameter

Eviction = Literal["first", "last"]


@frozen
class Instance:
    name: str
    """The entry point's name, or the stem of their names where there are several."""
    debug_name: str
    args: tuple[Argument, ...]
    """In the spec's order, with real dtypes. The derived scalars are among them."""
    sizes: tuple[str, ...] = ()
    types: dict[str, str] = field(default_factory=dict)
    """The dtype names that source sees, with `ACC`."""
    constants: dict[str, Number] = field(default_factory=dict)
    """`VEC`, `INNER_X`, `INNER_Y`, `INNER_Z`, and the values of `params` and `specialize`."""
    defines: dict[str, str] = field(default_factory=dict)
    """Macro text, on one line. A key may have parameters: `MAX(a, b)`."""
    max_inner_dims: tuple[int, ...] | None = None
    """As the spec states it, or None where it does not."""
    include_dirs: tuple[str, ...] = ()
    in_place: bool = False
    """Whether two arrays may be the same. Otherwise, no written array overlaps another."""
    fast_math: bool = False
    evict_inputs: Eviction | None = None
    include: tuple[str, ...] = ()
    """Headers that are read before the source, as its own `#include "..."` would name them."""
    derived: tuple[Argument, ...] = ()
    parameters: tuple[Parameter, ...] = ()
    """These two are as in a `Signature`."""
    presence: dict[str, str] = field(default_factory=dict)
    """In a portable body, the derived scalar that says whether each optional array is given."""
    strides: tuple[str, ...] = ()
    """Those of the sizes that say where elements lie, and may be negative."""

    def entry_names(self, count: int) -> tuple[str, ...]:
        return (self.name,) if count == 1 else tuple(f"{self.name}_k{index}" for index in range(count))


@frozen
class NativeStep:
    """One launch of native source. Its expressions may use the instance's constants and `sizeof`."""

    entry: str
    grid: tuple[str, ...] = ()
    shared_bytes: str = "0"
    args: tuple[str, ...] | None = None
    """The names of what the function takes, where that is not all of the spec's `args`."""
    group: tuple[str, ...] = ()
    """Its own `max_inner_dims`, as expressions in the constants."""
