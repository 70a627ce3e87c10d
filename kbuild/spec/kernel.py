"""A validated kernel, with every shorthand and default worked out."""

import re
from dataclasses import field
from typing import Literal

from kbuild.core.dtypes import Number, with_accumulator
from kbuild.core.errors import Span
from kbuild.core.formula import Formula
from kbuild.core.instance import Eviction, NativeStep
from kbuild.core.probing import ProbeSpec
from kbuild.core.records import frozen
from kbuild.core.signature import Signature

INNER_NAMES = ("INNER_X", "INNER_Y", "INNER_Z")
# Enough threads to hide latency on every GPU, and the most that a browser's WebGPU must allow.
DEFAULT_INNER_DIMS = (256,)
_WHOLE_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17}|0[xX][0-9a-fA-F]{1,15})")


@frozen
class Budget:
    registers: float | None = None
    spill_bytes: float | None = None
    shared_bytes: float | None = None
    occupancy: float | None = None


@frozen
class Body:
    """What an implementation is compiled from. Paths are relative to the project's folder."""

    form: Literal["declarative", "portable", "native"]
    path: str
    """The source file, or the spec where the body is written in it."""
    steps: tuple[NativeStep, ...]
    """Portable source has one, for its entry."""
    formula: Formula | None = None
    knobs: tuple[str, ...] = ()
    """The params that tune the schedule of `formula`."""
    defines: dict[str, str] = field(default_factory=dict)
    include_dirs: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    """Headers that are read first, as the source's own `#include "..."` would name them."""
    flags: dict[str, tuple[str, ...]] = field(default_factory=dict)
    fast_math: bool = False
    evict_inputs: Eviction | None = None
    budget: Budget = field(default_factory=Budget)


@frozen
class Implementation:
    body: Body
    name: str | None
    targets: tuple[str, ...]
    """Empty for every target."""
    excluded: tuple[str, ...]
    """Backends that the spec excludes, or that have a source of their own in the same mapping."""
    dtypes: dict[str, tuple[str, ...]]
    vector_sizes: tuple[int, ...] | None
    max_inner_dims: tuple[tuple[int, ...], ...] | None
    params: dict[str, tuple[Number, ...]]
    constraints: tuple[str, ...]
    max_variants: int | None

    @property
    def is_automatic(self) -> bool:
        """Whether kbuild picks the candidates: the body is declarative, and the spec says nothing of them."""
        formula, is_tuned = self.body.formula, self.vector_sizes or self.max_inner_dims or self.body.knobs
        return formula is not None and not is_tuned and formula.words.isdisjoint(("VEC", *INNER_NAMES))


@frozen
class KernelSpec:
    signature: Signature
    root: str
    """The project's folder, as the user named it."""
    file: str
    """The spec, relative to `root`."""
    spans: dict[str, Span]
    """Where the value of each of its keys stands."""
    specialize: dict[str, tuple[Number, ...]]
    implementations: tuple[Implementation, ...]
    testing: ProbeSpec
    max_variants: int | None = None
    gradients: dict[str, Span] = field(default_factory=dict)
    """The arguments to differentiate, and where each is named."""

    @property
    def name(self) -> str:
        return self.signature.name

    @property
    def span(self) -> Span:
        return self.spans["name"]


@frozen
class Choice:
    """One variant's values."""

    name: str
    debug_name: str
    implementation: int
    dtypes: dict[str, str]
    specialize: dict[str, Number]
    tuning: dict[str, Number]
    max_inner_dims: tuple[int, ...] | None
    preconditions: tuple[str, ...]
    """The constraints that name a size or a scalar, with the build values filled in."""
    knobs: dict[str, int] = field(default_factory=dict)
    """The rest of a schedule that kbuild picked. Source does not see these."""
    cost: str = ""
    """Of a schedule that kbuild picked: its estimated time, as an expression in the sizes."""
    twin_of: str = ""
    """As in a `Variant`."""

    @property
    def is_for_views(self) -> bool:
        return "VIEW" in self.knobs

    @property
    def types(self) -> dict[str, str]:
        return with_accumulator(self.dtypes)

    @property
    def case(self) -> tuple[object, ...]:
        return (*self.dtypes.values(), *self.specialize.values())


def numeric_defines(defines: dict[str, str]) -> dict[str, Number]:
    """The macros that expressions can use."""
    return {name: int(text, 0) for name, text in defines.items() if _WHOLE_NUMBER.fullmatch(text)}
