"""The command of a compile edge, run as a script: `python -I -S client.py BATCH`, in the build folder.

Under `kbuild` it hands its batch to a warm worker (see workers.py) and waits. Under a bare `ninja` it becomes
the process that does the work. It is started for every batch, so it imports next to nothing.
"""

import _socket
import os
import sys

# The descriptor of the socket that the workers listen to.
WORKERS_VARIABLE = "KBUILD_WORKERS_FD"


def _hand_over(batch: str, workers: int) -> int:
    """Sends the workers a socket that holds the request, and this edge's output."""
    ours, theirs = _socket.socketpair()
    ours.sendall(os.fsencode(batch))
    descriptors = b"".join(number.to_bytes(4, sys.byteorder) for number in (theirs.fileno(), 1))
    try:
        _socket.socket(fileno=workers).sendmsg(
            [b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)]
        )
        theirs.close()
        if status := ours.recv(1):
            return status[0]
    except OSError:
        pass
    print(f"kbuild: the process that compiled {batch} was killed or crashed", file=sys.stderr)
    return 1


if __name__ == "__main__":
    if WORKERS_VARIABLE not in os.environ:
        os.execv(sys.executable, [sys.executable, "-P", "-m", "kbuild.graph.edge", sys.argv[1]])
    try:
        sys.exit(_hand_over(sys.argv[1], int(os.environ[WORKERS_VARIABLE])))
    except KeyboardInterrupt:
        sys.exit(130)
