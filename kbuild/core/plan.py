"""Launch plans: what the host does for one call, as plain data that any runtime can execute.

Expressions are text in the language of `expr.py`. They see the call's sizes and scalars, and earlier `Let`s.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from kbuild.core.dtypes import DTYPES, Number
from kbuild.core.errors import ArgumentError
from kbuild.core.evaluate import bind, evaluate
from kbuild.core.expr import ExprError, names, parse, unparse
from kbuild.core.signature import Argument

# A host loop that never ends must become an error, not a hang.
MAX_LOOP_TURNS = 1_000_000


@dataclass(frozen=True)
class Param:
    """One parameter of the compiled code: an array that it reads or writes, or a scalar."""

    name: str
    """The array's name, or the name of the value that the scalar is converted from."""
    kind: Literal["read", "write", "scalar"]
    dtype: str


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Require:
    """A precondition. A call that breaks it goes to another variant, or fails before anything runs."""

    condition: str
    message: str
    op: Literal["require"] = "require"


@dataclass(frozen=True)
class Scratch:
    array: str
    dtype: str
    count: str
    op: Literal["scratch"] = "scratch"


@dataclass(frozen=True)
class Fill:
    array: str
    dtype: str
    count: str
    value: int | float
    op: Literal["fill"] = "fill"


@dataclass(frozen=True)
class Copy:
    """Copies an array among the params to a variable of the binary, such as one in constant memory."""

    array: str
    dtype: str
    count: str
    symbol: str = ""
    """The variable's name in the binary, once that is compiled."""
    op: Literal["copy"] = "copy"


@dataclass(frozen=True)
class Launch:
    """Runs an entry point. With no groups on some axis, it does nothing."""

    entry: str
    grid: tuple[str, ...] = ("1", "1", "1")
    """Groups along x, y and z."""
    group: tuple[str, ...] = ("1", "1", "1")
    shared_bytes: str = "0"
    op: Literal["launch"] = "launch"


@dataclass(frozen=True)
class If:
    condition: str
    then: tuple["Step", ...]
    otherwise: tuple["Step", ...] = ()
    op: Literal["if"] = "if"


@dataclass(frozen=True)
class While:
    condition: str
    body: tuple["Step", ...]
    op: Literal["while"] = "while"


Step = Let | Require | Scratch | Fill | Copy | Launch | If | While


@dataclass(frozen=True)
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


def names_used(plan: Plan) -> set[str]:
    """The names that the host reads or sets. Any other scalar just passes through to the launches."""
    texts: list[str] = []
    for step in walk(plan.steps):
        match step:
            case Let():
                texts += step.name, step.value
            case Require() | If() | While():
                texts.append(step.condition)
            case Scratch() | Fill() | Copy():
                texts.append(step.count)
            case Launch():
                texts += *step.grid, *step.group, step.shared_bytes
    return {name for text in texts for name in names(parse(text))}


@dataclass(frozen=True)
class Dispatch:
    """A launch with every number worked out."""

    entry: str
    grid: tuple[int, ...]
    group: tuple[int, ...]
    shared_bytes: int
    scalars: dict[str, Number]
    """The scalar parameters, ready to pack with their dtype's `struct_code`."""


@dataclass(frozen=True)
class Schedule:
    """A plan worked out for one call: allocate, fill, copy, then launch."""

    scratch_bytes: dict[str, int] = field(default_factory=dict)
    fills: list[tuple[str, bytes, int]] = field(default_factory=list)
    """The array, one element's bytes, and the number of elements."""
    dispatches: list[Dispatch] = field(default_factory=list)
    copies: list[tuple[str, str, int]] = field(default_factory=list)
    """The array, the symbol, and the number of bytes."""


def resolve(plan: Plan, values: Mapping[str, Number]) -> Schedule:
    """Runs the host's part of a plan. It touches no device, so an error here comes before any launch."""
    resolver = _Resolver(plan, dict(values))
    try:
        resolver.run(plan.steps)
    except ExprError as error:
        raise ArgumentError(str(error)) from None
    return resolver.schedule


class _Resolver:
    def __init__(self, plan: Plan, values: dict[str, Number]) -> None:
        self.params = [param for param in plan.params if param.kind == "scalar"]
        self.values = values
        self.schedule = Schedule()
        self.turns = 0

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Let():
                    self.values[step.name] = evaluate(step.value, self.values)
                case Require():
                    self.require(step)
                case Scratch():
                    size = DTYPES[step.dtype].size_bytes
                    self.schedule.scratch_bytes[step.array] = self.count(step.count) * size
                case Fill():
                    element = DTYPES[step.dtype].to_bytes(step.value)
                    self.schedule.fills.append((step.array, element, self.count(step.count)))
                case Copy():
                    if nbytes := self.count(step.count) * DTYPES[step.dtype].size_bytes:
                        self.schedule.copies.append((step.array, step.symbol, nbytes))
                case Launch():
                    self.launch(step)
                case If():
                    self.run(step.then if evaluate(step.condition, self.values) else step.otherwise)
                case While():
                    self.loop(step)

    def count(self, text: str) -> int:
        return max(0, int(evaluate(text, self.values)))

    def require(self, step: Require) -> None:
        if not evaluate(step.condition, self.values):
            given = ", ".join(f"{name}={self.values.get(name)}" for name in names(parse(step.condition)))
            raise ArgumentError(f"{step.message} ({given})" if given else step.message)

    def loop(self, step: While) -> None:
        while evaluate(step.condition, self.values):
            self.turns += 1
            if self.turns > MAX_LOOP_TURNS:
                raise ArgumentError(f"the host loop on {step.condition} runs over {MAX_LOOP_TURNS:,} times")
            self.run(step.body)

    def launch(self, step: Launch) -> None:
        grid, group = tuple(map(self.count, step.grid)), tuple(map(self.count, step.group))
        if all(grid) and all(group):
            scalars = {param.name: self.scalar(param) for param in self.params}
            dispatch = Dispatch(step.entry, grid, group, self.count(step.shared_bytes), scalars)
            self.schedule.dispatches.append(dispatch)

    def scalar(self, param: Param) -> Number:
        # A host scalar that is first set after this launch is not read by it.
        dtype, value = DTYPES[param.dtype], self.values.get(param.name, 0)
        if not dtype.is_float and not dtype.limits[0] <= value <= dtype.limits[1]:
            raise ArgumentError(f"'{param.name}' is {value}, which overflows the kernel's {dtype.name}")
        return dtype.to_storage(value)
