"""Asks what toolchains and devices this machine has. Each backend answers in a child process of its own,
so that they answer at once and a broken driver cannot take the command down."""

import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace

from kbuild import backends
from kbuild.backends.compiling import Toolchain
from kbuild.core import serial
from kbuild.core.errors import Error
from kbuild.core.hardware import DeviceInfo
from kbuild.core.process import die_with_parent, python_command

TIMEOUT_SECONDS = 120
TOOLCHAIN, DEVICES = "toolchain", "devices"


@dataclass(frozen=True)
class Survey:
    backend: str
    toolchain: Toolchain | None = None
    toolchain_problem: str | None = None
    devices: tuple[DeviceInfo, ...] = ()
    device_problem: str | None = None


def survey(questions: Mapping[str, tuple[str, ...]]) -> dict[str, Survey]:
    """`questions` holds, by backend, TOOLCHAIN, DEVICES or both."""
    children = {
        name: subprocess.Popen(
            python_command(__name__, name, *asked), stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        for name, asked in questions.items()
        if asked
    }
    return {name: _answer(name, children[name]) if name in children else Survey(name) for name in questions}


def _answer(name: str, child: "subprocess.Popen[bytes]") -> Survey:
    try:
        output, errors = child.communicate(timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
        output, errors = child.communicate()[0], f"no answer in {TIMEOUT_SECONDS} s".encode()
    last_words = errors.decode(errors="replace").strip().rpartition("\n")[2] or f"status {child.returncode}"
    problem = f"looking for it failed: {last_words}"
    # The child reports after each question, so a driver that crashes does not hide the toolchain.
    found = serial.loads(Survey, output.splitlines()[-1]) if output else Survey(name, None, problem)
    return replace(found, device_problem=problem) if child.returncode and not found.devices else found


def _main(name: str, *asked: str) -> None:
    die_with_parent()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # drivers print
    backend, found = backends.get(name), Survey(name)
    for question in asked:
        try:
            if question == TOOLCHAIN:
                found = replace(found, toolchain=backend.compiler().find())
            else:
                found = replace(found, devices=tuple(backend.driver().devices()))
        except Error as error:
            is_toolchain = question == TOOLCHAIN
            found = (
                replace(found, toolchain_problem=str(error))
                if is_toolchain
                else replace(found, device_problem=str(error))
            )
        answers.write(serial.dumps(found))
        answers.flush()
    os._exit(0)  # some drivers take longer to shut down than to start


if __name__ == "__main__":
    _main(*sys.argv[1:])
