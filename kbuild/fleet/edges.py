"""The warm process behind a compile edge, when a fleet does the compiling.

It runs the batch as a local build does, and sends away only the calls of the compiler. So what the cache
holds is never sent, and variants share binaries just as they would here.
"""

import os
import pickle
import re
import socket
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import field
from pathlib import Path
from typing import cast

from kbuild.backends import Backend
from kbuild.backends.compiling import Compiled, Options, Toolchain
from kbuild.backends.cpu.host import usable_cores
from kbuild.backends.emitting import Emitted
from kbuild.core import files
from kbuild.core.errors import Crashed
from kbuild.core.process import machine_lock
from kbuild.core.records import frozen
from kbuild.fleet import channel
from kbuild.fleet.messages import CompileInputs, CompileJob
from kbuild.graph import compilers, workers

# Flags whose meaning depends on the machine: `-march=native`, and those that name libraries or flag files.
_LOCAL_FLAG = re.compile(r"=native$|^-L|^@|\.(?:a|o|so)$")


@frozen
class _Sender:
    link: socket.socket
    backends: Collection[str]
    """Those whose compiler some worker has."""
    suspects: set[str] = field(default_factory=set)
    """The units of jobs that crashed a compiler or a worker. The search for the one at fault is made here."""

    def compile(
        self, backend: Backend, toolchain: Toolchain, units: Sequence[Emitted], options: Options
    ) -> Compiled:
        headers = {Path(path) for unit in units for path in unit.includes}
        is_tied_here = any(map(_cannot_travel, headers)) or any(map(_LOCAL_FLAG.search, options.flags))
        texts = {unit.text for unit in units}
        if backend.name in self.backends and not is_tied_here and self.suspects.isdisjoint(texts):
            inputs = CompileInputs(tuple(units), options, {str(path): path.read_bytes() for path in headers})
            job = CompileJob(backend.name, toolchain.identity, pickle.dumps(inputs))
            try:
                compiled = cast(Compiled | None, channel.call(self.link, job))
                if compiled and compiled.fallback_identity in ("", toolchain.fallback_identity):
                    return compiled
            except Crashed:
                self.suspects.update(texts)
        # Also what a worker refused: it may only lack a system header, and a failure is recorded for good.
        # There are as many of these processes as the fleet can keep busy, so they take turns at the cores.
        core = Path(tempfile.gettempdir(), f"core-{os.getpid() % usable_cores()}.lock")
        with files.locked(core), machine_lock(shared=True):
            return compilers.compile(backend, toolchain, units, options)


def _cannot_travel(header: Path) -> bool:
    """A `..` is left within a path only after a link."""
    return header.is_absolute() or os.path.normpath(header) != str(header)


def main(folder: str, tally: str, link: str, *backends: str) -> None:
    workers.main(folder, tally, _Sender(socket.socket(fileno=int(link)), backends).compile)
