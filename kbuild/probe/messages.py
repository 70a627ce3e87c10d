"""What the probing process and its child tell each other. They run the same kbuild, so they send pickles."""

from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from kbuild.core.manifest import EntryPoint, Oracle, Peaks, SkippedWorkload, Status, Timing, Variant, Winner
from kbuild.core.probing import ProbeOptions

Answer = TypeVar("Answer")


def variant_id(variant: Variant | Winner) -> str:
    return f"{variant.target}/{variant.entrypoint_name}"


class Ask(Generic[Answer]):
    """A question. The child replies with any number of `Activity`s, and then the answer or an `Error`."""


@dataclass(frozen=True)
class AskTargets(Ask[tuple[str, ...]]):
    """Which of the build's targets does the device run?"""

    targets: tuple[str, ...]


class AskPeaks(Ask[Peaks]):
    """What are the device's ceilings?"""


@dataclass(frozen=True)
class AskCase(Ask["CaseResult"]):
    """Check and time the variants of one kernel that share their dtypes and specialisation."""

    kernel: str
    variant_ids: tuple[str, ...]
    options: ProbeOptions
    seconds: float | None
    """Its share of the budget, if one is set."""
    earlier_winners: tuple[Winner, ...] = ()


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
