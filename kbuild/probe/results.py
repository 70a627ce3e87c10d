"""What probing comes to. A build that probes nothing imports only this."""

from kbuild.core.manifest import Manifest
from kbuild.core.records import frozen


@frozen
class Probed:
    manifest: Manifest
    timed: int
    """The variants that a timer really ran for."""
    peaks_problem: str | None
    left_out: int = 0
    """The variants that a software adapter did not run."""


@frozen
class MachineResult:
    probed: tuple[Probed, ...] = ()
    notes: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
