"""Finds NVRTC and the CUDA headers: in NVIDIA's wheels, or else in an installed toolkit."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kbuild.backends.shared.compilers.prefixes import LIBRARY_FOLDERS, from_variables
from kbuild.backends.shared.compilers.rtc import RuntimeCompiler
from kbuild.core.errors import Unavailable
from kbuild.core.files import digest, file_digest

# The library is 100 MB. Its build id and its table of symbols, which any change moves, are at the start.
IDENTIFYING_BYTES = 1 << 20
# Each changes with every release of the package that it comes in.
IDENTIFYING_HEADERS = ("cuda_runtime_api.h", "cuda_fp16.hpp", "cuda/std/__cccl/version.h", "crt/mma.hpp")


@dataclass(frozen=True)
class Toolkit:
    library: Path
    include_dirs: tuple[Path, ...]

    def identity(self) -> str:
        with self.library.open("rb") as file:
            start = file.read(IDENTIFYING_BYTES)
        headers = (file_digest(folder / name) for name in IDENTIFYING_HEADERS for folder in self.include_dirs)
        return digest(start, str(self.library.stat().st_size), *filter(None, headers))


def _wheel_sets() -> Iterator[list[Path]]:
    """Since CUDA 13 the wheels of a major release share a folder. Before, each had its own."""
    roots = [root for entry in sys.path if (root := Path(entry, "nvidia").absolute()).is_dir()]
    for name in sorted({path.name for root in roots for path in root.glob("cu[0-9]*")}, reverse=True):
        yield [root / name for root in roots]
    yield [root / f"cuda_{part}" for root in roots for part in ("nvrtc", "runtime", "cccl", "nvcc")]


def _installed() -> Iterator[Path]:
    yield from from_variables("CUDA_HOME", "CUDA_PATH")
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parent.parent
    yield from (Path("/usr/local/cuda"), Path("/opt/cuda"), Path(sys.prefix))


def find() -> Toolkit:
    for roots in (*_wheel_sets(), *([root] for root in _installed())):
        folders = [root / name for root in roots for name in LIBRARY_FOLDERS]
        if libraries := [path for folder in folders for path in sorted(folder.glob("libnvrtc.so.*"))]:
            includes = ((root / name).absolute() for root in roots for name in ("include", "include/cccl"))
            return Toolkit(libraries[0].absolute(), tuple(filter(Path.is_dir, includes)))
    raise Unavailable("NVRTC is not installed; pip install 'kbuild[cuda]'")


def find_program(name: str) -> str | None:
    roots = [*(root for roots in _wheel_sets() for root in roots), *_installed()]
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(str(root / "bin") for root in roots))


@cache
def nvrtc(library: str) -> RuntimeCompiler:
    # NVRTC opens its other half by name, which a wheel's folder is not searched for.
    for builtins in Path(library).parent.glob("libnvrtc-builtins.so.*"):
        with suppress(OSError):
            ctypes.CDLL(str(builtins))
    return RuntimeCompiler(library, "nvrtc")
