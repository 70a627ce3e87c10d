"""What limits a winner, as far as its time, the peaks and its resources tell."""

from collections.abc import Iterator
from typing import Literal

from kbuild import backends
from kbuild.backends.shared.devices.packing import plan_of
from kbuild.core.manifest import Manifest, Variant, Winner
from kbuild.core.records import frozen
from kbuild.core.signature import Signature
from kbuild.probe import roofline
from kbuild.probe.problems import Problem
from kbuild.runtime.schedules import resolve

Limit = Literal["launch", "memory", "arithmetic", "spills", "occupancy", "groups", "unknown"]

# From this share of a roof on, tuning has little left to gain.
AT_THE_ROOF = 0.8
MOSTLY_LAUNCHING = 0.5
# Above it, more resident threads seldom hide more latency.
LOW_OCCUPANCY = 0.5


@frozen
class Bottleneck:
    limits: tuple[Limit, ...]
    """A roof that it has reached, or else all that may be keeping it from one."""
    launches: int
    groups: int | None
    """In its largest launch. None on the host, where a kernel shares out its own groups."""
    launch_share: float | None = None
    """Of its time, what as many launches that do nothing take."""
    memory_share: float | None = None
    """Of its time, what its bytes take at the measured bandwidth."""
    arithmetic_share: float | None = None


def bottleneck(manifest: Manifest, signature: Signature, variant: Variant, winner: Winner) -> Bottleneck:
    problem = Problem.of(signature, variant, winner.workload)
    grids = [one.grid for one in resolve(plan_of(variant), problem.values_for(variant)).dispatches]
    is_host = manifest.hardware.runtime == backends.HOST.name
    groups = None if is_host else max((x * y * z for x, y, z in grids), default=0)
    suspects = tuple(_suspects(variant, groups, manifest.hardware.parallelism)) or ("unknown",)
    if (peaks := manifest.peaks) is None:
        return Bottleneck(suspects, len(grids), groups)
    # An empty launch takes no longer than this one did.
    launch = min(1.0, roofline.share_of(winner, len(grids) * peaks.launch_overhead_us))
    work = roofline.Work.of(signature, winner, problem.footprint_bytes)
    memory, arithmetic = (
        _as_recorded(winner, one) for one in roofline.of_probes(peaks, work, manifest.caches)
    )
    limits = suspects
    # The memory curve counts the launch too, so a tiny problem is always near it.
    if launch >= MOSTLY_LAUNCHING:
        limits = ("launch",)
    elif max(memory or 0, arithmetic or 0) >= AT_THE_ROOF:
        limits = ("memory",) if (memory or 0) >= (arithmetic or 0) else ("arithmetic",)
    return Bottleneck(limits, len(grids), groups, launch, memory, arithmetic)


def _as_recorded(winner: Winner, share: float | None) -> float | None:
    """A share of what the probes reached, as one of the roof that the manifest's winners left."""
    if share is not None and winner.roof_raised_by and winner.roofline_share is not None:
        return min(share, winner.roofline_share)
    return None if share is None or share > 1 else share


def _suspects(variant: Variant, groups: int | None, parallelism: int) -> Iterator[Limit]:
    infos = [entry.info for entry in variant.entry_points]
    if any(info.spill_bytes for info in infos):
        yield "spills"
    if any(info.occupancy is not None and info.occupancy < LOW_OCCUPANCY for info in infos):
        yield "occupancy"
    if groups is not None and groups < parallelism:
        yield "groups"
