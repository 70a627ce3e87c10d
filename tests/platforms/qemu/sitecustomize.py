"""Makes the `cpu` device an Arm processor, whose kernels run under qemu."""

import ctypes
import mmap
import os
import struct
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

from kbuild.backends.cpu import compile, device, host
from kbuild.backends.devices import Buffer
from kbuild.backends.shared.devices import packing
from kbuild.core.errors import DeviceError
from kbuild.core.files import digest
from kbuild.core.hardware import Hardware
from kbuild.runtime.devices import Devices

SERVER = Path(os.environ["QEMU_SERVER"])
# Only the pages in use take memory.
SHARED_BYTES = 4 << 30
REQUEST = struct.Struct("512s512s2048s")
INFO = replace(host.describe(), hardware=Hardware.of("cpu", "aarch64", "qemu", 1), arch="aarch64")


class Emulated(device.CpuDevice):
    def __init__(self):
        super().__init__(INFO)
        shared = os.memfd_create("shared")
        os.ftruncate(shared, SHARED_BYTES)
        self.memory, self.ends = mmap.mmap(shared, SHARED_BYTES), {SHARED_BYTES: None}
        self.ours = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", SERVER, str(shared)]
        self.server = subprocess.Popen(
            command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[shared]
        )
        self.theirs = self.answer()

    def answer(self):
        if not (word := self.server.stdout.read(8)):
            raise DeviceError(f"qemu ended with status {self.server.wait()}")
        return int.from_bytes(word, "little")

    def allocate(self, nbytes, stream=0):
        size, start = (nbytes // mmap.PAGESIZE + 1) * mmap.PAGESIZE, 0
        for taken, end in sorted(self.ends.items()):
            if start + size <= taken:
                self.ends[start] = start + size
                return Buffer(self.ours + start, nbytes)
            start = end
        raise DeviceError(f"out of memory: cannot allocate {nbytes:,} bytes")

    def free(self, buffer, stream=0):
        del self.ends[buffer.handle - self.ours]

    def argument(self, buffer):
        return super().argument(buffer) - self.ours + self.theirs

    def load(self, variant, binary):
        self.require_arch(variant)
        path = SERVER.with_name(f"{os.getpid()}-{digest(binary)}.so")
        if not path.exists():  # one that is loaded must not be written again
            path.write_bytes(binary)
        return bytes(path)

    def launcher(self, module, variant, dispatch):
        pack = packing.struct_packer(variant)

        def launch(values, stream):
            self.server.stdin.write(REQUEST.pack(module, dispatch.entry.encode(), pack(*values)))
            self.answer()

        return launch


of_process = cache(lambda pid: Emulated())
Devices.stages = lambda *_: True  # a caller's arrays are not in the shared memory
compile.DEFAULT_ARCH = INFO.arch
device.devices = lambda: [INFO]
device.open_device = lambda which=0: of_process(os.getpid())
