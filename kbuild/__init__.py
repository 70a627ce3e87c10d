"""kbuild: a declarative build system for GPU kernels.

`load` runs kernels and `build` makes them. Importing this package imports nothing that `build` needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kbuild.core.errors import ArgumentError, DeviceError, Error, FormatError, SpecError, Unavailable

if TYPE_CHECKING:
    from kbuild.cli.finish import BuildResult
    from kbuild.cli.pipeline import build
    from kbuild.runtime.kernel import Kernel
    from kbuild.runtime.library import Library, load
    from kbuild.runtime.selection import Selection

__all__ = [
    "ArgumentError",
    "BuildResult",
    "DeviceError",
    "Error",
    "FormatError",
    "Kernel",
    "Library",
    "Selection",
    "SpecError",
    "Unavailable",
    "build",
    "load",
]

# Every Ninja edge imports this package, and none of them needs these.
_HOMES = {
    "BuildResult": "cli.finish",
    "build": "cli.pipeline",
    "Kernel": "runtime.kernel",
    "Library": "runtime.library",
    "load": "runtime.library",
    "Selection": "runtime.selection",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kbuild' has no attribute '{name}'")
    return getattr(import_module(f"kbuild.{_HOMES[name]}"), name)
