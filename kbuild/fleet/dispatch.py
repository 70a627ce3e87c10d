"""Hands jobs to Dask, each restricted to the workers that can do it.

Dask places and balances them, and reruns those of a worker that dies. It would wait for ever once all of
a job's workers are gone, and it cannot know that a device has an equal elsewhere. That is seen to here.
"""

import os
import pickle
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError, wait
from typing import Any, cast

from distributed import KilledWorker

from kbuild.backends.compiling import Compiled
from kbuild.core.errors import DeviceError, Interrupted
from kbuild.core.hardware import DeviceInfo
from kbuild.fleet import service
from kbuild.fleet.background import in_background
from kbuild.fleet.messages import CompileJob, Member, Place, ProbeJob, Roll
from kbuild.fleet.roster import POLL_SECONDS, Roster

# A job that takes down this many workers in a row is the likely cause.
ATTEMPTS = 4
# A worker that misses the goodbye cleans up by itself, later.
GOODBYE_SECONDS = 2


class _Lost(Exception):
    """The job's workers died, or its result did."""


class Dispatcher:
    def __init__(self, roster: Roster) -> None:
        self.roster, self.client = roster, roster.client
        self._command = os.urandom(8).hex()
        self._lock = threading.Lock()
        self._compiled: Counter[str] = Counter()
        self._keepers: dict[Place, str] = {}
        """The worker through which each device is probed. It stays the same, for its child is warm."""

    def roll(self) -> Roll:
        self.roster.settle()
        members = tuple(self.roster.members())
        return Roll(members, tuple(sorted(self.roster.refusals)), dict(self._compiled))

    def _run(self, function: Callable[..., Any], addresses: Collection[str], *arguments: object) -> Any:
        # As bytes, or Dask would search the records for futures.
        pickled = map(pickle.dumps, arguments)
        future = self.client.submit(function, self._command, *pickled, workers=list(addresses), pure=False)
        # Dask's own timeout would cut short the transfer of a large result, and start it again.
        outcome = in_background(future.result)
        try:
            while any(member.address in addresses for member in self.roster.members()):
                if wait([outcome], POLL_SECONDS).done:
                    return outcome.result()
        except (KilledWorker, CancelledError, OSError):
            pass
        finally:
            future.release()
        raise _Lost

    def _attempts(
        self, fits: Callable[[Member], object], troubled: Collection[str]
    ) -> Iterator[list[Member]]:
        """The workers that fit at each attempt, without the troubled ones while there are others."""
        for _ in range(ATTEMPTS):
            if not (able := self.roster.wait_for(fits)):
                return
            yield [one for one in able if one.address not in troubled] or able

    def compile(self, job: CompileJob) -> Compiled | None:
        """None if the compiler refuses the source."""
        troubled: set[str] = set()
        problem = f"no worker with the compiler for {job.backend} is left"
        for able in self._attempts(lambda one: one.report.toolchain(job.backend, job.identity), troubled):
            labels = {one.address: one.label for one in able}
            own = {one.address: one.report.toolchain(job.backend, job.identity) for one in able}
            try:
                address, answer = self._run(service.compile_job, own, job, own)
            except _Lost:
                problem = f"the workers that compiled for {job.backend} died"
                continue
            if not isinstance(answer, Interrupted):
                with self._lock:
                    self._compiled[labels[address]] += 1
                return cast(Compiled | None, answer)
            troubled.add(address)
            problem = f"on worker {labels[address]}: {answer}"
        raise Interrupted(problem)

    def probe(self, job: ProbeJob) -> object:
        troubled: set[str] = set()
        problem = "no worker with such a device is left"
        for able in self._attempts(lambda one: _device_like(one, job.place), troubled):
            member = self._keeper(job.place, able)
            try:
                answer = self._run(service.probe_job, [member.address], job, _device_like(member, job.place))
            except _Lost:
                answer = Interrupted("it died")
            if not isinstance(answer, Interrupted):
                return answer  # `channel.call` raises any other error
            troubled.add(member.address)
            problem = f"on worker {member.label}: {answer}"
        raise DeviceError(problem)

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
