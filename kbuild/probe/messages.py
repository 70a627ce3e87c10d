"""What the probing process and its child tell each other. They run the same kbuild, so they send pickles."""

from collections.abc import Callable
from dataclasses import field, replace
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from kbuild.core.manifest import (
    Check,
    EntryPoint,
    Oracle,
    Peaks,
    SkippedWorkload,
    Status,
    Timing,
    Variant,
    Weakness,
    Winner,
)
from kbuild.core.probing import ProbeOptions
from kbuild.core.records import frozen

Answer = TypeVar("Answer")

# The activities that other work on the device would disturb.
TIMING, MEASURING = "timing", "measuring the peaks"


def variant_id(variant: Variant | Winner) -> str:
    return f"{variant.target}/{variant.entrypoint_name}"


class Ask(Generic[Answer]):
    """A question. The child replies with `Activity`s and `Verdict`s, and then the answer or an `Error`."""


@frozen
class AskTargets(Ask[tuple[str, ...]]):
    """Which of the build's targets does the device run?"""

    targets: tuple[str, ...]


class AskPeaks(Ask[Peaks]):
    """What are the device's ceilings?"""


class Fault(NamedTuple):
    reason: str
    check: Check


@frozen
class Verdict:
    """How one variant did on one class of hard input. The parent keeps it, in case the child is lost."""

    trial: str
    variant_id: str | None
    """None where it was the oracle that crashed or hung."""
    faults: tuple[Fault, ...]
    is_lost: bool = False
    """Whether it took the child down."""
    is_disputed: bool = False
    """As in a `Weakness`."""


@frozen
class AskCase(Ask["CaseResult"]):
    """Check and time the variants of one kernel that share their dtypes and specialisation."""

    kernel: str
    variant_ids: tuple[str, ...]
    options: ProbeOptions
    seconds: float | None
    """Its share of the budget, if one is set."""
    earlier_winners: tuple[Winner, ...] = ()
    verdicts: tuple[Verdict, ...] = ()
    """What an earlier child found out."""
    is_sample: bool = False
    """Whether they stand for the rest of the case, and so meet only the first and last workloads."""


@frozen
class AskReplay(Ask[str | None]):
    """Run one check again, and save its arrays. What does the variant do wrong, if anything?"""

    kernel: str
    variant_id: str
    voter_ids: tuple[str, ...]
    """The case's variants that passed, in case there is no better oracle."""
    check: Check
    output: Path
    options: ProbeOptions


@frozen
class Outcome:
    status: Status
    reason: str | None = None
    checked_against: Oracle | None = None
    timings: tuple[Timing, ...] = ()
    entry_points: tuple[EntryPoint, ...] = ()
    failed_check: Check | None = None

    def applied_to(self, variant: Variant) -> Variant:
        return replace(
            variant,
            status=self.status,
            reason=self.reason,
            checked_against=self.checked_against,
            timings=self.timings,
            failed_check=self.failed_check,
            entry_points=self.entry_points or variant.entry_points,
        )


@frozen
class CaseResult:
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    winners: tuple[Winner, ...] = ()
    skipped_workloads: tuple[SkippedWorkload, ...] = ()
    footprint_bytes: tuple[int, ...] = ()
    """Of each winner's workload."""
    timing_seconds: float = 0.0
    is_final: bool = True
    """False where the cause of a failure may lie outside the variant, so that the next run tries again."""
    weaknesses: tuple[Weakness, ...] = ()


@frozen
class Activity:
    """What the child is about to do. If it dies or falls silent, this is what is blamed."""

    doing: str
    seconds_allowed: float
    variant_id: str | None = None
    check: Check | None = None
    trial: str | None = None
    """Set while inputs are hard ones."""
    may_stray: bool = False
    """Whether it could write over the child's own memory, and bring it down later."""

    @property
    def is_timed(self) -> bool:
        return self.doing.startswith((TIMING, MEASURING))


Report = Callable[[Activity | Verdict], None]
