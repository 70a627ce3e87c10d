"""What one Ninja edge is asked to do. A job is a file, so Ninja sees a change to it as to any input."""

from kbuild.backends.compiling import Options, Toolchain
from kbuild.core.hardware import Target
from kbuild.core.records import frozen
from kbuild.core.signature import Signature
from kbuild.spec.kernel import Body, Choice


@frozen
class Work:
    """Variants of one implementation."""

    signature: Signature
    body: Body
    choices: tuple[Choice, ...]
    spares: tuple[Choice, ...] = ()
    """More draws of a sample, which take the places of the choices that the target must skip."""

    @property
    def candidates(self) -> tuple[Choice, ...]:
        return *self.choices, *self.spares

    def options(self, target: Target) -> Options:
        body, is_for_views = self.body, all(one.is_for_views for one in self.choices)
        flags = body.flags.get(target.backend, ())
        return Options(target.arch, flags, body.include_dirs, body.fast_math, is_for_views)


@frozen
class Job:
    target: Target
    toolchain: Toolchain | None
    """None to write source only."""
    code_sha256: str
    """kbuild's own code and templates."""
    root: str
    """The project's folder, from the build folder."""
    source_dir: str
    binary_dir: str
    work: tuple[Work, ...]
    is_internal: bool = False
    is_oracle: bool = False
