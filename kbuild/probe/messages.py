"""What the probing process and its child tell each other, one JSON line at a time."""

from dataclasses import dataclass, field, replace
from typing import Literal

from kbuild.core.manifest import EntryPoint, Oracle, Peaks, SkippedWorkload, Status, Timing, Variant, Winner
from kbuild.core.probing import ProbeOptions


def variant_id(variant: Variant | Winner) -> str:
    return f"{variant.target}/{variant.entrypoint_name}"


@dataclass(frozen=True)
class AskTargets:
    """Which of the build's targets does the device run?"""

    targets: tuple[str, ...]
    op: Literal["targets"] = "targets"


@dataclass(frozen=True)
class AskPeaks:
    op: Literal["peaks"] = "peaks"


@dataclass(frozen=True)
class AskCase:
    """Check and time the variants of one kernel that share their dtypes and specialisation."""

    kernel: str
    variant_ids: tuple[str, ...]
    options: ProbeOptions
    seconds: float | None
    """Its share of the budget, if one is set."""
    earlier_winners: tuple[Winner, ...] = ()
    op: Literal["case"] = "case"


Ask = AskTargets | AskPeaks | AskCase


@dataclass(frozen=True)
class Question:
    about: Ask


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str | None = None
    checked_against: Oracle | None = None
    timings: tuple[Timing, ...] = ()
    entry_points: tuple[EntryPoint, ...] = ()

    def applied_to(self, variant: Variant) -> Variant:
        return replace(
            variant,
            status=self.status,
            reason=self.reason,
            checked_against=self.checked_against,
            timings=self.timings,
            entry_points=self.entry_points or variant.entry_points,
        )


@dataclass(frozen=True)
class CaseResult:
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    winners: tuple[Winner, ...] = ()
    skipped_workloads: tuple[SkippedWorkload, ...] = ()
    footprint_bytes: tuple[int, ...] = ()
    """Of each winner's workload."""
    timing_seconds: float = 0.0
    is_final: bool = True
    """False where the cause of a failure may lie outside the variant, so that the next run tries again."""


@dataclass(frozen=True)
class Activity:
    """What the child is about to do. If it dies or falls silent, this is what is blamed."""

    doing: str
    seconds_allowed: float
    variant_id: str | None = None


@dataclass(frozen=True)
class Answer:
    """One field is set."""

    activity: Activity | None = None
    targets: tuple[str, ...] | None = None
    peaks: Peaks | None = None
    case: CaseResult | None = None
    error: str | None = None
    """The child cannot go on."""
