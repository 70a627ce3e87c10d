"""Keeps a worker running on one device, and turns its crashes and hangs into failures of variants."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, cast

from kbuild.core.errors import DeviceError, Error
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import DeviceInfo
from kbuild.core.process import python_command
from kbuild.probe.messages import Activity, Answer, Ask, AskCase, CaseResult, Fault, Outcome, Verdict

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_STARTING = Activity("opening the device", 180)


class WorkerLost(DeviceError):
    def __init__(self, cause: str, activity: Activity) -> None:
        super().__init__(cause)
        self.activity = activity

    def __reduce__(self) -> tuple[type["WorkerLost"], tuple[str, Activity]]:
        return WorkerLost, (str(self), self.activity)


class Station(Protocol):
    """One device that answers questions: a `Supervisor`, or a stand-in for one on another machine."""

    def ask(self, about: Ask[Answer]) -> Answer: ...

    def close(self) -> None: ...


class Supervisor:
    """The worker starts with the first question, and again after it is lost."""

    def __init__(self, folder: BuildFolder, device: DeviceInfo) -> None:
        self.folder, self.device = folder, device
        self._worker: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._is_closed = False
        self._verdicts: list[Verdict] = []
        self._may_be_damaged = False

    def _start(self) -> "tuple[subprocess.Popen[bytes], Connection]":
        from multiprocessing.connection import Pipe  # a build with nothing to probe has no need of it

        ours, theirs = Pipe()
        self._may_be_damaged = False
        arguments = self.folder.path, self.device.backend, self.device.index, theirs.fileno()
        with theirs:
            child = subprocess.Popen(
                python_command("kbuild.probe.worker", *map(str, arguments)),
                stdin=subprocess.DEVNULL,
                stdout=self._printed,  # kernels and reference functions print
                stderr=self._printed,
                pass_fds=[theirs.fileno()],
                # A BLAS pool that spins after a reference function would slow the timings that follow it.
                env={"OPENBLAS_THREAD_TIMEOUT": "4"} | os.environ,
                process_group=0,
            )
        return child, ours

    def _stop(self) -> None:
        if self._worker:
            (child, _), self._worker = self._worker, None
            child.kill()
            child.wait()

    def close(self) -> None:
        self._is_closed = True
        self._stop()
        self._printed.close()

    def ask(self, about: Ask[Answer]) -> Answer:
        return cast(Answer, self._probe_case(about) if isinstance(about, AskCase) else self._exchange(about))

    def _exchange(self, about: Ask[Any]) -> Any:
        if self._is_closed:
            raise DeviceError("probing was stopped")
        child, connection = self._worker = self._worker or self._start()
        with suppress(ConnectionError):  # its last words are read below
            connection.send(about)
        activity = _STARTING
        try:
            while connection.poll(activity.seconds_allowed):
                if isinstance(reply := connection.recv(), Error):
                    cause = f"it fails while {activity.doing}: {reply}"
                    break
                if isinstance(reply, Verdict):
                    self._verdicts.append(reply)
                elif isinstance(reply, Activity):
                    activity = reply
                    self._may_be_damaged |= activity.may_stray
                else:
                    return reply
            else:
                self._may_be_damaged = False
                cause = f"it hangs: no answer in {activity.seconds_allowed:.0f} s of {activity.doing}"
        except (EOFError, OSError):
            cause = f"it crashes while {activity.doing}: {self._cause_of_death(child)}"
        self._stop()
        raise WorkerLost(cause, activity)

    def _cause_of_death(self, child: "subprocess.Popen[bytes]") -> str:
        if (status := child.wait()) < 0:
            return f"{signal.Signals(-status).name} ({signal.strsignal(-status)})"
        self._printed.seek(0)
        return self._printed.read().decode(errors="replace")[-2000:].strip() or f"exit status {status}"

    def _probe_case(self, ask: AskCase) -> CaseResult:
        """Starts over without each variant that takes the worker down."""
        lost: dict[str, Outcome] = {}
        result, self._verdicts = CaseResult(), []
        while remaining := tuple(name for name in ask.variant_ids if name not in lost):
            try:
                result = self._exchange(replace(ask, variant_ids=remaining, verdicts=tuple(self._verdicts)))
                break
            except WorkerLost as error:
                activity = error.activity
                if activity.trial and activity.check:
                    fault = Fault(str(error), activity.check)
                    self._verdicts.append(
                        Verdict(activity.trial, activity.variant_id, (fault,), is_lost=True)
                    )
                elif not self._may_be_damaged:  # or else a new worker, which runs no such input again, tells
                    blamed = [activity.variant_id] if activity.variant_id else remaining
                    check = activity.check if activity.variant_id else None
                    lost |= dict.fromkeys(blamed, Outcome("failed", str(error), failed_check=check))
        return replace(result, outcomes=result.outcomes | lost, is_final=result.is_final and not lost)
