"""Starting kbuild's own child processes, and making sure that none outlives the command that wanted it."""

import os
import signal
import sys
import threading
import time
from contextlib import AbstractContextManager

from kbuild.core import files

# The process id of the `kbuild` command that started Ninja.
OWNER_VARIABLE = "KBUILD_OWNER_PID"
POLL_SECONDS = 0.1


def python_command(module: str, *arguments: str) -> list[str]:
    # -P keeps the working directory, which holds users' files, off the import path.
    return [sys.executable, "-P", "-m", module, *arguments]


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def die_with_parent() -> None:
    """Ninja puts each edge in a process group of its own, which a SIGKILL of Ninja's does not reach."""
    parent = os.getppid()
    owner = int(os.environ.get(OWNER_VARIABLE, parent))

    def watch() -> None:
        while os.getppid() == parent and _is_alive(owner):
            time.sleep(POLL_SECONDS)
        if os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)  # with any compiler that is still running
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def machine_lock(*, shared: bool) -> AbstractContextManager[None]:
    """Compile jobs share it, and a timing job holds it alone, across all of a user's builds."""
    return files.locked(files.cache_dir() / "machine.lock", shared=shared)
