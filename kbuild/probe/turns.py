"""Lets the workers of one device check side by side, and time alone."""

import fcntl
from collections.abc import Callable
from pathlib import Path


class Turns:
    """A lock for readers and writers. Both pass a gate, so that one who waits to be alone is not overtaken.

    The locks are the kind that a fork does not inherit, so a worker that is killed gives its turn up.
    """

    def __init__(self, folder: Path, on_wait: Callable[[], None]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._gate, self._room = ((folder / name).open("a+") for name in ("gate", "room"))
        self._on_wait, self._is_alone = on_wait, False

    def take(self, *, alone: bool) -> None:
        """Ends the last turn, unless both are alone."""
        if alone and self._is_alone:
            return
        self.leave()
        for file, mode in (
            (self._gate, fcntl.LOCK_EX),
            (self._room, fcntl.LOCK_EX if alone else fcntl.LOCK_SH),
        ):
            try:
                fcntl.lockf(file, mode | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                self._on_wait()
                fcntl.lockf(file, mode)
        fcntl.lockf(self._gate, fcntl.LOCK_UN)
        self._is_alone = alone

    def leave(self) -> None:
        fcntl.lockf(self._room, fcntl.LOCK_UN)
        self._is_alone = False
