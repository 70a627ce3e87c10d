"""Starting kbuild's own child processes, and making sure that none outlives the command that wanted it."""

import gc
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from kbuild.core import files

# The process id of the `kbuild` command that a child works for.
OWNER_VARIABLE = "KBUILD_OWNER_PID"
POLL_SECONDS = 0.1
OBJECTS_BETWEEN_COLLECTIONS = 100_000
_WATCHER = "kbuild: die with parent"
_START = f"import sys; from {__name__} import run_main; run_main(*sys.argv[1:])"

removed_if_orphaned: list[Path] = []
"""Temporary folders that the parent would have removed, had it lived."""


def python_command(module: str, *arguments: str) -> list[str]:
    # -P keeps the working directory, which holds users' files, off the import path.
    return [sys.executable, "-P", "-m", module, *arguments]


def collect_seldom() -> None:
    """For kbuild's own processes, which make many small objects and hardly any cycles."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:  # a process that is not ours has taken its id
        return False
    return True


def die_with_parent() -> None:
    """Ninja puts each edge in a process group of its own, which a SIGKILL of Ninja's does not reach."""
    parent = os.getppid()
    owner = int(os.environ.get(OWNER_VARIABLE, parent))

    def watch() -> None:
        while os.getppid() == parent and _is_alive(owner):
            time.sleep(POLL_SECONDS)
        for path in removed_if_orphaned:
            shutil.rmtree(path, ignore_errors=True)
        if os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)  # with any compiler that is still running
        os._exit(1)

    threading.Thread(target=watch, name=_WATCHER, daemon=True).start()


def can_fork() -> bool:
    """Only with one thread besides the watcher, which holds no lock. So never once a driver is in use."""
    watchers = sum(thread.name == _WATCHER for thread in threading.enumerate())
    return sys.platform == "linux" and len(list(Path("/proc/self/task").glob("*"))) == 1 + watchers


class Child:
    """Runs a module's `main(*arguments)` in a process group of its own, with the given standard streams.

    Where it is safe, the child is a fork, which starts with all that this process has imported.
    """

    def __init__(self, module: str, arguments: Sequence[str], streams: Sequence[int]) -> None:
        owner = {OWNER_VARIABLE: str(os.getpid())}
        self._status: int | None = None
        if can_fork():
            _flush()
            self._pid = os.fork() or _become(module, arguments, streams, owner)
        else:
            actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
            command, environment = (
                [sys.executable, "-P", "-c", _START, module, *arguments],
                os.environ | owner,
            )
            self._pid = os.posix_spawn(command[0], command, environment, file_actions=actions, setpgroup=0)

    def wait(self) -> int:
        """The exit status, or minus the signal that ended it."""
        if self._status is None:
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return self._status

    def stop(self) -> None:
        """Kills the child and whatever it started."""
        if self._status is None:
            os.kill(self._pid, signal.SIGKILL)
            with suppress(OSError):  # it may not have made its group yet
                os.killpg(self._pid, signal.SIGKILL)
            self.wait()


def run_main(module: str, *arguments: str) -> None:
    die_with_parent()
    import_module(module).main(*arguments)


def _become(module: str, arguments: Sequence[str], streams: Sequence[int], owner: dict[str, str]) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        gc.freeze()  # a collection would copy every page of the parent's objects
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        os.environ.update(owner)
        removed_if_orphaned.clear()
        run_main(module, *arguments)
        status = 0
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:  # never return into the parent's code
        _flush()
        os._exit(status)


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()


@contextmanager
def writing_to(descriptor: int) -> Iterator[None]:
    """Sends all output there, a C library's too, and closes it afterwards."""
    before = {number: os.dup(number) for number in (1, 2)}
    for number in before:
        os.dup2(descriptor, number)
    os.close(descriptor)
    try:
        yield
    finally:
        _flush()
        for number, saved in before.items():
            os.dup2(saved, number)
            os.close(saved)


@contextmanager
def machine_lock(*, shared: bool) -> Iterator[None]:
    """Compile jobs share it, and a timing job holds it alone, across all of a user's builds."""
    with ExitStack() as stack:
        with suppress(OSError):  # a build must work with a cache that cannot be written
            stack.enter_context(files.locked(files.cache_dir() / "machine.lock", shared=shared))
        yield
