"""AMD's archs, what a compute unit of each holds, and the occupancy that follows."""

from kbuild.backends.shared.compilers.occupancy import Occupancy
from kbuild.core.records import frozen
from kbuild.core.rounding import round_up

KIB = 1024
MAX_GROUP_THREADS = 1024
SIMDS = 4
SHARED_GRANULE_BYTES = 512


@frozen
class ComputeUnit:
    """On RDNA, the pair of units that a group runs on. Waves and registers are those of one of its SIMDs."""

    wave_threads: int
    waves: int
    vector_registers: int
    register_granule: int
    shared_bytes: int = 64 * KIB
    max_group_shared_bytes: int = 64 * KIB
    barriers: int = 16
    """A group of more than one wave takes one."""
    scalar_registers: int | None = 800
    """None where each wave has its own."""


def _rdna(vector_registers: int, granule: int) -> ComputeUnit:
    return ComputeUnit(32, 16, vector_registers, granule, 128 * KIB, barriers=32, scalar_registers=None)


UNITS = {
    **dict.fromkeys(("gfx900", "gfx906", "gfx908"), ComputeUnit(64, 10, 256, 4)),
    **dict.fromkeys(("gfx90a", "gfx942"), ComputeUnit(64, 8, 512, 8)),
    "gfx950": ComputeUnit(64, 8, 512, 8, 160 * KIB, 160 * KIB),
    **dict.fromkeys((f"gfx103{model}" for model in range(7)), _rdna(1024, 16)),
    **dict.fromkeys(("gfx1102", "gfx1103", "gfx1150", "gfx1152"), _rdna(1024, 16)),
    **dict.fromkeys(("gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"), _rdna(1536, 24)),
}
WITH_MATRIX_CORES = ("gfx90a", "gfx942", "gfx950")


def occupancy(
    unit: ComputeUnit, vector_registers: int, scalar_registers: int, shared_bytes: int
) -> Occupancy:
    registers = round_up(max(1, vector_registers), unit.register_granule)

    def room(waves: int) -> dict[str, int]:
        limits = {
            "waves": SIMDS * unit.waves // waves,
            "registers": SIMDS * (unit.vector_registers // registers) // waves,
        }
        if unit.scalar_registers and scalar_registers:
            limits["scalar registers"] = SIMDS * (unit.scalar_registers // scalar_registers) // waves
        if shared_bytes:
            limits["shared memory"] = unit.shared_bytes // round_up(shared_bytes, SHARED_GRANULE_BYTES)
        if waves > 1:
            limits["barriers"] = unit.barriers
        return limits

    return Occupancy(unit.wave_threads, SIMDS * unit.waves, room)
