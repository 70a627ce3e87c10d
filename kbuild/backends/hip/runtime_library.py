"""Opens the copy of HIP's runtime that the application uses.

PyTorch's wheels bring a copy of their own. A stream or an address belongs to the copy that made it.
"""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from kbuild.backends.hip import rocm
from kbuild.core.errors import Unavailable

NAME = "libamdhip64"
# Packages that hold the library under lib/. PyTorch has its own, or else takes that of AMD's wheels.
_PACKAGES = ("torch", "_rocm_sdk_core")
# A wheel may add a hash to the name.
_FILE = rf"{NAME}(?:-\w+)?\.so[\w.-]*"
_MAPPED = re.compile(rf" (/.*/{_FILE})(?: \(deleted\))?$", re.MULTILINE)


def _in_wheels() -> Iterator[Path]:
    for spec in filter(None, map(PathFinder.find_spec, _PACKAGES)):
        for folder in spec.submodule_search_locations or ():
            paths = sorted(Path(folder, "lib").glob(f"{NAME}*"))
            yield from (path for path in paths if re.fullmatch(_FILE, path.name))


def _loaded() -> list[Path]:
    with suppress(OSError):
        mapped = _MAPPED.findall(os.fsdecode(Path("/proc/self/maps").read_bytes()))
        return list(map(Path, dict.fromkeys(mapped)))
    return []


def load() -> ctypes.CDLL:
    """One that is loaded, PyTorch's first. Else the one that PyTorch will load, and last the system's."""
    in_wheels = list(_in_wheels())
    for paths, mode in ((in_wheels + _loaded(), os.RTLD_NOLOAD), (in_wheels, ctypes.DEFAULT_MODE)):
        for path in paths:
            with suppress(OSError):
                return ctypes.CDLL(str(path), mode)
    try:
        return ctypes.CDLL(str(rocm.library(NAME)))
    except OSError as error:
        raise Unavailable(f"cannot load the HIP runtime: {error}") from None
