"""Chooses, among the toolkits here, one that builds for the targets and whose cubins the driver loads."""

from collections.abc import Iterable, Sequence

from kbuild.backends.compiling import Choice
from kbuild.backends.cuda import archs, compile, device, releases, toolkit
from kbuild.backends.cuda.toolkit import Toolkit
from kbuild.core.errors import Unavailable
from kbuild.core.hardware import DeviceInfo

_HAS_FAMILIES = (12, 9)
_ELSEWHERE = "To build for another machine, name an arch and add --no-probe"


def choose(wanted: Sequence[str], devices: Sequence[DeviceInfo]) -> Choice:
    chips = _parsed(one.arch for one in devices)
    own = chips if "" in wanted else []
    needed = own + _parsed(wanted)
    # The driver compiles PTX itself.
    is_loaded = any(arch.runs_on(chip.capability) for arch in needed if not arch.is_ptx for chip in chips)

    found = toolkit.find_all()
    loadable = [one for one in found if not (is_loaded and _driver_problem(one))]
    if not loadable:
        return Choice(compile.describe(found[0]), f"{_driver_problem(found[0])}. {_ELSEWHERE}")
    # Asking a toolkit takes a tenth of a second, so none is asked after one that will do.
    best = next((one for one in loadable if _count_built(one, needed) == len(needed)), None)
    best = best or max(loadable, key=lambda one: _count_built(one, needed))
    toolchain = compile.describe(best)
    if own and not _count_built(best, own):
        return Choice(toolchain, compile.lacking_arch(toolchain, devices[0].arch))
    return Choice(toolchain)


def _parsed(names: Iterable[str]) -> list[archs.Arch]:
    return [arch for arch in map(archs.parse, names) if arch]


def _driver_problem(found: Toolkit) -> str | None:
    return releases.driver_problem(found.major, device.cuda_version())


def _count_built(found: Toolkit, needed: Sequence[archs.Arch]) -> int:
    try:
        nvrtc = toolkit.nvrtc(str(found.library))
    except Unavailable:
        return 0
    known, has_families = nvrtc.supported_archs(), nvrtc.version() >= _HAS_FAMILIES
    return sum(arch.capability in known and (arch.suffix != "f" or has_families) for arch in needed)
