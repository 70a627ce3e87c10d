"""Runs kernels on the host: each entry point is a C function that takes its packed parameters."""

import ctypes
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kbuild.backends.cpu import host
from kbuild.backends.devices import Launcher
from kbuild.backends.shared.devices import packing, shared_library
from kbuild.backends.shared.devices.host_memory import HostMemoryDevice
from kbuild.core.errors import DeviceError, Unavailable
from kbuild.core.hardware import DeviceInfo, Target
from kbuild.core.manifest import Variant
from kbuild.core.plan import Dispatch

# GNU OpenMP's threads wait for each other by spinning, by default for milliseconds. On a busy machine the
# spinner holds the very core that the late thread needs, and a 0.2 ms kernel takes 8. This is about 0.1 ms.
SPIN_COUNT = "5000"


@contextmanager
def _brief_spinning() -> Iterator[None]:
    """The runtime reads its settings when it is first loaded. A user's own setting stands."""
    is_ours = not os.environ.keys() & {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"}
    if is_ours:
        os.environ["GOMP_SPINCOUNT"] = SPIN_COUNT
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop("GOMP_SPINCOUNT", None)


class CpuDevice(HostMemoryDevice):
    def __init__(self, info: DeviceInfo) -> None:
        self.info = info

    def preference(self, arch: str) -> int | None:
        return host.rank(arch, self.info.arch)

    def load(self, variant: Variant, binary: bytes) -> ctypes.CDLL:
        # Loading runs the library's constructors, so the refusal has to come first.
        arch = Target.parse(variant.target).arch
        if arch and self.preference(arch) is None:
            raise DeviceError(f"{variant.entrypoint_name} is for {arch}, and this CPU is {self.info.arch}")
        with _brief_spinning():
            return shared_library.load(binary)

    def launcher(self, module: ctypes.CDLL, variant: Variant, dispatch: Dispatch) -> Launcher:
        try:
            function = module[dispatch.entry]
        except AttributeError:
            raise DeviceError(f"the library has no entry point {dispatch.entry}") from None
        function.restype = None
        # `0Q` pads the end, as C does.
        pack = struct.Struct(packing.struct_codes(packing.plan_of(variant).params) + "0Q").pack

        def launch(values: Sequence[Any], stream: int) -> None:
            function(pack(*values))

        return launch


def devices() -> list[DeviceInfo]:
    return [host.describe()]


def open_device(which: Any = 0) -> CpuDevice:
    if which != 0:
        raise Unavailable(f"there is no cpu device {which!r}; the host is device 0")
    return CpuDevice(host.describe())
