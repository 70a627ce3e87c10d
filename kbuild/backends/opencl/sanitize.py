"""Oclgrind, for native source. It stands in for every OpenCL driver, with a simulated device."""

import shutil

from kbuild.backends.compiling import Toolchain
from kbuild.backends.devices import Buffer
from kbuild.backends.opencl import platforms
from kbuild.backends.opencl.device import OpenClDevice
from kbuild.backends.sanitizing import Tool
from kbuild.core.errors import Unavailable

# The simulator's own limits are lower than those of the devices that a variant was built for.
_OPTIONS = ("--data-races", "--max-errors", "8", "--local-mem-size", str(256 << 10), "--max-wgsize", "4096")
# A heading, and indented lines that end at the source.
_FINDING = r"\S.*\n(?:\t.*\n)*?\tKernel: .*\n(?:\t.*\n)*"
_NOISE = r"^\t(?:Kernel: .*|  .*(?:!dbg.*|source not available\))|)\n"


def tools(toolchain: Toolchain, form: str) -> list[Tool]:
    if form != "native":
        return []
    if (program := shutil.which("oclgrind")) is None:
        raise Unavailable("there is no Oclgrind; install oclgrind")
    return [Tool("Oclgrind", _FINDING, (program, *_OPTIONS), noise=_NOISE)]


class _WatchedDevice(OpenClDevice):
    def allocate(self, nbytes: int, stream: int = 0) -> Buffer:
        with self._doing(f"allocate {nbytes:,} bytes"):
            return Buffer(self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, nbytes or 1), nbytes)


def open_device() -> OpenClDevice:
    for device in platforms.handles():
        if device.platform.name == "Oclgrind":
            return _WatchedDevice(platforms.api().CommandQueue(platforms.context(device), device), 0)
    raise Unavailable("pyopencl does not see its device")
