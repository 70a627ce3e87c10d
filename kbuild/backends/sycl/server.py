"""The child process that holds the SYCL runtime, and the messages that it takes.

The runtime may need a newer C++ library than the one an application has loaded (NumPy loads the system's),
and a process can hold only one. So this imports next to nothing, and the runtime's own library comes first.
"""

import ctypes
import marshal
import mmap
import os
import select
import signal
import socket
import struct
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

MAX_MESSAGE_BYTES = 1 << 16
# `sycl::device::get_devices(info::device_type)`, which returns a std::vector through a hidden first argument.
_GET_DEVICES, _CPU = "_ZN4sycl3_V16device11get_devicesENS0_4info11device_typeE", 4
# `kb::launch`: the grid, the group, dynamic shared bytes and the address of the parameters.
_LAUNCH = struct.Struct("8Q")


class Server:
    """Each method answers the request of its name. File descriptors come before its other arguments."""

    def __init__(self) -> None:
        self._mappings: dict[int, mmap.mmap] = {}
        self._libraries: dict[str, ctypes.CDLL] = {}
        self._libc = ctypes.CDLL(None)

    def start(self, runtime: str) -> bool:
        """Whether the runtime has a CPU device."""
        if (own := Path(runtime).with_name("libstdc++.so.6")).exists():
            ctypes.CDLL(str(own))
        vector = (ctypes.c_void_p * 3)()
        ctypes.CDLL(runtime)[_GET_DEVICES](vector, _CPU)
        return bool(vector[0] != vector[1])

    def map(self, descriptor: int) -> int:
        memory = mmap.mmap(descriptor, 0)
        os.close(descriptor)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self._mappings[address] = memory
        return address

    def unmap(self, address: int) -> None:
        self._mappings.pop(address).close()

    def load(self, descriptor: int, key: str) -> None:
        # The descriptor stays open, since the loader would take another file at the same path for this one.
        self._libraries[key] = ctypes.CDLL(f"/proc/self/fd/{descriptor}")

    def launch(self, key: str, entry: str, shape: tuple[int, ...], parameters: bytes) -> None:
        function = getattr(self._libraries[key], f"kb_launch_{entry}")
        function.restype = ctypes.c_char_p
        packed = ctypes.create_string_buffer(parameters)
        if problem := function(_LAUNCH.pack(*shape, ctypes.addressof(packed))):
            raise OSError(problem.decode(errors="replace"))
        self._libc.fflush(None)  # what the kernel printed, since this process is killed and never exits


def serve(connection: socket.socket) -> None:
    """Each answer is a result and a problem, of which one is None."""
    server = Server()
    while True:
        message, descriptors, _, _ = socket.recv_fds(connection, MAX_MESSAGE_BYTES, 1)
        if not message:
            return
        request, *arguments = marshal.loads(message)
        answer: tuple[Any, str | None]
        try:
            answer = getattr(server, request)(*descriptors, *arguments), None
        except (OSError, AttributeError) as error:
            answer = None, str(error)[: MAX_MESSAGE_BYTES // 8]
        connection.send(marshal.dumps(answer))


def _exit_on_hangup(connection: socket.socket) -> None:
    """A kernel that never ends must not outlive the application."""
    poller = select.poll()
    poller.register(connection, select.POLLRDHUP)
    poller.poll()
    os._exit(0)


def _main(descriptor: str) -> None:
    # Ctrl-C is the application's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    connection = socket.socket(fileno=int(descriptor))
    threading.Thread(target=_exit_on_hangup, args=(connection,), daemon=True).start()
    with suppress(ConnectionError):
        serve(connection)
    os._exit(0)  # the runtime takes longer to shut down than to start


if __name__ == "__main__":
    _main(*sys.argv[1:])
