"""Theoretical occupancy, by the rules that the driver applies."""

from dataclasses import replace

from kbuild.backends.cuda.archs import WARP_THREADS, Multiprocessor
from kbuild.backends.cuda.reports import Assembled
from kbuild.backends.shared.compilers.occupancy import Occupancy
from kbuild.core.info import Info
from kbuild.core.rounding import round_up

# The register file is in four parts, and a warp's registers all come from one, in whole granules.
PARTITIONS = 4
PARTITION_REGISTERS = 16384
REGISTER_GRANULE = 256


def occupancy(sm: Multiprocessor, registers: int, shared_bytes: int, barriers: int = 0) -> Occupancy:
    def room(warps: int) -> dict[str, int]:
        limits = {"warps": sm.warps // warps}
        if per_warp := round_up(registers * WARP_THREADS, REGISTER_GRANULE):
            limits["registers"] = PARTITION_REGISTERS // per_warp * PARTITIONS // warps
        if shared := round_up(shared_bytes + sm.reserved_shared_bytes, sm.shared_granule_bytes):
            limits["shared memory"] = sm.shared_bytes // shared
        limits["groups"] = sm.groups
        if sm.barriers and barriers:
            limits["barriers"] = sm.barriers // barriers
        return limits

    return Occupancy(WARP_THREADS, sm.warps, room)


def with_usage(
    info: Info, assembled: Assembled, sm: Multiprocessor | None, threads: int | None, bound: int | None = None
) -> Info:
    """Adds what ptxas reported, and what follows for a group of `threads` and for the best within `bound`."""
    info = replace(info, registers=assembled.registers, spill_bytes=assembled.spill_bytes)
    if sm is None or info.shared_bytes is None:
        return info
    found = occupancy(sm, assembled.registers, info.shared_bytes, assembled.barriers)
    return found.added_to(info, threads, bound)
