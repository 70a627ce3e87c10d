"""What a caller passes to a kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

Role = Literal["scalar", "in", "out", "inout", "scratch"]
LeadingAxes = Literal["none", "any", "extra"]


@dataclass(frozen=True)
class Argument:
    name: str
    role: Role
    dtype: str
    """A dtype, or a name that a variant binds to one, such as `T` or `ACC`."""
    shape: tuple[str, ...] = ()
    """One expression an axis. An array with no axes has one element."""
    fill: int | float | None = None
    leading_axes: LeadingAxes = "none"
    """Whether a caller may give the first axis as several: `any` number, for `...rows`, or `extra` ones."""

    @property
    def is_array(self) -> bool:
        return self.role != "scalar"

    @property
    def is_input(self) -> bool:
        return self.role in ("in", "inout")

    @property
    def is_output(self) -> bool:
        return self.role in ("out", "inout")

    @property
    def spelled_shape(self) -> str:
        """As a spec writes it."""
        return f"[{'...' * (self.leading_axes == 'any')}{', '.join(self.shape)}]"

    @property
    def count(self) -> str:
        """An expression for the number of elements."""
        if len(self.shape) == 1:
            return self.shape[0]
        return " * ".join(axis if axis.isalnum() else f"({axis})" for axis in self.shape) or "1"

    def typed(self, types: Mapping[str, str]) -> Self:
        return replace(self, dtype=types.get(self.dtype, self.dtype))


@dataclass(frozen=True)
class Signature:
    name: str
    args: tuple[Argument, ...]
    sizes: tuple[str, ...]
    """The names that shapes use. A size may also be among `args`."""
    specialize: tuple[str, ...] = ()
    in_place: bool = False
    """Whether an output may be the very array that is an input. No other overlap is ever allowed."""

    @property
    def arrays(self) -> tuple[Argument, ...]:
        """The arrays that a caller sees."""
        return tuple(arg for arg in self.args if arg.is_input or arg.is_output)

    @property
    def scalars(self) -> tuple[Argument, ...]:
        """The scalars that are not sizes."""
        return tuple(arg for arg in self.args if not arg.is_array and arg.name not in self.sizes)
