"""What a backend's `emit_portable` and `emit_native` modules provide. Neither needs a toolchain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from kbuild.core.errors import Span
from kbuild.core.info import Info
from kbuild.core.instance import Instance, NativeStep
from kbuild.core.plan import Plan
from kbuild.core.sources import Sources

if TYPE_CHECKING:
    from kbuild.okl.program import Machine, Program


@dataclass(frozen=True)
class EmittedEntry:
    name: str
    group: tuple[int, ...] | None
    """The group it is launched with, along x, y and z. None if that is decided at run time."""
    dynamic_shared_bytes: int | None
    """None if that is decided at run time."""
    info: Info
    """What the source alone tells. The inspector completes it, and the compiler's figures win."""


@dataclass(frozen=True)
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


class PortableEmitter(Protocol):
    def machine(self, arch: str) -> "Machine": ...

    def emit(self, program: "Program", instance: Instance, arch: str) -> Emitted:
        """Raises SourceError for what the backend cannot express, and Unsupported for a type it lacks."""


class NativeEmitter(Protocol):
    def emit(
        self,
        path: str,
        text: str,
        steps: Sequence[NativeStep],
        instance: Instance,
        arch: str,
        sources: Sources,
    ) -> Emitted:
        """Frames the user's `text`, read from `path`, so that each step is an entry point with our name."""
