"""Where a vendor's toolchain may be installed."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

LIBRARY_FOLDERS = ("lib", "lib64", f"lib/{os.uname().machine}-linux-gnu")


def _listed(variable: str) -> list[Path]:
    return [Path(part) for part in os.environ.get(variable, "").split(os.pathsep) if Path(part).is_absolute()]


def candidates(stated: Iterable[Path], usual: str) -> list[Path]:
    """What the vendor's own variables state, then the active environments, then the vendor's usual place."""
    searched = [folder.parent for folder in _listed("PATH") + _listed("LD_LIBRARY_PATH")]
    # The system's own prefix is always on PATH, and a distribution's copy tends to be the oldest.
    system = [prefix for prefix in searched if prefix in (Path("/"), Path("/usr"))]
    own = [prefix for prefix in searched if prefix not in system]
    return list(
        dict.fromkeys([*stated, *_listed("CONDA_PREFIX"), Path(sys.prefix), *own, Path(usual), *system])
    )


def from_variables(*variables: str, within: str = "") -> list[Path]:
    return [Path(os.environ[name], within).absolute() for name in variables if os.environ.get(name)]


def library(prefixes: Sequence[Path], name: str) -> Path | None:
    """The first prefix's `name.so.N`."""
    for folder in (prefix / folder for prefix in prefixes for folder in LIBRARY_FOLDERS):
        by_major = {int(path.suffix[1:]): path for path in folder.glob(f"{name}.so.*") if _is_major(path)}
        if by_major:
            return by_major[max(by_major)]
    return None


def _is_major(path: Path) -> bool:
    return path.stem.endswith(".so") and path.suffix[1:].isdigit() and path.is_file()
