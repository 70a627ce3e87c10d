"""Finds NVRTC and the CUDA headers: in the toolkit that CUDA_HOME names, NVIDIA's wheels, or any toolkit."""

import ctypes
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from kbuild.backends.cuda import releases
from kbuild.backends.shared.compilers import prefixes
from kbuild.backends.shared.compilers.rtc import RuntimeCompiler
from kbuild.core.errors import Unavailable
from kbuild.core.files import digest, file_digest
from kbuild.core.records import frozen

# The library is 100 MB. Its build id and its table of symbols, which any change moves, are at the start.
IDENTIFYING_BYTES = 1 << 20
# Each changes with every release of the package that it comes in.
IDENTIFYING_HEADERS = (
    *("cuda_runtime_api.h", "cuda_fp16.hpp", "cuda/std/__cccl/version.h", "crt/mma.hpp", "curand_kernel.h"),
)
# CUDA's headers come in three packages, of which PyTorch installs one at most. One header of each, and
# the names of those that it has.
PARTS = {
    "cuda_fp16.h": r"cuda_\w+\.h|cooperative_groups.*|mma\.h|vector_\w+\.h|math_constants\.h|cuComplex\.h",
    "crt/mma.h": r"crt/.*",
    "cuda/std/type_traits": r"(?:cub|cuda|nv|thrust)/.*",
}
_CUDA_12_WHEELS = ("cuda_nvrtc", "cuda_runtime", "cuda_cccl", "cuda_nvcc", "curand")


@frozen
class Toolkit:
    library: Path
    include_dirs: tuple[Path, ...]

    @property
    def major(self) -> int:
        return int(self.library.name.split(".")[2])

    def identity(self) -> str:
        with self.library.open("rb") as file:
            start = file.read(IDENTIFYING_BYTES)
        headers = (file_digest(folder / name) for name in IDENTIFYING_HEADERS for folder in self.include_dirs)
        return digest(start, str(self.library.stat().st_size), *filter(None, headers))

    def missing_parts(self) -> list[str]:
        return [name for name in PARTS if not any((folder / name).is_file() for folder in self.include_dirs)]


def _wheel_sets() -> Iterator[list[Path]]:
    """Since CUDA 13 the wheels of a major release share a folder. Before, each had its own."""
    roots = [root for entry in sys.path if (root := Path(entry, "nvidia").absolute()).is_dir()]
    for name in sorted({path.name for root in roots for path in root.glob("cu[0-9]*")}, reverse=True):
        yield [root / name for root in roots]
    yield [root / part for root in roots for part in _CUDA_12_WHEELS]


def _stated() -> list[Path]:
    return prefixes.from_variables("CUDA_HOME", "CUDA_PATH")


def _installed() -> Iterator[Path]:
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parent.parent
    yield from (Path("/usr/local/cuda"), Path("/opt/cuda"), Path(sys.prefix))


def _include_dirs(roots: Sequence[Path]) -> tuple[Path, ...]:
    found: dict[Path, Path] = {}
    # conda keeps the headers under targets/ alone. In NVIDIA's own layout, include/ is a link to there.
    for place in (place for root in roots for place in (root, root / f"targets/{os.uname().machine}-linux")):
        for folder in filter(Path.is_dir, (place / "include", place / "include/cccl")):
            found.setdefault(folder.resolve(), folder)
    return tuple(found.values())


def _within(roots: Sequence[Path]) -> Toolkit | None:
    folders = (root / name for root in roots for name in prefixes.LIBRARY_FOLDERS)
    libraries = (path for folder in folders for path in sorted(folder.glob("libnvrtc.so.[0-9]*")))
    library = next(filter(Path.is_file, libraries), None)
    return Toolkit(library, _include_dirs(roots)) if library else None


def _major_of_headers(folders: Sequence[Path]) -> int | None:
    for folder in folders:
        with suppress(OSError):
            text = (folder / "cuda_runtime_api.h").read_bytes()
            if match := re.search(rb"#define CUDART_VERSION +(\d+)", text):
                return int(match[1]) // 1000
    return None


def _completed(toolkit: Toolkit) -> Toolkit:
    """An installed toolkit may have no NVRTC. Its headers still serve one of its major release."""
    if toolkit.missing_parts():
        for folders in (_include_dirs([root]) for root in (*_stated(), *_installed())):
            if _major_of_headers(folders) == toolkit.major:
                return replace(toolkit, include_dirs=tuple(dict.fromkeys((*toolkit.include_dirs, *folders))))
    return toolkit


def find_all() -> list[Toolkit]:
    """Best first: the one that is stated, then those with all their headers. Releases before 12 come last."""
    stated = filter(None, (_within([root]) for root in _stated()))
    others = filter(None, map(_within, (*_wheel_sets(), *([root] for root in _installed()))))
    found = [
        *map(_completed, stated),
        *sorted(map(_completed, others), key=lambda one: bool(one.missing_parts())),
    ]
    if not found:
        raise Unavailable(f"NVRTC is not installed; {releases.INSTALL}")
    return sorted(dict.fromkeys(found), key=lambda one: one.major < releases.OLDEST)


def find() -> Toolkit:
    return find_all()[0]


def find_program(name: str) -> str | None:
    roots = [*_stated(), *(root for roots in _wheel_sets() for root in roots), *_installed()]
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(str(root / "bin") for root in roots))


def hint_for_header(toolkit: Toolkit, header: str) -> str | None:
    """How to get a header that was not found, if it is one of NVIDIA's."""
    if any(re.fullmatch(PARTS[part], header) for part in toolkit.missing_parts()):
        return (
            f"<{header}> is one of CUDA's headers, and this NVRTC was installed without it, as PyTorch's is; "
            f"{releases.install(toolkit.major)}, or set CUDA_HOME to a whole toolkit"
        )
    if header.startswith("curand"):
        package = releases.wheel("curand", toolkit.major)
        return f"<{header}> comes with cuRAND; pip install {package}, or set CUDA_HOME to a whole toolkit"
    if re.fullmatch(r"cuda_(?:fp|bf)\d+\.h|(?:crt|cub|cuda|cooperative_groups)/.*", header):
        version = "{}.{}".format(*nvrtc(str(toolkit.library)).version())
        return (
            f"the headers beside NVRTC {version} have no <{header}>; it may be from another release of CUDA"
        )
    return None


def programs(name: str, first: Path) -> list[str]:
    """Every program of that name, with the one under `first` before the others."""
    roots = [first, *_stated(), *(root for roots in _wheel_sets() for root in roots), *_installed()]
    found = (*(shutil.which(name, path=root / "bin") for root in roots), shutil.which(name))
    return list(dict.fromkeys(filter(None, found)))


@cache
def nvrtc(library: str) -> RuntimeCompiler:
    # NVRTC opens its other half by name, which a wheel's folder is not searched for.
    for builtins in Path(library).parent.glob("libnvrtc-builtins.so.*"):
        with suppress(OSError):
            ctypes.CDLL(str(builtins))
    return RuntimeCompiler(library, "nvrtc")
