"""Hands jobs to Dask, each for one worker that can do it.

Given a choice of workers, Dask would rerun a job that kills them as often as its scheduler is set to, and
wait for ever once all are gone. Nor can it know that a device has an equal elsewhere. So retries are ours.
"""

import os
import pickle
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError, wait
from typing import Any, cast

from distributed import KilledWorker

from kbuild.backends.compiling import Compiled, Toolchain
from kbuild.core.errors import Crashed, DeviceError, Interrupted
from kbuild.core.hardware import DeviceInfo
from kbuild.fleet import service
from kbuild.fleet.background import in_background
from kbuild.fleet.messages import CompileJob, Member, Place, ProbeJob, Roll
from kbuild.fleet.roster import POLL_SECONDS, Roster

ATTEMPTS = 4
# A job that this many workers die of is the likely cause, and is sent to no more.
MAX_DEATHS = 2
# A worker that misses the goodbye cleans up by itself, later.
GOODBYE_SECONDS = 2


class _Lost(Interrupted):
    """The job's worker died, or its result did."""


_Outcome = tuple[Member, object]


class Dispatcher:
    def __init__(self, roster: Roster) -> None:
        self.roster, self.client = roster, roster.client
        self._command = os.urandom(8).hex()
        self._lock = threading.Lock()
        self._compiled: Counter[str] = Counter()
        self._compiling: Counter[str] = Counter()
        """The jobs that each worker has now."""
        self._keepers: dict[Place, str] = {}
        """The worker through which each device is probed. It stays the same, for its child is warm."""

    def roll(self) -> Roll:
        self.roster.settle()
        members = tuple(self.roster.members())
        return Roll(members, tuple(sorted(self.roster.refusals)), dict(self._compiled))

    def _run(self, function: Callable[..., Any], address: str, *arguments: object) -> Any:
        # As bytes, or Dask would search the records for futures.
        pickled = map(pickle.dumps, arguments)
        future = self.client.submit(function, self._command, *pickled, workers=[address], pure=False)
        # Dask's own timeout would cut short the transfer of a large result, and start it again.
        outcome = in_background(future.result)
        try:
            while any(member.address == address for member in self.roster.members()):
                if wait([outcome], POLL_SECONDS).done:
                    return outcome.result()
        except (KilledWorker, CancelledError, OSError):
            pass
        finally:
            future.release()
        return _Lost("it died")

    def _attempts(
        self, fits: Callable[[Member], object], attempt: Callable[[list[Member]], _Outcome], problem: str
    ) -> Any:
        """`attempt` is given the workers that fit, without the troubled ones while there are others."""
        troubled: set[str] = set()
        deaths = 0
        for _ in range(ATTEMPTS):
            if not (able := self.roster.wait_for(fits)):
                break
            member, answer = attempt([one for one in able if one.address not in troubled] or able)
            if isinstance(answer, Crashed) or not isinstance(answer, Interrupted):
                return answer  # `channel.call` raises any error
            troubled.add(member.address)
            problem = f"on worker {member.label}: {answer}"
            deaths += isinstance(answer, _Lost)
            if deaths == MAX_DEATHS:
                return Crashed(f"{deaths} workers died of one job, the last {member.label}")
        return Interrupted(problem)

    def compile(self, job: CompileJob) -> Compiled | Interrupted | None:
        """None if the compiler refuses the source."""

        def toolchain_of(member: Member) -> Toolchain | None:
            return member.report.toolchain(job.backend, job.identity)

        def attempt(able: list[Member]) -> _Outcome:
            with self._lock:
                member = min(able, key=lambda one: (self._compiling[one.label] + 1) / one.threads)
                self._compiling[member.label] += 1
            answer = self._run(service.compile_job, member.address, job, toolchain_of(member))
            with self._lock:
                self._compiling[member.label] -= 1
                if not isinstance(answer, Exception):
                    self._compiled[member.label] += 1
            return member, answer

        lacking = f"no worker with the compiler for {job.backend} is left"
        return cast(Compiled | Interrupted | None, self._attempts(toolchain_of, attempt, lacking))

    def probe(self, job: ProbeJob) -> object:
        def attempt(able: list[Member]) -> _Outcome:
            member = self._keeper(job.place, able)
            return member, self._run(service.probe_job, member.address, job, _device_like(member, job.place))

        lacking = "no worker with such a device is left"
        answer = self._attempts(lambda one: _device_like(one, job.place), attempt, lacking)
        return DeviceError(str(answer)) if isinstance(answer, Interrupted) else answer

    def _keeper(self, place: Place, able: list[Member]) -> Member:
        """A worker that sees the very device if there is one, and else a worker with its equal."""
        with self._lock:
            before, load = self._keepers.get(place), Counter(self._keepers.values())
            member = min(
                able,
                key=lambda one: (
                    place not in one.report.places,
                    one.address != before,
                    load[one.address] / one.threads,
                ),
            )
            self._keepers[place] = member.address
            return member

    def say_goodbye(self) -> None:
        """Has the workers free their devices and folders."""

        def tell() -> None:
            if addresses := [member.address for member in self.roster.members()]:
                self.client.run(service.leave, self._command, workers=addresses, on_error="ignore")

        wait([in_background(tell)], GOODBYE_SECONDS)  # it fails if the scheduler is gone, which is no matter


def _device_like(member: Member, place: Place) -> DeviceInfo | None:
    places = member.report.places
    equals = (
        device
        for other, device in places.items()
        if (other.hardware_id, other.driver) == (place.hardware_id, place.driver)
    )
    return places.get(place) or next(equals, None)
