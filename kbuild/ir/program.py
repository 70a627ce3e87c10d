"""What the portable compiler is told about a backend, and what it hands back."""

from collections.abc import Sequence
from dataclasses import dataclass

from kbuild import ir
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import Span
from kbuild.core.plan import Plan
from kbuild.core.rounding import round_up
from kbuild.ir.tiles import Level, MatrixUnit

INT32_MAX = 2**31 - 1
# No machine loads more at once, so wider accesses are split and need no more alignment than this.
MAX_VECTOR_BYTES = 16


def vector_types(least_bytes: int = 0, most_lanes: int = 16) -> frozenset[ir.Type]:
    """Every vector within these limits."""
    types = (dtype.vector(lanes) for dtype in DTYPES.values() for lanes in (2, 4, 8, 16))
    return frozenset(
        one for one in types if least_bytes <= one.size_bytes <= MAX_VECTOR_BYTES and one.lanes <= most_lanes
    )


@dataclass(frozen=True)
class Machine:
    index_type: ir.Type = ir.I64
    """The type of `index_t`, `size_t`'s signed twin, and of offsets into array arguments."""
    narrow_literals: bool = False
    """Whether `0.5` is an f32 in a kernel that names no double. For languages where f64 is optional."""
    emulated: frozenset[tuple[str, ir.Type]] = frozenset()
    """The maths functions, as (name, dtype), that come from templates/maths.okl and not the backend."""
    extras: frozenset[tuple[str, ir.Type]] = frozenset()
    """The functions of `maths.EXTRAS`, as (name, dtype), that the backend has."""
    serial: bool = False
    """Whether one thread runs a whole group, so that @inner loops stay loops and barriers vanish."""
    vectorise: bool = False
    """Whether a serial machine wants to know which loops may run in the lanes of a vector."""
    fixed_group: bool = False
    """Whether the group's size is part of the source, so that a stated bound is the size."""
    exact_bound: bool = False
    """Whether a stated bound is the group's size, though a group without one may be sized at run time."""
    subgroup_size: int | None = None
    """How many consecutive threads can exchange values by `shuffle_xor`, if that is the same everywhere."""
    vectors: frozenset[ir.Type] = frozenset()
    """The vector types that one instruction loads or stores. Any other is split."""
    f16_lanes: int = 0
    """How many f16 one instruction converts, where the backend's compiler would not use it unasked."""
    paired_floats: tuple[ir.Type, ...] = ()
    """The narrow floats that one instruction makes two of, where a `Pack` casts its lanes from f32."""
    wraps: bool = False
    """Whether the language itself has signed integers wrap."""
    saturating_casts: tuple[tuple[ir.Type, ir.Type], ...] = ()
    """The conversions of a float to an integer that the backend saturates, with 0 for NaN."""
    max_threads: int = 256
    """In a group. This default and the next are what WebGPU promises of any device."""
    shared_bytes: int = 16 << 10
    """The static shared memory that a group may declare."""
    simd_bytes: int = 0
    """The width of a serial machine's vector registers."""
    unrolls: bool = True
    """Whether the language can ask for a loop to be unrolled."""
    long_grid_x: bool = True
    """Whether the grid's x axis takes 2^31 - 1 groups. The others, and otherwise x too, take 65,535."""
    prints: bool = True
    """Whether the language has `printf`."""
    proves_uniformity: bool = False
    """Whether the language rejects a barrier under a condition that it cannot prove equal in all threads."""
    matrix_units: tuple[MatrixUnit, ...] = ()
    async_copies: bool = False
    """Whether it has the tile operation `copy`. With a warpgroup's matrix unit, it has all the others."""
    dynamic_shared_bytes: int = 0
    """What a launch may ask for, in the place of static shared memory."""
    vector_registers: int = 16
    """Of a serial machine."""

    @property
    def has_warpgroups(self) -> bool:
        return any(one.level == Level.WARPGROUP for one in self.matrix_units)


def dynamic_layout(shared: Sequence[ir.Var], machine: Machine) -> tuple[dict[ir.Var, int], int]:
    """A launch with tiles asks for its shared memory, if it can. Each variable's offset, and the total."""
    offsets, total = {}, 0
    if machine.dynamic_shared_bytes and any(var.alignment for var in shared):
        for var in sorted(shared, key=lambda var: -var.alignment):
            offsets[var] = round_up(total, var.alignment or MAX_VECTOR_BYTES)
            total = offsets[var] + (var.count or 1) * var.type.size_bytes
    return offsets, total


@dataclass(frozen=True)
class Entry:
    """What one thread runs. On a serial machine that is a whole group, whose number is `group_x`."""

    name: str
    body: list[ir.Stmt]
    """Has no exclusives and no `Reduce`, and `Parallel` loops only on a serial machine."""
    span: Span
    group: tuple[int, ...] | None = (1, 1, 1)
    """The threads it is launched with along x, y and z. None if that is decided at run time."""
    bound: tuple[int, ...] | None = None
    """The stated or inferred launch bound along x, y and z."""
    shared: tuple[ir.Var, ...] = ()
    """The shared variables, which the body does not declare."""
    fences_global: bool = False
    """Whether its barriers must also order accesses to array arguments."""
    groups: ir.Expr | None = None
    """On a serial machine, how many groups to run."""
    sized_by: ir.Cause | None = None
    """What decides the number of threads."""
    is_ordered: bool = False
    """On a serial machine, whether the groups must run one after another."""


@dataclass(frozen=True)
class Program:
    entries: tuple[Entry, ...]
    plan: Plan
    params: tuple[ir.Var, ...]
    """The variable of each of the plan's params. No scalar among them is narrower than 32 bits."""
