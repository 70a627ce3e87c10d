"""Launch plans: what the host does for one call, as plain data that any runtime can execute.

Expressions are text in the language of `expr.py`. They see the call's sizes and scalars, and earlier `Let`s.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from typing import Literal

from kbuild.core.dtypes import DTYPES, Number
from kbuild.core.evaluate import bind
from kbuild.core.expr import unparse
from kbuild.core.records import frozen
from kbuild.core.signature import Argument


@frozen
class Param:
    """One parameter of the compiled code: an array that it reads or writes, or a scalar."""

    name: str
    """The array's name, or the name of the value that the scalar is converted from."""
    kind: Literal["read", "write", "scalar"]
    dtype: str


@frozen
class Let:
    name: str
    value: str
    op: Literal["let"] = "let"


def derivations(
    derived: Sequence[Argument], constants: Mapping[str, Number], types: Mapping[str, str]
) -> Iterator[Let]:
    """An integer stays 64 bits wide, so that one which overflows its dtype is refused and not cut."""
    for arg in derived:
        dtype, value = DTYPES[arg.typed(types).dtype], unparse(bind(arg.value, constants, types))
        cast = "i64" if dtype.is_integer else dtype.name
        yield Let(arg.name, value if dtype.name == "u64" else f"{cast}({value})")


@frozen
class Require:
    """A precondition. A call that breaks it goes to another variant, or fails before anything runs."""

    condition: str
    message: str
    op: Literal["require"] = "require"


@frozen
class Scratch:
    array: str
    dtype: str
    count: str
    op: Literal["scratch"] = "scratch"


@frozen
class Fill:
    array: str
    dtype: str
    count: str
    value: int | float
    op: Literal["fill"] = "fill"


@frozen
class Copy:
    """Copies an array among the params to a variable of the binary, such as one in constant memory."""

    array: str
    dtype: str
    count: str
    symbol: str = ""
    """The variable's name in the binary, once that is compiled."""
    op: Literal["copy"] = "copy"


@frozen
class Launch:
    """Runs an entry point. With no groups on some axis, it does nothing."""

    entry: str
    grid: tuple[str, ...] = ("1", "1", "1")
    """Groups along x, y and z."""
    group: tuple[str, ...] = ("1", "1", "1")
    shared_bytes: str = "0"
    op: Literal["launch"] = "launch"


@frozen
class If:
    condition: str
    then: tuple["Step", ...]
    otherwise: tuple["Step", ...] = ()
    op: Literal["if"] = "if"


@frozen
class While:
    condition: str
    body: tuple["Step", ...]
    op: Literal["while"] = "while"


Step = Let | Require | Scratch | Fill | Copy | Launch | If | While


@frozen
class Plan:
    params: tuple[Param, ...]
    """Every entry point of a variant takes all of these, in this order."""
    steps: tuple[Step, ...]
    alignment_bytes: dict[str, int] = field(default_factory=dict)
    """For arrays that need more than their element's alignment."""


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, If):
            yield from walk(step.then + step.otherwise)
        elif isinstance(step, While):
            yield from walk(step.body)


@frozen
class Dispatch:
    """A launch with every number worked out."""

    entry: str
    grid: tuple[int, ...]
    group: tuple[int, ...]
    shared_bytes: int
    scalars: dict[str, Number]
    """The scalar parameters, ready to pack with their dtype's `struct_code`."""


@frozen
class Schedule:
    """A plan worked out for one call: allocate, fill, copy, then launch."""

    scratch_bytes: dict[str, int] = field(default_factory=dict)
    fills: list[tuple[str, bytes, int]] = field(default_factory=list)
    """The array, one element's bytes, and the number of elements."""
    dispatches: list[Dispatch] = field(default_factory=list)
    copies: list[tuple[str, str, int]] = field(default_factory=list)
    """The array, the symbol, and the number of bytes."""
