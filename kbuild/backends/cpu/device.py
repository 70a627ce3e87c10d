"""Runs kernels on the host: each entry point is a C function that takes its packed parameters."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kbuild.backends.cpu import host, macho
from kbuild.backends.devices import Launcher, device_index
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

    def launcher(self, module: ctypes.CDLL, variant: Variant, dispatch: Dispatch) -> Launcher:
        try:
            function = module[dispatch.entry]
        except AttributeError:
            raise DeviceError(f"the library has no entry point {dispatch.entry}") from None
        function.restype = None
        pack = packing.struct_packer(variant)

        def launch(values: Sequence[Any], stream: int) -> None:
            if forks.has_stale_openmp:
                with _one_thread():
                    function(pack(*values))
            else:
                function(pack(*values))

        return launch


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
