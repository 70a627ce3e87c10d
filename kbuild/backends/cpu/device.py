"""Runs kernels on the host: each entry point is a C function that takes its packed parameters."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kbuild.backends.cpu import host, macho
from kbuild.backends.devices import UNLIMITED, Direct, Launcher, device_index
from kbuild.backends.shared.devices import packing, shared_library
from kbuild.backends.shared.devices.environment import defaulted
from kbuild.backends.shared.devices.host_memory import HostMemoryDevice
from kbuild.core import forks
from kbuild.core.errors import DeviceError
from kbuild.core.hardware import DeviceInfo
from kbuild.core.manifest import Variant
from kbuild.core.plan import Dispatch

# GNU OpenMP's threads wait for each other by spinning, by default for milliseconds. On a busy machine the
# spinner holds the very core that the late thread needs, and a 0.2 ms kernel takes 8. This is about 0.1 ms.
SPIN_COUNT = "5000"
_SYSTEMS = {"Darwin": "macOS", "Linux": "Linux"}


class CpuDevice(HostMemoryDevice):
    def __init__(self, info: DeviceInfo) -> None:
        self.info = info

    def preference(self, arch: str) -> int | None:
        return host.rank(arch, self.info.arch)

    def load(self, variant: Variant, binary: bytes) -> ctypes.CDLL:
        self.require_arch(variant)
        built_on = "Darwin" if binary.startswith(macho.MAGIC) else "Linux"
        if (built_on == "Darwin") != (self.info.driver == "Darwin"):
            raise DeviceError(
                f"{variant.entrypoint_name} is a library for {_SYSTEMS[built_on]}, and this is "
                f"{_SYSTEMS.get(self.info.driver, self.info.driver)}; build for cpu on this system"
            )
        with defaulted("GOMP_SPINCOUNT", SPIN_COUNT, "OMP_WAIT_POLICY"):
            return shared_library.load(binary)

    def direct(self) -> Direct | None:
        return None if forks.has_stale_openmp else Direct()

    def entry_point(self, module: ctypes.CDLL, name: str) -> tuple[int, int, int]:
        return packing.function_address(_function(module, name)), UNLIMITED, 0

    def launcher(self, module: ctypes.CDLL, variant: Variant, dispatch: Dispatch) -> Launcher:
        function = _function(module, dispatch.entry)
        function.restype = None
        pack = packing.struct_packer(variant)

        def launch(values: Sequence[Any], stream: int) -> None:
            if forks.has_stale_openmp:
                with _one_thread():
                    function(pack(*values))
            else:
                function(pack(*values))

        return launch


def _function(module: ctypes.CDLL, name: str) -> Any:
    try:
        return module[name]
    except AttributeError:
        raise DeviceError(f"the library has no entry point {name}") from None


@contextmanager
def _one_thread() -> Iterator[None]:
    openmp = forks.gnu_openmp()
    before = openmp.omp_get_max_threads()
    openmp.omp_set_num_threads(1)
    try:
        yield
    finally:
        openmp.omp_set_num_threads(before)


def devices() -> list[DeviceInfo]:
    return [host.describe()]


def open_device(which: Any = 0) -> CpuDevice:
    device_index("cpu", which, lambda: 1)
    return CpuDevice(host.describe())
