"""Requests to the link, from the command and from its compile edges.

They share one inherited socket with no name, which no other program can reach. A request sends a socket of
its own down it, so any number are under way at once, and a death at either end shows at the other.
"""

import socket
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any

from kbuild.core.errors import Error, Interrupted
from kbuild.fleet.messages import Request


class LinkLost(Interrupted):
    def __init__(self) -> None:
        super().__init__("the process that talks to the scheduler was killed or crashed")


def call(link: socket.socket, request: Request) -> Any:
    """The link's answer. If that is an error, it is raised."""
    ours, theirs = Pipe()
    with ours:
        try:
            with theirs:
                socket.send_fds(link, [b"+"], [theirs.fileno()])
            ours.send(request)
            answer = ours.recv()
        except (OSError, EOFError):
            raise LinkLost from None
    if isinstance(answer, Error):
        raise answer
    return answer


def callers(listening: socket.socket) -> Iterator["Connection[Any, Any]"]:
    while descriptors := socket.recv_fds(listening, 1, 1)[1]:
        yield Connection(descriptors[0])
