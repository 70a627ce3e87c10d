"""Finds DPC++'s compiler and its runtime, which may be installed without it."""

import shutil
from pathlib import Path

from kbuild.backends.shared.compilers import prefixes
from kbuild.core.errors import Unavailable

_COMPILER_FOLDER = "compiler/latest"


def _candidates() -> list[Path]:
    stated = prefixes.from_variables("CMPLR_ROOT") + prefixes.from_variables(
        "ONEAPI_ROOT", within=_COMPILER_FOLDER
    )
    return prefixes.candidates(stated, f"/opt/intel/oneapi/{_COMPILER_FOLDER}")


def _icpx() -> Path | None:
    stated = (shutil.which("icpx", path=prefix / "bin") for prefix in _candidates())
    found = next(filter(None, stated), None) or shutil.which("icpx")
    return Path(found).absolute() if found else None


def compiler() -> Path:
    if found := _icpx():
        return found
    raise Unavailable(
        "there is no icpx; install oneAPI DPC++ (or conda-forge's dpcpp_linux-64), or set ONEAPI_ROOT"
    )


def runtime() -> Path:
    """The compiler's own comes first, since what it builds may need that very release."""
    beside = [found.resolve().parent.parent] if (found := _icpx()) else []
    if library := prefixes.library([*beside, *_candidates()], "libsycl"):
        return library
    raise Unavailable(
        "there is no SYCL runtime; install oneAPI's (or conda-forge's intel-sycl-rt and intel-opencl-rt), "
        "or set ONEAPI_ROOT"
    )
