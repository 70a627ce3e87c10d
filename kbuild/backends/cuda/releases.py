"""CUDA's major releases: the driver that each needs, and the extra that installs it.

A cubin loads on any driver of its compiler's major release, or of a later one.
"""

import re

OLDEST = 12
# The first driver of each.
DRIVERS = {11: 450, 12: 525, 13: 580}
EXTRAS = {12: "cuda12", 13: "cuda"}
INSTALL = "pip install 'kbuild[cuda]', or 'kbuild[cuda12]' for a driver before 580 or a GPU before sm_75"
# The compute capabilities that the last CUDA 12 builds for, and those of them that CUDA 13 dropped.
_DROPPED = (50, 52, 53, 60, 61, 62, 70, 72, 101)
_IN_12 = (*_DROPPED, 75, 80, 86, 87, 89, 90, 100, 103, 120, 121)


def install(major: int) -> str:
    return f"pip install 'kbuild[{EXTRAS.get(max(major, OLDEST), 'cuda')}]'"


def wheel(name: str, major: int) -> str:
    return f"nvidia-{name}-cu12" if major <= OLDEST else f"nvidia-{name}"


def how_to_build_for(capability: int, major: int) -> str:
    """For an NVRTC of that major release which lacks the chip."""
    needed = OLDEST if capability in _DROPPED or (capability in _IN_12 and major <= OLDEST) else max(EXTRAS)
    return f"pip install --upgrade {wheel('cuda-nvrtc', major)}" if needed == major else install(needed)


def major_of(text: bytes) -> int | None:
    """The release that made PTX, or a cubin from CUDA 13 on."""
    match = re.search(rb"Cuda compilation tools, release (\d+)\.", text)
    return int(match[1]) if match else None


def driver_problem(major: int, driver: tuple[int, int]) -> str | None:
    """Why a release's cubins do not load on a driver that has the given version of CUDA, and the fix."""
    if major <= driver[0]:
        return None
    problem = (
        f"CUDA {major} needs a newer NVIDIA driver than this one, which has CUDA {driver[0]}.{driver[1]}"
    )
    upgrade = f"upgrade the driver to {DRIVERS[major]} or later" if major in DRIVERS else "upgrade the driver"
    if driver[0] in EXTRAS:
        return f"{problem}; {install(driver[0])} and build again, or {upgrade}"
    return f"{problem}; {upgrade}"
