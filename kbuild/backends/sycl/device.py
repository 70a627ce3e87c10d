"""Runs SYCL libraries on DPC++'s CPU runtime, in a child process that shares the buffers' memory."""

import ctypes
import hashlib
import marshal
import mmap
import os
import socket
import sys
import threading
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kbuild.backends.cpu import host
from kbuild.backends.devices import Buffer, Launcher, device_index
from kbuild.backends.shared.devices import packing
from kbuild.backends.shared.devices.host_memory import HostMemoryDevice
from kbuild.backends.sycl import oneapi, server
from kbuild.core.errors import DeviceError, Unavailable
from kbuild.core.hardware import DeviceInfo, Hardware
from kbuild.core.manifest import Variant
from kbuild.core.plan import Dispatch
from kbuild.core.records import frozen

if TYPE_CHECKING:
    import subprocess

# Atomics on narrow elements exchange whole words, and no mapping is empty.
PADDING_BYTES = 4


@frozen
class _Memory:
    mapping: mmap.mmap
    child_address: int


def _stop(child: "subprocess.Popen[bytes]", connection: socket.socket, owner: int) -> None:
    connection.close()
    if os.getpid() == owner:
        child.kill()
        child.wait()


class SyclDevice(HostMemoryDevice):
    def __init__(self) -> None:
        import subprocess

        runtime = oneapi.runtime()
        self._connection, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-I", "-S", server.__file__, str(theirs.fileno())]
            child = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        self._close = weakref.finalize(self, _stop, child, self._connection, os.getpid())
        self._lock = threading.Lock()
        self._loaded: set[str] = set()
        self._unused: list[int] = []
        """Mappings to release. The garbage collector may run in the middle of a request, so it cannot ask."""
        try:
            has_cpu = self._ask("start", str(runtime))
        except DeviceError as error:
            raise Unavailable(f"cannot load the SYCL runtime: {error}") from None
        if not has_cpu:
            hint = "install Intel's CPU runtime, intel-opencl-rt"
            raise Unavailable(f"the SYCL runtime has no CPU device; {hint}")
        self.info = _describe(runtime)

    def _ask(self, *request: Any, descriptors: Sequence[int] = ()) -> Any:
        with self._lock:
            while self._unused:
                self._exchange(("unmap", self._unused.pop()), ())
            return self._exchange(request, descriptors)

    def _exchange(self, request: tuple[Any, ...], descriptors: Sequence[int]) -> Any:
        answer = b""
        try:
            socket.send_fds(self._connection, [marshal.dumps(request)], descriptors)
            answer = self._connection.recv(server.MAX_MESSAGE_BYTES)
        except OSError:
            pass
        finally:
            # After an interruption too: the answer that is still due would be taken for the next request's.
            if not answer:
                self._close()
        if not answer:
            raise DeviceError("the SYCL runtime's process has ended, perhaps by a fault in a kernel")
        result, problem = marshal.loads(answer)
        if problem is not None:
            raise DeviceError(problem)
        return result

    def allocate(self, nbytes: int, stream: int = 0) -> Buffer:
        try:
            # Shared memory is only committed when it is touched, and running out then kills the process.
            if nbytes > (self.info.memory_bytes or nbytes):
                raise DeviceError("the machine has less memory")
            with os.fdopen(os.memfd_create("kbuild"), "wb") as file:
                file.truncate(nbytes + PADDING_BYTES)
                memory = _Memory(mmap.mmap(file.fileno(), 0), self._ask("map", descriptors=[file.fileno()]))
        except (OSError, DeviceError) as error:
            raise DeviceError(f"cannot allocate {nbytes:,} bytes: {error}") from None
        weakref.finalize(memory, self._unused.append, memory.child_address)
        return Buffer(ctypes.addressof(ctypes.c_char.from_buffer(memory.mapping)), nbytes, owner=memory)

    def argument(self, buffer: Buffer) -> Any:
        return buffer

    def load(self, variant: Variant, binary: bytes) -> str:
        key = hashlib.sha256(binary).hexdigest()
        if key not in self._loaded:
            with os.fdopen(os.memfd_create("kbuild"), "wb") as file:
                file.write(binary)
                file.flush()
                self._ask("load", key, descriptors=[file.fileno()])
            self._loaded.add(key)
        return key

    def launcher(self, module: str, variant: Variant, dispatch: Dispatch) -> Launcher:
        pack = packing.struct_packer(variant)
        shape = (*dispatch.grid, *dispatch.group, dispatch.shared_bytes)

        def launch(values: Sequence[Any], stream: int) -> None:
            numbers = [
                one.owner.child_address + one.offset if isinstance(one, Buffer) else one for one in values
            ]
            try:
                self._ask("launch", module, dispatch.entry, shape, pack(*numbers))
            except DeviceError as error:
                raise DeviceError(f"cannot launch {dispatch.entry}: {error}") from None

        return launch


def _describe(runtime: Path) -> DeviceInfo:
    cpu = host.describe()
    hardware = Hardware.of("sycl", f"spirv_{cpu.arch}", cpu.hardware.name, cpu.hardware.parallelism)
    return replace(cpu, hardware=hardware, driver=f"DPC++ CPU runtime, {runtime.resolve().name}", arch="")


def devices() -> list[DeviceInfo]:
    return [SyclDevice().info]


def open_device(which: Any = 0) -> SyclDevice:
    device_index("sycl", which, lambda: 1)
    return SyclDevice()
