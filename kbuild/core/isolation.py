"""Calls a function in a child process that stays warm, so that a crash within it is only an exception."""

import os
import signal
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any

from kbuild.core.errors import Crashed, Error, Interrupted
from kbuild.core.process import Child, collect_seldom

# Enough for an assertion's message.
LAST_WORDS_BYTES = 2000
# Not the system's limit, which on macOS may be 2^63 - 1, while they are closed there one by one.
MAX_DESCRIPTORS = 1 << 16


class Isolated:
    """The child runs a module's `main(*arguments)`, which calls `serve`. It is started when it is needed."""

    def __init__(self, name: str, module: str, *arguments: str) -> None:
        self._name, self._module, self._arguments = name, module, arguments
        self._running: tuple[Child, Connection, IO[bytes]] | None = None
        self._resources = ExitStack()

    @property
    def is_warm(self) -> bool:
        return self._running is not None

    def _start(self) -> tuple[Child, Connection, IO[bytes]]:
        ours, theirs = Pipe()
        self._resources.enter_context(ours)
        with theirs:
            log = self._resources.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            child = Child(self._module, self._arguments, (theirs.fileno(), log.fileno(), log.fileno()))
        self._resources.callback(child.stop)
        return child, ours, log

    def call(self, *arguments: object) -> Any:
        """Raises what the function raises, or Crashed."""
        child, connection, log = self._running = self._running or self._start()
        earlier = log.tell()
        try:
            connection.send(arguments)
            result, raised = connection.recv()
        except (OSError, EOFError):
            status = child.wait()
            log.seek(max(earlier, log.tell() - LAST_WORDS_BYTES))
            last_words = log.read().decode(errors="replace")
            self.close()
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise Crashed(f"{self._name} crashed ({cause})\n{last_words}".strip()) from None
        if raised is None:
            return result
        kind, args, fields = raised
        error = kind.__new__(kind, *args)
        vars(error).update(fields)
        raise error

    def close(self) -> None:
        self._running = None
        self._resources.close()


def serve(function: Callable[..., object]) -> None:
    # A fork has its parent's locks and pipes, for whose release others wait.
    os.closerange(3, MAX_DESCRIPTORS)
    collect_seldom()
    with Connection(0) as parent:
        while True:
            try:
                arguments = parent.recv()
            except EOFError:
                return
            try:
                parent.send((function(*arguments), None))
            except (Error, OSError) as error:
                # In parts, since unpickling would call a constructor whose arguments may be any.
                sent = error if isinstance(error, Error) else Interrupted(str(error))
                parent.send((None, (type(sent), sent.args, vars(sent))))
