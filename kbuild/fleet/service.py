"""The functions that run in a Dask worker. Compilers and devices are touched only in its child processes."""

import asyncio
import pickle
import shutil
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

from distributed import get_worker

from kbuild.backends.compiling import Compiled, Toolchain
from kbuild.backends.survey import survey
from kbuild.core import files
from kbuild.core.errors import Crashed, Error, Interrupted
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import DeviceInfo
from kbuild.core.identity import code_sha256
from kbuild.core.isolation import Isolated
from kbuild.fleet import compiler, turns
from kbuild.fleet.messages import CompileJob, ProbeJob, Questions, Report
from kbuild.probe.supervisor import Supervisor

# A command that was killed says no goodbye. Its processes and files go when it has been silent this long.
IDLE_SECONDS = 60
# Children are started from the files on disk, which may be replaced while this process runs on.
_LOADED_SHA256 = code_sha256()


class _Visit:
    """What a worker keeps warm between the jobs of one command."""

    def __init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="kbuild-", dir=get_worker().local_directory))
        self.folder = BuildFolder(self.scratch / "build")
        self.compilers: list[Isolated] = []
        self.idle_compilers: list[Isolated] = []
        self.supervisors: dict[DeviceInfo, Supervisor] = {}
        self.jobs_running = 0
        self.expiry: threading.Timer | None = None

    def compile(self, job: CompileJob, toolchain: Toolchain) -> Compiled | None:
        try:
            child = self.idle_compilers.pop()
        except IndexError:
            self.compilers.append(child := compiler.start(self.scratch))
        try:
            return cast(Compiled | None, child.call(job.backend, toolchain, job.inputs))
        finally:
            self.idle_compilers.append(child)

    def probe(self, job: ProbeJob, device: DeviceInfo) -> object:
        for name, data in job.files.items():
            files.write_if_changed(self.folder.path / name, data)
        if device not in self.supervisors:
            self.supervisors[device] = Supervisor(self.folder, device)
        return self.supervisors[device].ask(job.about)

    def close(self) -> None:
        for child in self.compilers:
            child.close()
        for supervisor in self.supervisors.values():
            supervisor.close()
        shutil.rmtree(self.scratch, ignore_errors=True)


_visits: dict[str, _Visit] = {}
_visits_lock = threading.Lock()


@contextmanager
def _visiting(command: str) -> Iterator[_Visit]:
    with _visits_lock:
        visit = _visits[command] = _visits.get(command) or _Visit()
        visit.jobs_running += 1
    try:
        yield visit
    finally:
        with _visits_lock:
            visit.jobs_running -= 1
            if visit.expiry:
                visit.expiry.cancel()
            visit.expiry = threading.Timer(IDLE_SECONDS, _end_visit, (command, False))
            visit.expiry.daemon = True
            visit.expiry.start()


def _end_visit(command: str, even_if_busy: bool) -> None:
    with _visits_lock:
        visit = _visits.get(command)
        if visit is None or (visit.jobs_running and not even_if_busy):
            return
        del _visits[command]
    visit.close()


async def leave(command: str) -> None:
    await asyncio.to_thread(_end_visit, command, True)


async def report(sha256: str, questions: Questions) -> Report | str:
    """Or why the worker cannot take part. Other releases call this, so its name and arguments must stay."""
    if sha256 != _LOADED_SHA256:
        return f"it runs a different kbuild ({_LOADED_SHA256[:12]}, and this is {sha256[:12]})"
    return await asyncio.to_thread(_look_around, questions)


def _look_around(questions: Questions) -> Report | str:
    if code_sha256.__wrapped__() != _LOADED_SHA256:
        return "its kbuild has changed since it started; restart it"
    return Report(_host(), survey(questions))


def _host() -> str:
    """The containers of one machine have names of their own, but share its kernel."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return socket.gethostname()


def compile_job(command: str, job: bytes, toolchain: bytes) -> Compiled | Interrupted | None:
    try:
        with _visiting(command) as visit, turns.compiling():
            return visit.compile(pickle.loads(job), pickle.loads(toolchain))
    except (Error, OSError) as error:
        return error if isinstance(error, Crashed) else Interrupted(str(error))


def probe_job(command: str, job: bytes, device: bytes) -> object:
    """The answer to the job's question, or else an `Error`."""
    info: DeviceInfo = pickle.loads(device)
    try:
        with _visiting(command) as visit, turns.timing(info):
            return visit.probe(pickle.loads(job), info)
    except Error as error:
        return error
    except OSError as error:
        return Interrupted(str(error))
