"""How near a winner comes to what the hardware allows."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

from kbuild.core.dtypes import DTYPES, with_accumulator
from kbuild.core.manifest import MemoryPoint, Peaks, Winner
from kbuild.core.records import frozen
from kbuild.core.signature import Signature

# No winner is this many times faster than the probes, unless they were disturbed or its work is overstated.
IMPOSSIBLE_SHARE = 2
# A smaller workload's time is mostly the launch, which says nothing of the peaks.
TELLING_BYTES = 64 << 10
# Within this factor of each other, two workloads meet the same caches.
LIKE_BYTES = 2


def bandwidth_gb_per_s(peaks: Peaks, footprint_bytes: int, caches: str, *, updates: bool = False) -> float:
    """The memory curve at a footprint, straight between its points on logarithmic axes."""

    def rate(point: MemoryPoint) -> float:
        if caches == "cold":
            return max(point.cold_gb_per_s, updates * point.cold_update_gb_per_s)
        return max(
            point.read_gb_per_s, point.write_gb_per_s, point.copy_gb_per_s, updates * point.update_gb_per_s
        )

    curve = peaks.memory_curve
    after = bisect.bisect_left(curve, footprint_bytes, key=lambda point: point.working_set_bytes)
    if after in (0, len(curve)):
        return rate(curve[min(after, len(curve) - 1)])
    low, high = curve[after - 1], curve[after]
    along = math.log(footprint_bytes / low.working_set_bytes, high.working_set_bytes / low.working_set_bytes)
    return math.pow(rate(low), 1 - along) * math.pow(rate(high), along)


def ops_per_s(peaks: Peaks, dtype: str) -> float | None:
    """The best that any unit does in the dtype, or in the one that it is computed in."""
    names = (dtype, DTYPES[dtype].accumulator.name)
    return max((peak.ops_per_s for peak in peaks.arithmetic if peak.dtype in names), default=None)


@frozen
class Work:
    """A winner, with what else decides its roofs."""

    winner: Winner
    dtypes: tuple[str, ...]
    footprint_bytes: int
    updates: bool = False
    """Whether it has an `inout` array, whose writes go to lines that it has just read."""

    @classmethod
    def of(cls, signature: Signature, winner: Winner, footprint_bytes: int) -> "Work":
        dtypes = tuple(arg.typed(with_accumulator(winner.dtypes)).dtype for arg in signature.arrays)
        return cls(winner, dtypes, footprint_bytes, any(arg.role == "inout" for arg in signature.arrays))

    def ops_per_s(self, peaks: Peaks) -> float:
        floats = [one for one in self.dtypes if DTYPES[one].is_float]
        return max((ops_per_s(peaks, one) or 0 for one in floats or self.dtypes), default=0)


class Shares(NamedTuple):
    """Of a winner's time, the least that memory allows, and that arithmetic does, where that is known."""

    memory: float
    arithmetic: float | None


def of_probes(peaks: Peaks, work: Work, caches: str) -> Shares:
    """Against what the probes reached, which a kernel may pass."""
    winner, rate = work.winner, work.ops_per_s(peaks)
    # Warm, the footprint says which cache serves. Cold, it is the traffic that amortises the launch.
    working_set_bytes = max(work.footprint_bytes, winner.bytes) if caches == "cold" else work.footprint_bytes
    bandwidth = bandwidth_gb_per_s(peaks, working_set_bytes, caches, updates=work.updates)
    memory = share_of(winner, winner.bytes / max(1.0, bandwidth * 1e9) * 1e6)
    return Shares(memory, share_of(winner, winner.flops / rate * 1e6) if winner.flops and rate else None)


def share_of(winner: Winner, microseconds: float) -> float:
    return round(microseconds / max(winner.median_us, 0.001), 4)


def share(peaks: Peaks, winner: Winner, dtype: str, footprint_bytes: int, caches: str) -> float:
    """Of the lower of the probes' roofs, for a kernel of one dtype with no `inout` array."""
    return highest(of_probes(peaks, Work(winner, (dtype,), footprint_bytes), caches))


def highest(shares: Shares) -> float:
    return max(shares.memory, shares.arithmetic or 0)


def with_shares(peaks: Peaks, works: Sequence[Work], caches: str) -> list[Winner]:
    """A roof is the best that the device was seen to do at like work, by a probe or by a winner."""
    measured = [(work, of_probes(peaks, work, caches)) for work in works]
    evidence = [
        (work, shares)
        for work, shares in measured
        if 1 < highest(shares) <= IMPOSSIBLE_SHARE and work.winner.bytes >= TELLING_BYTES
    ]

    def judged(work: Work, shares: Shares) -> Winner:
        if highest(shares) > IMPOSSIBLE_SHARE and work.winner.bytes >= TELLING_BYTES:
            return replace(work.winner, roofline_share=None)
        seen = [(work, shares), *evidence]
        memory = [(own.memory, one) for one, own in seen if _moves_alike(work, one)]
        arithmetic = [
            (own.arithmetic or 0, one) for one, own in seen if one.ops_per_s(peaks) == work.ops_per_s(peaks)
        ]
        under = [_under(shares.memory, memory), _under(shares.arithmetic or 0, arithmetic)]
        (share, raiser), (_, other) = sorted(under, key=itemgetter(0), reverse=True)
        return replace(work.winner, roofline_share=share, roof_raised_by=raiser or other)

    return [judged(work, shares) for work, shares in measured]


def _moves_alike(work: Work, other: Work) -> bool:
    least, most = sorted((work.winner.bytes, other.winner.bytes))
    return most <= LIKE_BYTES * least and (work.updates or not other.updates)


def _under(share: float, seen: Sequence[tuple[float, Work]]) -> tuple[float, str | None]:
    """The share of one roof, and who raised that."""
    best, work = max(seen, key=itemgetter(0))
    return (round(share / best, 4), work.winner.entrypoint_name) if best > 1 else (share, None)
