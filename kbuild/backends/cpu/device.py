"""Runs kernels on the host: each entry point is a C function that takes its packed parameters."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

from kbuild.backends import packing, shared_library
from kbuild.backends.cpu import host
from kbuild.backends.host_memory import HostMemoryDevice
from kbuild.backends.running import Launcher
from kbuild.core.errors import DeviceError, Unavailable
from kbuild.core.hardware import DeviceInfo, Target
from kbuild.core.manifest import Variant
from kbuild.core.plan import Dispatch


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
