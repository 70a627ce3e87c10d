"""Loads a shared library from bytes, without writing next to wherever they came from."""

import ctypes
import itertools
import os
from contextlib import suppress

from kbuild.core.errors import DeviceError

_loads = itertools.count()


def load(binary: bytes) -> ctypes.CDLL:
    if hasattr(os, "memfd_create"):
        # A sandbox may forbid running code from memory files, or have no /proc.
        with suppress(OSError):
            return _from_memory(binary)
    try:
        return _from_temporary_file(binary)
    except OSError as error:
        raise DeviceError(f"cannot load the kernel's library: {error}") from None


def _from_memory(binary: bytes) -> ctypes.CDLL:
    with os.fdopen(os.memfd_create("kbuild"), "wb") as file:
        file.write(binary)
        file.flush()
        # The loader hands back the old library for a path it has seen, and descriptors are reused.
        # So each load spells the same path its own way, with its number in binary as `./` and `/`.
        spelling = f"{next(_loads):b}".replace("1", "./").replace("0", "/")
        return ctypes.CDLL(f"/proc/self/fd/{spelling}{file.fileno()}")


def _from_temporary_file(binary: bytes) -> ctypes.CDLL:
    import tempfile

    with tempfile.NamedTemporaryFile(prefix=f"kbuild-{next(_loads)}-", suffix=".so") as file:
        file.write(binary)
        file.flush()
        return ctypes.CDLL(file.name)
