"""Keeps a worker running on one device, and turns its crashes and hangs into failures of variants."""

import os
import queue
import signal
import subprocess
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from kbuild.core import json_records
from kbuild.core.errors import DeviceError
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import DeviceInfo
from kbuild.core.process import python_command
from kbuild.probe.messages import Activity, Answer, Ask, AskCase, CaseResult, Outcome, Question

_STARTING = Activity("opening the device", 180)


class WorkerLost(DeviceError):
    def __init__(self, cause: str, activity: Activity) -> None:
        super().__init__(cause)
        self.activity = activity

    def __reduce__(self) -> tuple[type["WorkerLost"], tuple[str, Activity]]:
        return WorkerLost, (str(self), self.activity)


class Station(Protocol):
    """One device that answers questions: a `Supervisor`, or a stand-in for one on another machine."""

    def ask(self, about: Ask) -> Answer: ...

    def probe_case(self, ask: AskCase) -> CaseResult: ...

    def close(self) -> None: ...


class Supervisor:
    """The worker starts with the first question, and again after it is lost."""

    def __init__(self, folder: BuildFolder, device: DeviceInfo) -> None:
        self.folder, self.device = folder, device
        self._child: subprocess.Popen[bytes] | None = None
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._is_closed = False

    def _start(self) -> "subprocess.Popen[bytes]":
        command = python_command(
            "kbuild.probe.worker", str(self.folder.path), self.device.backend, str(self.device.index)
        )
        # A BLAS pool that spins after a reference function would slow the timings that follow it.
        environment = {"OPENBLAS_THREAD_TIMEOUT": "4"} | os.environ
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._printed,
            env=environment,
            process_group=0,
        )
        self._lines = lines = queue.SimpleQueue[bytes]()

        def listen() -> None:
            assert child.stdout is not None
            with child.stdout:
                for line in child.stdout:
                    lines.put(line)
            lines.put(b"")

        threading.Thread(target=listen, daemon=True).start()
        return child

    def _stop(self) -> None:
        if (child := self._child) is not None and child.stdin is not None:
            self._child = None
            child.kill()
            child.wait()
            with suppress(BrokenPipeError):
                child.stdin.close()

    def close(self) -> None:
        self._is_closed = True
        self._stop()
        self._printed.close()

    def ask(self, about: Ask) -> Answer:
        if self._is_closed:
            raise DeviceError("probing was stopped")
        self._child = child = self._child or self._start()
        assert child.stdin is not None
        with suppress(BrokenPipeError):  # its last words are read below
            child.stdin.write(json_records.dumps(Question(about)).encode())
            child.stdin.flush()
        activity = _STARTING
        while True:
            try:
                line = self._lines.get(timeout=activity.seconds_allowed)
            except queue.Empty:
                cause = f"it hangs: no answer in {activity.seconds_allowed:.0f} s of {activity.doing}"
                raise self._lost(cause, activity) from None
            if not line.endswith(b"\n"):
                cause = f"it crashes while {activity.doing}: {self._cause_of_death(child)}"
                raise self._lost(cause, activity)
            answer = json_records.loads(Answer, line)
            if answer.error:
                raise self._lost(f"it fails while {activity.doing}: {answer.error}", activity)
            if answer.activity is None:
                return answer
            activity = answer.activity

    def _lost(self, cause: str, activity: Activity) -> WorkerLost:
        self._stop()
        return WorkerLost(cause, activity)

    def _cause_of_death(self, child: "subprocess.Popen[bytes]") -> str:
        if (status := child.wait()) < 0:
            return f"{signal.Signals(-status).name} ({signal.strsignal(-status)})"
        self._printed.seek(0)
        return self._printed.read().decode(errors="replace")[-2000:].strip() or f"exit status {status}"

    def probe_case(self, ask: AskCase) -> CaseResult:
        """Starts over without each variant that takes the worker down."""
        lost: dict[str, Outcome] = {}
        result = CaseResult()
        while remaining := tuple(name for name in ask.variant_ids if name not in lost):
            try:
                result = self.ask(replace(ask, variant_ids=remaining)).case or result
                break
            except WorkerLost as error:
                blamed = [error.activity.variant_id] if error.activity.variant_id else remaining
                lost |= dict.fromkeys(blamed, Outcome("failed", str(error)))
        return replace(result, outcomes=result.outcomes | lost, is_final=result.is_final and not lost)
