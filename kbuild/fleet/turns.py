"""Keeps the jobs of one machine from disturbing each other's timings, whichever workers run them.

Jobs of one kind run side by side: compiles with compiles, and timings with those on other GPUs of the same
backend. Kinds take turns, since two backends may reach one card, and a timing needs a quiet processor.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kbuild.core import files
from kbuild.core.hardware import DeviceInfo
from kbuild.core.process import machine_lock

LOCKS_VARIABLE = "KBUILD_LOCK_DIR"


def _locks() -> Path:
    # Not the cache and not TMPDIR, which often differ between the workers of one machine.
    return Path(os.environ.get(LOCKS_VARIABLE) or f"/tmp/kbuild-locks-{os.getuid()}")


@contextmanager
def _turn_of(kind: str) -> Iterator[None]:
    own = _locks() / f"{kind}.kind"
    with ExitStack() as held:
        # Later jobs queue at the gate, so a steady flow of one kind cannot starve another.
        with files.locked(_locks() / "gate"):
            for other in set(_locks().glob("*.kind")) - {own}:
                with files.locked(other):
                    pass
            held.enter_context(files.locked(own, shared=True))
        yield


@contextmanager
def compiling() -> Iterator[None]:
    with _turn_of("compile"), machine_lock(shared=True):
        yield


@contextmanager
def timing(device: DeviceInfo) -> Iterator[None]:
    """All devices that are no GPU are the one processor."""
    is_gpu = device.kind == "gpu"
    kind = f"{device.backend}-gpu" if is_gpu else "processor"
    name = files.digest(kind, device.slot or str(device.index))[:16] if is_gpu else kind
    with _turn_of(kind), files.locked(_locks() / f"{name}.device"), machine_lock(shared=is_gpu):
        yield
