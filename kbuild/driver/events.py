"""What a run reports on its way."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from kbuild.core.manifest import KernelRecord, Manifest, Variant
from kbuild.core.searches import History


class Waiting(NamedTuple):
    """Another command holds the build folder."""

    folder: Path


class Progress(NamedTuple):
    """What is under way, until the next event."""

    message: str


class Refused(NamedTuple):
    variants: Sequence[tuple[str, Variant]]
    """Those that failed or were skipped, each after the hardware or the target that refused it."""


class Probed(NamedTuple):
    manifests: Sequence[Manifest]
    not_run: Sequence[str]
    """The targets that were built, and that no device ran."""
    kernels: Sequence[KernelRecord]


class Round(NamedTuple):
    """A round of a search has ended."""

    histories: Sequence[History]
    most_trials: int | None


Event = Waiting | Progress | Refused | Probed | Round
Listener = Callable[[Event], None]
