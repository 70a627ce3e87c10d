"""What a forked child may use of its parent's state.

A fork copies one thread. Drivers and GNU OpenMP keep others, and in the child they would wait for them for
ever. Importing kbuild imports this, since a parent may fork before it loads any kernel.
"""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

# LLVM's and Intel's runtimes start afresh in a child by themselves.
GNU_OPENMP = "libgomp.so.1"
OMP_PAUSE_SOFT = 1
# In the seventh field after the name in /proc/self/stat.
_FORKED_WITHOUT_EXEC = 0x40

setup_lock = threading.RLock()
"""Held around work that is done once. A fork waits for it, so no child finds such work half done."""


class Process:
    """One that has handles of drivers."""

    def __init__(self) -> None:
        self.is_ancestor = False
        """True as a forked child sees it."""
        self.has_opened_driver = False
        self.holders: WeakSet[Any] = WeakSet()
        """Objects that a child must never finalise, since that would release this process's handles."""


_this = Process()
_starters: dict[str, Process] = {}


def this_process() -> Process:
    return _this


def starter(driver: str) -> Process | None:
    return _starters.get(driver)


def note_start(driver: str) -> None:
    _starters.setdefault(driver, _this)


def gnu_openmp() -> Any:
    """The library, if anything in this process has loaded it."""
    import ctypes

    with suppress(OSError):
        return ctypes.CDLL(GNU_OPENMP, os.RTLD_NOLOAD | os.RTLD_LAZY)
    return None


def _was_forked_with_openmp() -> bool:
    is_possible = False
    with suppress(OSError):
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        is_possible = bool(flags & _FORKED_WITHOUT_EXEC and gnu_openmp())
        # The child may have loaded it itself.
        return is_possible and b"/libgomp" in Path(f"/proc/{os.getppid()}/maps").read_bytes()
    return is_possible


has_stale_openmp = _was_forked_with_openmp()
"""Whether OpenMP may count on threads that a fork left behind, as one made before this import can."""


def _before_fork() -> None:
    setup_lock.acquire()
    # This ends the calling thread's team, and the next parallel region starts another.
    if not has_stale_openmp and (pause := getattr(gnu_openmp(), "omp_pause_resource_all", None)):
        pause(OMP_PAUSE_SOFT)


def _skip_inherited_exit_handlers() -> None:
    """A driver's handler joins its threads. Mesa's then waits on whichever new thread has taken one's stack.

    The latest handler runs first, and all run after Python has finished. So these flush, and leave.
    """
    import ctypes

    libc = ctypes.CDLL(None)
    with suppress(AttributeError):  # only glibc has `on_exit`
        libc.on_exit(libc._exit, None)
        libc["__cxa_atexit"](libc.fflush, None, None)


def _in_child() -> None:
    global _this, has_stale_openmp
    import ctypes

    setup_lock.release()
    parent, _this = _this, Process()
    parent.is_ancestor = True
    if parent.has_opened_driver:
        _skip_inherited_exit_handlers()
    for holder in parent.holders:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))
    if (openmp := gnu_openmp()) and not hasattr(openmp, "omp_pause_resource_all"):  # before GCC 9
        has_stale_openmp = True


os.register_at_fork(before=_before_fork, after_in_parent=setup_lock.release, after_in_child=_in_child)
