"""NVIDIA's compute-sanitizer."""

from kbuild.backends.compiling import Toolchain
from kbuild.backends.cuda import device, toolkit
from kbuild.backends.sanitizing import Tool
from kbuild.core.errors import Unavailable

_COMMON = ("--print-limit", "8", "--show-backtrace", "device", "--target-processes", "application-only")
_OPTIONS = {
    # Without padding, an access just past one buffer may land in the next.
    "memcheck": ("--report-api-errors", "no", "--padding", "1024"),
    "racecheck": (),
}
# A heading, then a place in a kernel. What the tool says of itself has none.
_FINDING = r"=+ \S.*\n=+ {2,}(?:at|and) .*\n(?:=+ {2,}.*\n)*"


def tools(toolchain: Toolchain, form: str) -> list[Tool]:
    if (program := toolkit.find_program("compute-sanitizer")) is None:
        raise Unavailable("there is no compute-sanitizer; install the CUDA toolkit, or put it on PATH")
    # Portable source may have all its threads store one value, which racecheck would report.
    names = ["memcheck"] if form == "portable" else list(_OPTIONS)
    return [
        Tool(
            f"compute-sanitizer's {name}",
            _FINDING,
            (program, "--tool", name, *_COMMON, *_OPTIONS[name]),
            flags=("-lineinfo",),
            noise="^=+ ",
        )
        for name in names
    ]


class _WatchedDevice(device.CudaDevice):
    _pool = None  # the tool pads only what it sees allocated one by one


def open_device() -> device.CudaDevice:
    return _WatchedDevice(device.devices()[0].index)
