"""Asks what toolchains and devices this machine has. Each backend answers in a child process of its own,
so that they answer at once and a broken driver cannot take the command down."""

import os
import signal
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from kbuild import backends
from kbuild.backends.compiling import Toolchain
from kbuild.core import json_records
from kbuild.core.errors import Error, Interrupted
from kbuild.core.hardware import DeviceInfo, Target
from kbuild.core.process import Child
from kbuild.core.records import frozen

TIMEOUT_SECONDS = 120
TOOLCHAIN, DEVICES = "toolchain", "devices"
# These endings say nothing of the machine. Taken as answers, they would drop a target from a build.
_KILLS, _INTERRUPTED = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT), os.EX_TEMPFAIL


@frozen
class Survey:
    backend: str
    toolchain: Toolchain | None = None
    toolchain_problem: str | None = None
    devices: tuple[DeviceInfo, ...] = ()
    device_problem: str | None = None
    mismatch: str | None = None
    """Why the devices cannot run what the toolchain would build for them."""


def survey(
    questions: Mapping[str, tuple[str, ...]], meanwhile: Callable[[], None] = lambda: None
) -> dict[str, Survey]:
    """`questions` holds, by backend, TOOLCHAIN, DEVICES or both, and any targets that the toolchain is for.

    `meanwhile` runs while the children look.
    """
    with ExitStack() as stack:
        asking = {name: _Asking(name, asked, stack) for name, asked in questions.items() if asked}
        meanwhile()
        return {name: asking[name].answer() if name in asking else Survey(name) for name in questions}


class _Asking:
    def __init__(self, name: str, asked: tuple[str, ...], stack: ExitStack) -> None:
        nothing = stack.enter_context(Path(os.devnull).open())  # noqa: SIM115
        self.name, self.errors = name, stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # A pipe, so that a full disk does not look like a missing toolchain.
        reading, writing = os.pipe()
        self.output = stack.enter_context(os.fdopen(reading, "rb"))
        with os.fdopen(writing, "wb"):
            self.child = Child(__name__, (name, *asked), (nothing.fileno(), writing, self.errors.fileno()))
        stack.callback(self.child.stop)

    def answer(self) -> Survey:
        output, status = self.output.read(), self.child.wait()
        if -status in _KILLS:
            raise Interrupted(f"the process that looked for {self.name} was killed")
        self.errors.seek(0)
        last_words = self.errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        if status == -signal.SIGALRM:
            last_words = f"no answer in {TIMEOUT_SECONDS} s"
        if status == _INTERRUPTED:
            raise Interrupted(f"while looking for {self.name}: {last_words}")
        problem = f"looking for it failed: {last_words or f'status {status}'}"
        # The child reports after each question, so a driver that crashes does not hide the toolchain.
        reports = output.splitlines()
        found = json_records.loads(Survey, reports[-1]) if reports else Survey(self.name, None, problem)
        return replace(found, device_problem=problem) if status and not found.devices else found


def main(name: str, *asked: str) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(TIMEOUT_SECONDS)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # drivers print
    backend, found = backends.get(name), Survey(name)
    wanted = [Target.parse(one).arch for one in asked if one not in (TOOLCHAIN, DEVICES)]

    def report() -> None:
        answers.write(json_records.dumps(found))
        answers.flush()

    for question in (one for one in asked if one in (TOOLCHAIN, DEVICES)):
        try:
            if question == TOOLCHAIN:
                found = replace(found, toolchain=backend.compiler().find())
            else:
                found = replace(found, devices=tuple(backend.driver().devices()))
        except Interrupted as error:
            print(" ".join(str(error).split()), file=sys.stderr, flush=True)
            os._exit(_INTERRUPTED)
        except Error as error:
            if question == TOOLCHAIN:
                found = replace(found, toolchain_problem=str(error))
            else:
                found = replace(found, device_problem=str(error))
        report()
    if found.toolchain and (chooser := backend.chooser()):
        choice = chooser.choose(wanted or [""], found.devices)
        found = replace(found, toolchain=choice.toolchain, mismatch=choice.mismatch)
        report()
    os._exit(0)  # some drivers take longer to shut down than to start
