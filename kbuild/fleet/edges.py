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
from dataclasses import dataclass
from pathlib import Path

from kbuild.backends import Backend
from kbuild.backends.compiling import Compiled, Options, Toolchain
from kbuild.backends.cpu.host import usable_cores
from kbuild.backends.emitting import Emitted
from kbuild.core import files
from kbuild.core.process import machine_lock
from kbuild.fleet import channel
from kbuild.fleet.messages import CompileInputs, CompileJob
from kbuild.graph import workers

# Flags whose meaning depends on the machine: `-march=native`, and those that name libraries or flag files.
_LOCAL_FLAG = re.compile(r"=native$|^-L|^@|\.(?:a|o|so)$")


@dataclass(frozen=True)
class _Sender:
    link: socket.socket
    backends: Collection[str]
    """Those whose compiler some worker has."""

    def compile(
        self, backend: Backend, toolchain: Toolchain, units: Sequence[Emitted], options: Options
    ) -> Compiled:
        headers = {Path(path) for unit in units for path in unit.includes}
        is_tied_here = any(map(Path.is_absolute, headers)) or any(map(_LOCAL_FLAG.search, options.flags))
        if backend.name in self.backends and not is_tied_here:
            inputs = CompileInputs(tuple(units), options, {str(path): path.read_bytes() for path in headers})
            job = CompileJob(backend.name, toolchain.identity, pickle.dumps(inputs))
            compiled: Compiled | None = channel.call(self.link, job)
            if compiled:
                return compiled
        # Also what a worker refused: it may only lack a system header, and a failure is recorded for good.
        # There are as many of these processes as the fleet can keep busy, so they take turns at the cores.
        core = Path(tempfile.gettempdir(), f"core-{os.getpid() % usable_cores()}.lock")
        with files.locked(core), machine_lock(shared=True):
            return backend.compiler().compile(toolchain, units, options)


def main(folder: str, tally: str, link: str, *backends: str) -> None:
    workers.main(folder, tally, _Sender(socket.socket(fileno=int(link)), backends).compile)
