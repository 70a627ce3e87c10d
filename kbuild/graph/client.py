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
    """Sends the workers a pipe that holds the request, one for the answer, and this edge's output.

    Not a socket: macOS may empty one that its sender has closed before it arrives.
    """
    (request, asking), (answer, answering) = os.pipe(), os.pipe()
    os.write(asking, os.fsencode(batch))
    descriptors = b"".join(number.to_bytes(4, sys.byteorder) for number in (request, answering, 1))
    try:
        _socket.socket(fileno=workers).sendmsg(
            [b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)]
        )
        os.close(answering)
        if status := os.read(answer, 1):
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
