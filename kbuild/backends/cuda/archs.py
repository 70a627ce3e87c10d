"""The names of CUDA archs, what runs where, and what each has and holds."""

import re

from kbuild.core.dtypes import BF16, F8E4M3, F8E5M2, F16, DType
from kbuild.core.records import frozen

KIB = 1024
WARP_THREADS = 32
MAX_GROUP_THREADS = 1024
MAX_GROUP = (1024, 1024, 64)
# More than this has to be dynamic, and asked for before the launch.
DEFAULT_SHARED_BYTES = 48 * KIB
# Each allows more instructions than the one before, and the first compute capability that has it follows.
SUFFIXES = {"": 0, "f": 100, "a": 90}
# Jetson and DRIVE chips. Each runs only its own cubins, and no other chip runs those. 101 was renamed 110.
TEGRA = (53, 62, 72, 87, 101, 110)


@frozen
class Multiprocessor:
    warps: int
    groups: int
    shared_bytes: int
    reserved_shared_bytes: int = KIB
    """What the driver takes for each group."""
    shared_granule_bytes: int = 128
    barriers: int | None = None
    """None where they never run out first."""

    @property
    def max_group_shared_bytes(self) -> int:
        return self.shared_bytes - self.reserved_shared_bytes


# By compute capability.
MULTIPROCESSORS = {
    70: Multiprocessor(64, 32, 96 * KIB, 0, 256),
    72: Multiprocessor(64, 32, 96 * KIB, 0, 256),
    75: Multiprocessor(32, 16, 64 * KIB, 0, 256),
    80: Multiprocessor(64, 32, 164 * KIB),
    86: Multiprocessor(48, 16, 100 * KIB),
    87: Multiprocessor(48, 16, 164 * KIB),
    88: Multiprocessor(48, 16, 100 * KIB),
    89: Multiprocessor(48, 24, 100 * KIB),
    90: Multiprocessor(64, 32, 228 * KIB, barriers=64),
    100: Multiprocessor(64, 32, 228 * KIB, barriers=64),
    101: Multiprocessor(48, 24, 228 * KIB, barriers=24),
    103: Multiprocessor(64, 32, 228 * KIB, barriers=32),
    110: Multiprocessor(48, 24, 228 * KIB, barriers=24),
    120: Multiprocessor(48, 24, 100 * KIB, barriers=24),
    121: Multiprocessor(48, 24, 100 * KIB, barriers=24),
}
# These compile, but have no occupancy figures here.
OTHER_CAPABILITIES = (50, 52, 53, 60, 61, 62, 107)


@frozen
class Features:
    paired_floats: tuple[DType, ...] = ()
    """Those that one `cvt` makes two of."""
    has_cache_policies: bool = False
    has_tensor_cores: bool = False
    """Those of `mma.sync` at 16 x 8 x 16, with `cp.async` to feed them."""
    extras: tuple[str, ...] = ("quick_divide", "quick_exp", "quick_exp2")
    """The functions of `maths.EXTRAS` that it has an instruction for in f32."""


_AMPERE_EXTRAS = (*Features.extras, "maximum", "minimum")
# By the first compute capability that has them.
FEATURES = {
    0: Features(),
    80: Features((F16, BF16), has_cache_policies=True, has_tensor_cores=True, extras=_AMPERE_EXTRAS),
    89: Features(
        (F16, BF16, F8E4M3, F8E5M2), has_cache_policies=True, has_tensor_cores=True, extras=_AMPERE_EXTRAS
    ),
}


@frozen
class Arch:
    capability: int
    is_ptx: bool
    suffix: str
    """With `a` it may use instructions that only this very chip has, and with `f` those of its family."""

    def runs_on(self, capability: int) -> bool:
        if self.capability == capability:
            return True
        if self.capability > capability or self.suffix == "a":
            return False
        is_family = self.capability // 10 == capability // 10 and not {self.capability, capability} & {*TEGRA}
        return is_family or (self.is_ptx and not self.suffix)

    @property
    def multiprocessor(self) -> Multiprocessor | None:
        """None for PTX, which may meet any later chip."""
        return None if self.is_ptx else MULTIPROCESSORS.get(self.capability)


HOPPER = Arch(90, False, "a")
"""The one arch that has `wgmma`."""


def least_shared_bytes(name: str) -> int:
    """What a group may have on every chip that runs the arch."""
    chips = (one for capability, one in MULTIPROCESSORS.items() if rank(name, capability) is not None)
    return min((one.max_group_shared_bytes for one in chips), default=DEFAULT_SHARED_BYTES)


def parse(name: str) -> Arch | None:
    match = re.fullmatch(r"(sm|compute)_([1-9][0-9]{1,2})([af]?)", name)
    if match is None or int(match[2]) < SUFFIXES[match[3]]:
        return None
    return Arch(int(match[2]), match[1] == "compute", match[3])


def own_archs(capability: int) -> tuple[str, ...]:
    """The archs with a suffix whose cubins a chip runs."""
    known = sorted({capability, *MULTIPROCESSORS, *OTHER_CAPABILITIES}, reverse=True)
    names = (f"sm_{one}{suffix}" for one in known for suffix in "af")
    return tuple(name for name in names if rank(name, capability) is not None)


def features(name: str) -> Features:
    """What is no CUDA arch has none."""
    capability = arch.capability if (arch := parse(name)) else 0
    return FEATURES[max(first for first in FEATURES if first <= capability)]


def rank(name: str, capability: int) -> int | None:
    """None if a chip must not run the arch. Machine code beats PTX, then the nearer arch wins."""
    arch = parse(name)
    if arch is None or not arch.runs_on(capability):
        return None
    nearness = len(SUFFIXES) * arch.capability + list(SUFFIXES).index(arch.suffix)
    return nearness if arch.is_ptx else nearness + len(SUFFIXES) * (capability + 1)
