"""The memory of a device that computes on the host's own."""

import ctypes
import mmap
from contextlib import suppress

from kbuild.backends.devices import Buffer, Device
from kbuild.backends.shared.devices.packing import address_of
from kbuild.core.errors import DeviceError

ALIGNMENT_BYTES = 256
# NumPy asks for huge pages from this size on. Doing the same makes timings hold for callers' arrays.
HUGE_PAGES_FROM_BYTES = 4 << 20


class HostMemoryDevice(Device):
    """Every operation is done when it returns."""

    def allocate(self, nbytes: int, stream: int = 0) -> Buffer:
        try:
            memory = (
                _large(nbytes) if nbytes >= HUGE_PAGES_FROM_BYTES else bytearray(nbytes + ALIGNMENT_BYTES)
            )
        except (OSError, MemoryError, OverflowError):
            raise DeviceError(f"out of memory: cannot allocate {nbytes:,} bytes") from None
        owner = ctypes.c_char.from_buffer(memory)
        address = ctypes.addressof(owner)
        return Buffer(address + -address % ALIGNMENT_BYTES, nbytes, owner=owner)

    def upload(self, buffer: Buffer, data: memoryview) -> None:
        if buffer.nbytes:
            ctypes.memmove(_address(buffer), address_of(data, buffer.nbytes), buffer.nbytes)

    def download(self, buffer: Buffer, into: memoryview) -> None:
        if buffer.nbytes:
            ctypes.memmove(address_of(into, buffer.nbytes), _address(buffer), buffer.nbytes)

    def copy(self, destination: Buffer, source: Buffer) -> None:
        nbytes = min(destination.nbytes, source.nbytes)
        ctypes.memmove(_address(destination), _address(source), nbytes)

    def fill(self, buffer: Buffer, element: bytes, stream: int = 0) -> None:
        start = _address(buffer)
        if len(set(element)) == 1:
            ctypes.memset(start, element[0], buffer.nbytes)
            return
        filled = min(len(element), buffer.nbytes)
        ctypes.memmove(start, element, filled)
        while filled < buffer.nbytes:
            ctypes.memmove(start + filled, start, min(filled, buffer.nbytes - filled))
            filled *= 2

    def synchronize(self) -> None:
        """Nothing is ever queued."""


def _address(buffer: Buffer) -> int:
    return int(buffer.handle + buffer.offset)


def _large(nbytes: int) -> mmap.mmap:
    memory = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory
