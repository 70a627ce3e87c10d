"""What a backend's `emit_portable` and `emit_native` modules provide. Neither needs a toolchain."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Protocol

from kbuild.core.errors import Diagnostic, Span, Unsupported
from kbuild.core.info import Info, SharedMemory
from kbuild.core.instance import Instance, NativeStep
from kbuild.core.plan import Plan
from kbuild.core.records import frozen

if TYPE_CHECKING:
    from kbuild.backends.shared.native.native_prelude import NativeSource
    from kbuild.ir.program import Machine, Program

BATCH_MACRO = "KBUILD_BATCH"
"""Defined where several units are compiled as one."""
Resource = Literal["threads", "shared memory"]


@frozen
class EmittedEntry:
    name: str
    group: tuple[int, ...] | None
    """The group it is launched with, along x, y and z. None if that is decided at run time."""
    dynamic_shared_bytes: int | None
    """None if that is decided at run time."""
    info: Info
    """What the source alone tells. The inspector completes it, and the compiler's figures win."""

    def shared_memory(self, static_bytes: int) -> SharedMemory:
        """The allocations that the source tells of, and the total with what a compiler counted."""
        total = None if self.dynamic_shared_bytes is None else static_bytes + self.dynamic_shared_bytes
        return replace(self.info.shared_memory, total_bytes=total)


@frozen
class Demand:
    """Where portable source asks for one entry point's threads or shared memory."""

    resource: Resource
    amounts: tuple[int, ...]
    """The whole, and then for threads each axis."""
    span: Span
    hint: str


@frozen
class SharedVariable:
    """As native source declares it."""

    name: str
    function: str
    """Empty for one outside all functions."""
    written: str
    """The type of its elements, as the source spells it."""
    element: str | None = None
    element_bytes: int | None = None
    count: int | None = None
    template_parameter: int | None = None
    """Where the element is a parameter of the function's template, which one."""


class OverLimit(Unsupported):
    """A group needs more of something than the target has."""

    def __init__(self, message: str, resource: Resource, amount: int) -> None:
        super().__init__(message, resource, amount)
        self.message, self.resource, self.amount = message, resource, amount

    def __str__(self) -> str:
        return self.message

    def located(self, demands: Sequence[Demand]) -> Unsupported:
        """The same with a place. A compiler may count more than we do, and then the largest stands in."""
        own = [demand for demand in demands if demand.resource == self.resource]
        if not own:
            return self
        cause = max(own, key=lambda demand: (self.amount in demand.amounts, demand.amounts))
        return Unsupported(str(Diagnostic(self.message, cause.span, cause.hint)))


@frozen
class Emitted:
    text: str
    """A whole source file. Its first line is a comment with the variant's debug name."""
    plan: Plan
    """The launches and host scalars. The spec's constraints, scratch and fills are put before them later."""
    entries: tuple[EmittedEntry, ...]
    features: tuple[str, ...] = ()
    shareable: bool = False
    """Whether the text may be joined with others of its kind into one translation unit."""
    includes: tuple[str, ...] = ()
    """The user's files that the backend's compiler will read for itself."""
    origins: tuple[Span | None, ...] = ()
    """Where each line of `text` comes from, in a language that has no `#line`."""
    demands: tuple[Demand, ...] = ()
    is_native: bool = False
    entries_at: int = 0
    """Where in `text` the entry points start, if another variant's may follow them. See `common_text`."""
    has_host_code: bool = False
    """Whether the source surely has some, which a compiler for devices alone would refuse."""
    shared_variables: tuple[SharedVariable, ...] = ()
    """For a compiler that reports their names and bytes alone."""
    rounding: float = 0.0
    masks_by_zeros: bool = False
    """These two are as a `Variant` has them."""

    @property
    def common_text(self) -> str:
        """Units that have the same are compiled as one, though not shareable. It leaves out the title."""
        return self.text[: self.entries_at].partition("\n")[2]


def joined(units: Sequence[Emitted]) -> str:
    """The text of one translation unit."""
    return "\n".join([units[0].text, *(unit.text[unit.entries_at :] for unit in units[1:])])


class PortableEmitter(Protocol):
    def machine(self, arch: str) -> "Machine": ...

    def emit(self, program: "Program", instance: Instance, arch: str) -> Emitted:
        """Raises SourceError for what the backend cannot express, and Unsupported for a type it lacks."""


class NativeEmitter(Protocol):
    def emit(self, source: "NativeSource", steps: Sequence[NativeStep]) -> Emitted:
        """Frames the user's text so that each step is an entry point with our name."""
