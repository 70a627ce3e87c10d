"""How near a winner comes to what the hardware allows."""

import bisect
import math

from kbuild.core.dtypes import DTYPES
from kbuild.core.manifest import MemoryPoint, Peaks, Winner


def bandwidth_gb_per_s(peaks: Peaks, footprint_bytes: int, caches: str) -> float:
    """The memory curve at a footprint, straight between its points on logarithmic axes."""

    def rate(point: MemoryPoint) -> float:
        warm = max(point.read_gb_per_s, point.write_gb_per_s, point.copy_gb_per_s)
        return point.cold_gb_per_s if caches == "cold" else warm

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


def least_us(
    peaks: Peaks, winner: Winner, dtype: str, footprint_bytes: int, caches: str
) -> tuple[float, float | None]:
    """The least time that memory allows, and that arithmetic does, if its amount and its peak are known."""
    # Warm, the footprint says which cache serves. Cold, it is the traffic that amortises the launch.
    working_set_bytes = max(footprint_bytes, winner.bytes) if caches == "cold" else footprint_bytes
    memory = winner.bytes / max(1.0, bandwidth_gb_per_s(peaks, working_set_bytes, caches) * 1e9) * 1e6
    rate = ops_per_s(peaks, dtype)
    return memory, winner.flops / rate * 1e6 if winner.flops and rate else None


def share_of(winner: Winner, microseconds: float) -> float:
    return round(microseconds / max(winner.median_us, 0.001), 4)


def share(peaks: Peaks, winner: Winner, dtype: str, footprint_bytes: int, caches: str) -> float:
    """The least time that memory or arithmetic allows, over the time taken."""
    memory, arithmetic = least_us(peaks, winner, dtype, footprint_bytes, caches)
    return share_of(winner, max(memory, arithmetic or 0))
