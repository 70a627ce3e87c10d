"""What a caller passes to a kernel."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal, Self

from kbuild.core.records import frozen

Role = Literal["scalar", "in", "out", "inout", "scratch"]
LeadingAxes = Literal["none", "any", "extra"]
GRADIENT_PREFIX = "grad_"


@frozen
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
    is_optional: bool = False
    """Whether a call may leave the array out. In expressions, its name is then 0, and else 1."""
    is_constant: bool = False
    """Whether native source has the array as a variable of this name, which is filled before it runs."""
    value: str = ""
    """Of a derived scalar: the expression that the host works out."""
    is_strided: bool = False
    """Whether source takes it at any strides, which are then sizes."""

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
    def stride_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name}_stride{axis}" for axis in range(len(self.shape) * self.is_strided))

    @property
    def spelled_shape(self) -> str:
        """As a spec writes it."""
        return f"[{'...' * (self.leading_axes == 'any')}{', '.join(self.shape)}]"

    @property
    def span(self) -> str:
        """An expression that no element's distance from the first exceeds."""
        pairs = zip(self.stride_names, self.shape, strict=False)
        return " + ".join(f"abs({stride}) * ({axis})" for stride, axis in pairs) or self.count

    @property
    def count(self) -> str:
        """An expression for the number of elements."""
        if len(self.shape) == 1:
            return self.shape[0]
        return " * ".join(axis if axis.isalnum() else f"({axis})" for axis in self.shape) or "1"

    def typed(self, types: Mapping[str, str]) -> Self:
        return replace(self, dtype=types.get(self.dtype, self.dtype))


@frozen
class Parameter:
    """What native source takes in one place: an argument, a derived scalar, or a struct of such."""

    name: str
    fields: tuple["Parameter", ...] = ()
    """Each is named for the struct and itself: `shape_x`."""

    def leaves(self) -> Iterator[str]:
        yield from (name for one in self.fields for name in one.leaves()) if self.fields else [self.name]


@frozen
class Signature:
    name: str
    args: tuple[Argument, ...]
    sizes: tuple[str, ...]
    """The names that shapes use. A size may also be among `args`."""
    specialize: tuple[str, ...] = ()
    in_place: bool = False
    """Whether an output may be the very array that is an input. No other overlap is ever allowed."""
    derived: tuple[Argument, ...] = ()
    """The scalars that no caller gives, each after those that it is made from."""
    parameters: tuple[Parameter, ...] = ()
    """The spec's `args` as it orders and nests them. Empty if they are just `args`."""
    takes_views: bool = False
    """Whether it has a declarative body, which takes any array at any strides."""
    backward: str = ""
    """The kernel that gives its gradients. It names each as the array or the scalar, after `grad_`."""
    saving: str = ""
    """The kernel that autograd runs in its place. That also gives what its own `backward` takes."""
    batch_size: str = ""
    """A size that counts independent problems. It is the first axis of each output, and of no later one."""

    @property
    def optional(self) -> tuple[str, ...]:
        return tuple(arg.name for arg in self.args if arg.is_optional)

    @property
    def strides(self) -> tuple[str, ...]:
        """Of the `strided` arrays. Source has them as it has sizes, and no workload gives them."""
        return tuple(name for arg in self.args for name in arg.stride_names)

    @property
    def shown_values(self) -> tuple[str, ...]:
        """What tells its workloads apart in a report."""
        return *self.sizes, *self.optional

    @property
    def presence(self) -> dict[str, Argument]:
        """For each optional array, a derived scalar that says whether it is given. The IR has no null."""
        taken, flags = {*(arg.name for arg in self.all_args), *self.sizes, *self.specialize}, {}
        for array in self.optional:
            name = f"{array}_is_given"
            while name in taken:
                name += "_"
            taken.add(name)
            flags[array] = Argument(name, "scalar", "bool", value=array)
        return flags

    @property
    def all_args(self) -> tuple[Argument, ...]:
        """With the derived scalars, in the spec's order."""
        by_name = {arg.name: arg for arg in (*self.args, *self.derived)}
        listed = [by_name.pop(name) for one in self.parameters for name in one.leaves() if name in by_name]
        return (*listed, *by_name.values())

    @property
    def arrays(self) -> tuple[Argument, ...]:
        """The arrays that a caller sees."""
        return tuple(arg for arg in self.args if arg.is_input or arg.is_output)

    @property
    def scalars(self) -> tuple[Argument, ...]:
        """The scalars that are not sizes or strides."""
        sizes = (*self.sizes, *self.strides)
        return tuple(arg for arg in self.args if not arg.is_array and arg.name not in sizes)
