"""Theoretical occupancy, by the rules that the driver applies."""

from dataclasses import dataclass, replace

from kbuild.backends.cuda.archs import WARP_THREADS, Multiprocessor
from kbuild.backends.cuda.reports import Assembled
from kbuild.core.info import Info
from kbuild.core.rounding import round_up

# The register file is in four parts, and a warp's registers all come from one, in whole granules.
PARTITIONS = 4
PARTITION_REGISTERS = 16384
REGISTER_GRANULE = 256


@dataclass(frozen=True)
class Usage:
    registers: int
    shared_bytes: int
    barriers: int = 0


def _warps(threads: int) -> int:
    return -(-threads // WARP_THREADS)


def resident_groups(sm: Multiprocessor, usage: Usage, threads: int) -> tuple[int, str]:
    """How many groups fit a multiprocessor at once, and what runs out first."""
    limits = {"warps": sm.warps // _warps(threads)}
    if usage.registers:
        per_warp = round_up(usage.registers * WARP_THREADS, REGISTER_GRANULE)
        limits["registers"] = PARTITION_REGISTERS // per_warp * PARTITIONS // _warps(threads)
    if shared := round_up(usage.shared_bytes + sm.reserved_shared_bytes, sm.shared_granule_bytes):
        limits["shared memory"] = sm.shared_bytes // shared
    limits["groups"] = sm.groups
    if sm.barriers and usage.barriers:
        limits["barriers"] = sm.barriers // usage.barriers
    limiter = min(limits, key=limits.__getitem__)
    return limits[limiter], limiter


def occupancy(sm: Multiprocessor, usage: Usage, threads: int) -> tuple[float, str]:
    groups, limiter = resident_groups(sm, usage, threads)
    return groups * _warps(threads) / sm.warps, limiter


def best_group_size(sm: Multiprocessor, usage: Usage, max_threads: int) -> int | None:
    """The size that keeps the most threads resident. Of equals, the driver takes the largest."""
    sizes = (min(size, max_threads) for size in range(round_up(max_threads, WARP_THREADS), 0, -WARP_THREADS))
    resident, size = max((size * resident_groups(sm, usage, size)[0], size) for size in sizes)
    return size if resident else None


def with_usage(
    info: Info, assembled: Assembled, sm: Multiprocessor | None, threads: int | None, bound: int | None = None
) -> Info:
    """Adds what ptxas reported, and what follows for a group of `threads` and for the best within `bound`."""
    info = replace(info, registers=assembled.registers, spill_bytes=assembled.spill_bytes)
    if sm is None or info.shared_memory.total_bytes is None:
        return info
    usage = Usage(assembled.registers, info.shared_memory.total_bytes, assembled.barriers)
    share, limiter = occupancy(sm, usage, threads) if threads else (None, None)
    best = best_group_size(sm, usage, bound) if bound else None
    return replace(info, occupancy=share, occupancy_limiter=limiter, min_group_size=best)
