"""The registry of backends. A backend's modules are imported when they are asked for, and no sooner."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast

from kbuild.core.errors import UsageError, did_you_mean
from kbuild.core.records import frozen

if TYPE_CHECKING:
    from kbuild.backends.compiling import Chooser, Compiler, Inspector
    from kbuild.backends.devices import Driver
    from kbuild.backends.emitting import NativeEmitter, PortableEmitter
    from kbuild.backends.exporting import Exporter
    from kbuild.backends.sanitizing import Sanitizer

# DLPack's device types.
DLPACK_CPU, DLPACK_CUDA, DLPACK_OPENCL, DLPACK_METAL = 1, 2, 4, 8
DLPACK_ROCM, DLPACK_ONEAPI, DLPACK_WEBGPU = 10, 14, 15
# Added to a device type, for kbuild's own arrays where a framework's could not be read.
OWN_BUFFERS = 128


@frozen
class Backend:
    name: str
    source_suffix: str
    dlpack_device: int | None = None
    """Where arrays live whose addresses this backend's kernels take as they are."""
    has_ieee_floats: bool = False
    """Whether it keeps subnormals, and its maths functions are right to a few units in the last place."""
    buffer_device: int = 0
    """With no `dlpack_device`, DLPack's type for its buffers."""

    @property
    def array_device(self) -> int:
        """The device type of a `kbuild.Array` on this backend."""
        return self.dlpack_device or OWN_BUFFERS + self.buffer_device

    @property
    def is_host(self) -> bool:
        """Its code is a plain function: native source needs no grid, and portable source runs as loops."""
        return self.dlpack_device == DLPACK_CPU

    def _module(self, part: str) -> Any:
        return import_module(f"{__name__}.{self.name}.{part}")

    def portable(self) -> "PortableEmitter":
        return cast("PortableEmitter", self._module("emit_portable"))

    def native(self) -> "NativeEmitter":
        return cast("NativeEmitter", self._module("emit_native"))

    def compiler(self) -> "Compiler":
        return cast("Compiler", self._module("compile"))

    def inspector(self) -> "Inspector":
        return cast("Inspector", self._module("inspect"))

    def driver(self) -> "Driver":
        return cast("Driver", self._module("device"))

    def _optional_module(self, part: str) -> Any:
        return self._module(part) if find_spec(f"{__name__}.{self.name}.{part}") else None

    def chooser(self) -> "Chooser | None":
        return cast("Chooser | None", self._optional_module("choose"))

    @property
    def is_exportable(self) -> bool:
        """Whether exported C can launch on it."""
        return find_spec(f"{__name__}.{self.name}.export") is not None

    def exporter(self) -> "Exporter":
        return cast("Exporter", self._module("export"))

    def sanitizer(self) -> "Sanitizer | None":
        return cast("Sanitizer | None", self._optional_module("sanitize"))


# In the order that NumPy arrays try them.
BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("cpu", ".c", DLPACK_CPU, has_ieee_floats=True),
        Backend("cuda", ".cu", DLPACK_CUDA, has_ieee_floats=True),
        Backend("wgpu", ".wgsl", buffer_device=DLPACK_WEBGPU),
        Backend("opencl", ".cl", buffer_device=DLPACK_OPENCL),
        Backend("hip", ".hip", DLPACK_ROCM, has_ieee_floats=True),
        Backend("sycl", ".cpp", buffer_device=DLPACK_ONEAPI),
        Backend("metal", ".metal", buffer_device=DLPACK_METAL),
    )
}
HOST = next(backend for backend in BACKENDS.values() if backend.is_host)


def get(name: str) -> Backend:
    if name not in BACKENDS:
        hint = did_you_mean(name, BACKENDS) or f"the backends are {', '.join(BACKENDS)}"
        raise UsageError(f"unknown backend '{name}'; {hint}")
    return BACKENDS[name]
