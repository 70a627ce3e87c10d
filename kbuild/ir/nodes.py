"""The IR's variables, expressions and statements. It is small so that every backend can print all of it.

There are no pointers, structs or gotos. Expressions have no side effects, and every conversion is a `Cast`.
Types narrower than 32 bits are only loaded, stored, selected and cast; arithmetic never has them. Vectors are
loaded, stored, cast, packed and taken apart. Comparisons give bool, and every condition is bool.
Until the pass `define_arithmetic`, an operation has a result for all operands, which `fold` gives.

Nodes are frozen and their blocks are never changed in place, so a pass's result may share parts of its input.
"""

import math
from dataclasses import dataclass, field
from typing import Literal

from kbuild.core.dtypes import I32, DType, Number
from kbuild.core.errors import Span

Type = DType
"""A kind of number, its bits, and how many lanes of it there are."""
Space = Literal["private", "exclusive", "shared", "constant", "global", "param"]
"""`global` is an array argument, `constant` a table, and `param` a scalar that only the host may set."""
MEMORY = ("shared", "global")
"""The spaces where one thread sees another's stores."""
AXES = frozenset(range(3))
"""Of a group's threads."""


@dataclass(frozen=True, eq=False, slots=True)
class Var:
    """Compared by identity. Names need not be unique or legal in a backend; printers see to that."""

    name: str
    type: Type
    space: Space = "private"
    shape: tuple[int, ...] = ()
    """A tile's extents. An index counts its elements in row-major order. A global array states none."""
    span: Span | None = None
    table: tuple[Number, ...] = ()
    volatile: bool = False
    axes: frozenset[int] = frozenset()
    """Set by lowering, where it matters: it has a copy for each @inner iteration along these axes."""
    is_predicate: bool = False
    """Set by lowering: it says whether an iteration took a branch that holds a barrier."""
    alignment: int = 0
    """In bytes, of a schedule's tile in shared memory."""

    @property
    def count(self) -> int | None:
        """A tile's elements. None for a scalar, and for a global array."""
        return math.prod(self.shape) if self.shape else None


@dataclass(frozen=True, slots=True)
class Const:
    value: Number
    """Already in its type's range and precision; 0 or 1 for bool."""
    type: Type


@dataclass(frozen=True, slots=True)
class Load:
    """With a vector type, consecutive elements. In memory, the first is at a multiple of their count."""

    var: Var
    index: "Expr | None"
    type: Type


@dataclass(frozen=True, slots=True)
class Unary:
    op: str
    """`-`, `~`, or `!` on bool."""
    operand: "Expr"
    type: Type


@dataclass(frozen=True, slots=True)
class Binary:
    op: str
    """C's operators. Both operands have one type, except that a shift's count may be any integer.

    On bools, `&` and `|` are `&&` and `||` with no short circuit.
    """
    left: "Expr"
    right: "Expr"
    type: Type


@dataclass(frozen=True, slots=True)
class Select:
    """Both arms are safe to evaluate: any indexing or `Function` call in them is also in the condition."""

    condition: "Expr"
    then: "Expr"
    otherwise: "Expr"
    type: Type


@dataclass(frozen=True, slots=True)
class Cast:
    operand: "Expr"
    type: Type


@dataclass(frozen=True, slots=True)
class Builtin:
    """A function of the backend, by its C name with no suffix (`exp`, `fmin`), or one of `INTRINSICS`."""

    name: str
    args: tuple["Expr", ...]
    type: Type


INTRINSICS = {
    "min": "the lesser of two integers",
    "max": "the greater of two integers",
    "abs": "a signed integer's magnitude",
    "bitcast": "the operand's bits as another type of the same size",
    "and_or": "`a & b | c` as one instruction, on a machine that has it among its extras",
    "ceil_div": "only in the size of a grid: a quotient, rounded up",
    "leader": "only within lowering: whether this is the first of the threads that run this code",
}
HARDWARE = {
    **{f"thread_{axis}": "this thread's place in its group" for axis in "xyz"},
    **{f"group_{axis}": "this group's place in the grid" for axis in "xyz"},
    **{f"groups_{axis}": "the size of the grid" for axis in "xyz"},
    "shuffle_xor": "the first operand in the lane whose number differs from ours by the second's bits",
    "subgroup": "the number of this thread's subgroup, which a compiler can see is the same throughout it",
    "uniform_load": "a shared scalar, read between two barriers",
}
"""The `Builtin`s that only lowering makes."""


@dataclass(frozen=True, slots=True)
class Call:
    function: "Function"
    args: tuple["Expr", ...]
    type: Type


@dataclass(frozen=True, slots=True)
class Pack:
    """A vector of scalars."""

    args: tuple["Expr", ...]
    type: Type


@dataclass(frozen=True, slots=True)
class Lane:
    """One scalar of a vector."""

    operand: "Expr"
    lane: int
    type: Type


Expr = Const | Load | Unary | Binary | Select | Cast | Builtin | Call | Pack | Lane


@dataclass(frozen=True)
class Declare:
    """Brings a variable into scope until the end of its block. Only a scalar has a `value`."""

    var: Var
    value: Expr | None
    span: Span


@dataclass(frozen=True)
class Store:
    """A vector goes to consecutive elements, aligned as a `Load`'s are. None of its lanes reads `var`."""

    var: Var
    index: Expr | None
    value: Expr
    span: Span
    initialises: bool = False
    """Set by lowering: this is the value of a scalar's declaration, which has moved to an outer block."""


@dataclass(frozen=True)
class Atomic:
    op: str
    """`+ - * / & | ^ << >> min max`, or `=`. The operand is as wide as arithmetic on the element is."""
    var: Var
    index: Expr | None
    value: Expr
    span: Span
    old: Var | None = None
    """A thread's own scalar, which is set to what the element held."""
    expected: Expr | None = None
    """Makes `=` a compare-and-swap: an element with other bits than these is left as it is."""


@dataclass(frozen=True)
class Print:
    format: str
    """As C's `printf` takes it, but with no lengths such as `l`: the arguments' types give them."""
    args: tuple[Expr, ...]
    span: Span


@dataclass(frozen=True)
class TileOp:
    """One of `tiles.OPERATIONS`. Only schedules make them, for a machine that has them."""

    name: str
    form: tuple[int | str, ...]
    """The constants that choose the instruction."""
    places: tuple[Load, ...]
    """The first element of each run of an array that it reads or writes."""
    args: tuple[Expr, ...]
    span: Span


@dataclass(frozen=True)
class If:
    condition: Expr
    then: list["Stmt"]
    otherwise: list["Stmt"]
    span: Span


@dataclass(frozen=True)
class Loop:
    """`for (; condition; step) body`. `step` holds only `Store`s."""

    condition: Expr
    body: list["Stmt"]
    step: list[Store]
    span: Span
    unroll: int | None = None
    """From `#pragma unroll`; 0 where it gives no count."""


@dataclass(frozen=True)
class Break:
    """Leaves the nearest `Loop`, and never crosses a `Parallel`. There is no `continue`."""

    span: Span


@dataclass(frozen=True)
class Return:
    """Only in a `Function`, whose last statement is one."""

    value: Expr
    span: Span


@dataclass(frozen=True)
class Barrier:
    span: Span


@dataclass(frozen=True)
class Reduce(Barrier):
    """Only within lowering: each variable becomes the combination of its values in the threads along `axes`.

    Every thread must reach it, as with a barrier, but it orders no memory.
    """

    items: tuple[tuple[str, Var], ...] = ()
    """Operations and their variables."""
    axes: frozenset[int] = frozenset()


@dataclass(frozen=True, slots=True)
class Trips:
    """What is known before a launch about how many iterations a loop has."""

    limit: int | None = None
    """A number that their count never exceeds."""
    ceiling: Expr | None = None
    """The closest such value that the host can compute."""
    exact: bool = False
    """Whether `ceiling` is the count itself."""


@dataclass(frozen=True)
class Parallel:
    """An @outer or @inner loop: `index` runs from 0 up to `count`, which may be negative.

    The body changes neither. Where the source's loop starts or steps otherwise, the body first declares
    the source's variable from `index`. @tile is already expanded, with its check as an `If`.
    """

    kind: Literal["outer", "inner"]
    index: Var
    count: Expr
    body: list["Stmt"]
    span: Span
    axis: int | None = None
    max_inner_dims: tuple[int, ...] | None = None
    nobarrier: bool = False
    threads: int | None = None
    """On an outermost loop that a schedule has mapped: the body is what each of so many threads runs,
    with its own barriers and shuffles. On a serial machine it is 1, and @inner loops are vector loops."""
    innermost: bool = False
    """Set by lowering, as are the fields below: the source has no @inner loop within this one."""
    hoisted: int = 0
    """How many of the nearest branches and loops around its nest the source has within this loop."""
    trips: Trips = Trips()
    strided: bool = False
    """Whether `count` may exceed the threads on the axis."""
    simd: tuple[tuple[str, Var], ...] | None = None
    """The operations and variables of its reductions, if iterations may run in the lanes of a vector."""


@dataclass(frozen=True, slots=True)
class Cause:
    """Where the source asks for a resource, and how to ask for less."""

    span: Span
    hint: str


@dataclass(frozen=True, slots=True)
class GridLoop:
    """An @outer loop whose iterations are groups. The host can compute its count."""

    index: Var
    count: Expr
    span: Span

    def as_parallel(self) -> Parallel:
        return Parallel("outer", self.index, self.count, [], self.span)


@dataclass(frozen=True, slots=True)
class Group:
    """The threads of one group."""

    extents: tuple[Expr, ...] = (Const(1, I32),) * 3
    """How many there are on each axis: constants, or values from the host."""
    capacity: int = 1
    """A number that their product never exceeds."""
    bound: tuple[int, ...] | None = None
    """The stated or inferred launch bound along x, y and z."""
    flat_size: Expr | None = None
    """Where the hardware's group is one row of threads that the kernel divides into axes, its length."""
    sized_by: Cause | None = field(default=None, repr=False)

    @property
    def launched(self) -> tuple[Expr, ...]:
        """The extents that the hardware is given."""
        return self.extents if self.flat_size is None else (self.flat_size, Const(1, I32), Const(1, I32))


@dataclass(frozen=True)
class Launch:
    """Only within lowering: the host starts an entry point. Passes fill in the fields in this order."""

    name: str
    body: list["Stmt"]
    span: Span
    max_inner_dims: tuple[int, ...] | None = None
    loops: tuple[GridLoop, ...] = ()
    """The body runs once for each iteration of these, the fastest first. `grid` takes their place."""
    settled: frozenset[tuple[Span, str]] = field(default=frozenset(), repr=False)
    """The statements, each with an array's name, whose race on that array lowering has made harmless."""
    fences_global: bool = False
    """Whether its barriers must also order accesses to array arguments."""
    group: Group = Group()
    per_thread: bool = False
    """Whether the body is what each thread runs, and no longer what a group does."""
    shared: tuple[Var, ...] = ()
    """The shared variables, once the body does not declare them."""
    grid: tuple[Expr, ...] = ()
    """The groups along x, y and z. A serial machine has only x."""


@dataclass(frozen=True)
class Require:
    """Only within lowering: the host refuses a call for which the condition does not hold."""

    condition: Expr
    message: str
    span: Span


Stmt = (
    Declare
    | Store
    | Atomic
    | Print
    | TileOp
    | If
    | Loop
    | Break
    | Return
    | Barrier
    | Parallel
    | Launch
    | Require
)


@dataclass(eq=False, slots=True)
class Function:
    """A helper from scalars to a scalar, with no effects. Its parameters are never stored to.

    Every other helper is inlined.
    """

    name: str
    params: tuple[Var, ...]
    type: Type
    span: Span
    body: list[Stmt] = field(default_factory=list)
    stands_for: str | None = None
    """The `Builtin` that it computes, if it is from templates/maths.okl."""


@dataclass(frozen=True, slots=True)
class Procedure:
    """One @kernel: host code around `Parallel` nests, meaning what C means. Lowering makes them launches."""

    params: tuple[Var, ...]
    """Named as the spec's arguments and sizes are. A `param` has the type that the source gave it."""
    body: list[Stmt]
    span: Span
    alignments: tuple[tuple[Var, int], ...] = ()
    """Set by lowering: the arrays whose address must be a multiple of more bytes than an element has."""
