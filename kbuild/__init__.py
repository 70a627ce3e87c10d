"""kbuild: a declarative build system for GPU kernels.

`build` makes kernels, `bundle` and `export` ship them, and `load` runs them. Each is imported at first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kbuild.core import forks  # noqa: F401 (it has to see every fork)
from kbuild.core.errors import (
    ArgumentError,
    DeviceError,
    Error,
    FormatError,
    GradientError,
    GradientWarning,
    SpecError,
    Unavailable,
)

if TYPE_CHECKING:
    from kbuild.api import build
    from kbuild.driver.finish import BuildResult
    from kbuild.driver.shipping import BundleResult, bundle, export
    from kbuild.exporters.result import ExportResult
    from kbuild.runtime.device_arrays import Array
    from kbuild.runtime.kernel import Kernel
    from kbuild.runtime.library import Library, load
    from kbuild.runtime.recording import Recording
    from kbuild.runtime.selection import Selection

__all__ = [
    "ArgumentError",
    "Array",
    "BuildResult",
    "BundleResult",
    "DeviceError",
    "Error",
    "ExportResult",
    "FormatError",
    "GradientError",
    "GradientWarning",
    "Kernel",
    "Library",
    "Recording",
    "Selection",
    "SpecError",
    "Unavailable",
    "build",
    "bundle",
    "export",
    "load",
]

# Every Ninja edge imports this package, and none of them needs these.
_HOMES = {
    "api": ("build",),
    "driver.finish": ("BuildResult",),
    "driver.shipping": ("BundleResult", "bundle", "export"),
    "exporters.result": ("ExportResult",),
    "runtime.device_arrays": ("Array",),
    "runtime.recording": ("Recording",),
    "runtime.kernel": ("Kernel",),
    "runtime.library": ("Library", "load"),
    "runtime.selection": ("Selection",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"kbuild.{home}"), name)
    raise AttributeError(f"module 'kbuild' has no attribute '{name}'")
