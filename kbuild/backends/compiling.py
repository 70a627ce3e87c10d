"""What a backend's `compile`, `choose` and `inspect` modules provide."""

from collections.abc import Sequence
from dataclasses import field
from typing import Protocol

from kbuild.backends.emitting import Emitted
from kbuild.core.hardware import DeviceInfo
from kbuild.core.info import Info
from kbuild.core.records import frozen


@frozen
class Toolchain:
    """A compiler that was found. Finding is done once a build; each Ninja edge gets this record."""

    description: str
    identity: str
    """Changes when the output could, and not when the same compiler is reached by another path."""
    settings: dict[str, str] = field(default_factory=dict)
    """What the backend needs to drive it, such as paths. It is no part of a variant's key.

    With a `library`, it is taken to be the same for as long as these paths and the search paths are."""
    fallback_identity: str = ""
    """Of a second compiler, for native source that the first cannot take. It keys native variants alone."""


@frozen
class Choice:
    toolchain: Toolchain
    mismatch: str | None = None
    """Why the devices here cannot run what it would build for them, and the fix."""


@frozen
class Options:
    arch: str
    flags: tuple[str, ...] = ()
    include_dirs: tuple[str, ...] = ()
    fast_math: bool = False
    is_for_views: bool = False


@frozen
class Compiled:
    binary: bytes
    suffix: str
    reports: dict[str, str] = field(default_factory=dict)
    """Whatever else the compiler told that the inspector reads: a log, PTX, stack usage."""
    fallback_identity: str = ""
    """The toolchain's, if its second compiler made this."""


class Compiler(Protocol):
    DEFAULT_ARCH: str
    """What is built for when there is no local device."""
    BATCH_SIZE: int
    """How many variants one Ninja edge covers."""
    IS_LIBRARY: bool
    """Whether it compiles within the calling process, which a crash of it would end."""

    def check_arch(self, arch: str) -> None:
        """Raises UsageError for a name that is no arch of this backend. It needs no toolchain."""

    def covers(self, arch: str, wanted: str) -> bool:
        """Whether a body written for `wanted` belongs in a build for `arch`."""

    def find(self) -> Toolchain:
        """Raises Unavailable."""

    def compile(self, toolchain: Toolchain, units: Sequence[Emitted], options: Options) -> Compiled:
        """Makes one binary of the units; there are several only if all are shareable, or have one
        `common_text`.

        Raises CompileError, Unsupported or Interrupted. The bytes do not depend on the time or on any folder.
        """

    def command(self, toolchain: Toolchain, options: Options) -> list[str]:
        """What compile_commands.json puts before a source file's name. Empty if no program compiles it."""


class Chooser(Protocol):
    """For a backend whose toolchains differ in their archs, or in the drivers that they need."""

    def choose(self, wanted: Sequence[str], devices: Sequence[DeviceInfo]) -> Choice:
        """The best toolchain for the archs, where the empty one stands for the devices' own."""


class Inspector(Protocol):
    def inspect(self, compiled: Compiled, units: Sequence[Emitted], arch: str) -> dict[str, Info]:
        """What each entry point of the units uses, by name."""

    def check_limits(self, unit: Emitted, infos: Sequence[Info], arch: str) -> None:
        """Raises Unsupported, with the figure and the limit, if the arch cannot launch the unit.

        It is called before compiling with what the source tells, and again with what `inspect` found.
        """

    def disassemble(self, binary: bytes, entry: str) -> str:
        """Raises Unavailable if the tool for it is missing."""
