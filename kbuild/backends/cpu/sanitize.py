"""AddressSanitizer and UndefinedBehaviorSanitizer, for native source."""

import ctypes
import os
import shlex
import tempfile
from pathlib import Path

from kbuild.backends.compiling import Toolchain
from kbuild.backends.cpu import host
from kbuild.backends.cpu.device import CpuDevice
from kbuild.backends.devices import Buffer
from kbuild.backends.sanitizing import Tool
from kbuild.backends.shared.compilers.tools import run
from kbuild.backends.shared.devices.host_memory import ALIGNMENT_BYTES
from kbuild.core.errors import DeviceError, Unavailable
from kbuild.core.manifest import Variant

_FLAGS = ("-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
_CLANG_LIBRARIES = [
    f"libclang_rt.asan{end}" for end in (f"-{os.uname().machine}.so", ".so", "_osx_dynamic.dylib")
]
_FINDING = r"SUMMARY: AddressSanitizer: .*|.*: runtime error: .*"


def tools(toolchain: Toolchain, form: str) -> list[Tool]:
    if form != "native":
        return []
    is_gcc = toolchain.description.startswith("gcc")
    names = ["libasan.so", "libasan.dylib"] if is_gcc else _CLANG_LIBRARIES
    compiler = shlex.split(toolchain.settings["command"])
    paths = (run([*compiler, f"-print-file-name={name}"]).strip() for name in names)
    if (library := next((path for path in paths if Path(path).is_absolute()), None)) is None:
        raise Unavailable(f"there is no ASan; install {names[0]} for {toolchain.description}")
    # Python was not built with ASan, whose library must be the first to load. Its leaks are Python's own.
    # On macOS `python` may start another program, which needs the variable too.
    preload = "DYLD_INSERT_LIBRARIES" if library.endswith(".dylib") else "LD_PRELOAD"
    environment = {preload: library, "ASAN_OPTIONS": "detect_leaks=0:redzone=1024:symbolize=1:strip_env=0"}
    flags = _FLAGS if is_gcc else (*_FLAGS, "-shared-libasan")
    return [Tool("ASan and UBSan", _FINDING, (), environment, flags, "^SUMMARY: ")]


class _WatchedDevice(CpuDevice):
    def __init__(self) -> None:
        super().__init__(host.describe())
        self._libc = ctypes.CDLL(None)

    def load(self, variant: Variant, binary: bytes) -> ctypes.CDLL:
        """From a file that stays, since a report's lines are read from it."""
        with tempfile.NamedTemporaryFile(suffix=".so", delete=False) as file:
            file.write(binary)
        return ctypes.CDLL(file.name)

    def allocate(self, nbytes: int, stream: int = 0) -> Buffer:
        address = ctypes.c_void_p()
        if self._libc.posix_memalign(ctypes.byref(address), *map(ctypes.c_size_t, (ALIGNMENT_BYTES, nbytes))):
            raise DeviceError(f"out of memory: cannot allocate {nbytes:,} bytes")
        return Buffer(address.value, nbytes)

    def free(self, buffer: Buffer, stream: int = 0) -> None:
        self._libc.free(ctypes.c_void_p(buffer.handle))


open_device = _WatchedDevice
