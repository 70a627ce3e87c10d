"""Knows which workers there are and what they have, as they come and go."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kbuild.backends.survey import TIMEOUT_SECONDS
from kbuild.core.errors import Interrupted
from kbuild.core.identity import code_sha256
from kbuild.fleet import service
from kbuild.fleet.messages import Member, Questions, Report

POLL_SECONDS = 0.5
# Long enough for a nanny to restart a worker that was killed.
GRACE_SECONDS = 10
# A worker gives up on its own survey sooner than this, so one that is still silent hangs.
REPORT_SECONDS = TIMEOUT_SECONDS + 10


class Roster:
    def __init__(self, client: Any, address: str, questions: Questions) -> None:
        self.client, self.address, self.questions = client, address, questions
        self.refusals: list[str] = []
        self._changed = threading.Condition()
        self._members: dict[str, Member] = {}
        self._seen: set[str] = set()
        self._asked_at: dict[str, float] = {}
        """The workers whose reports are awaited."""
        self._is_lost = False
        self._look()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        with suppress(Exception):  # Dask has many ways to say that the scheduler is gone
            while True:
                time.sleep(POLL_SECONDS)
                self._look()
        with self._changed:
            self._is_lost = True
            self._changed.notify_all()

    def _look(self) -> None:
        present = self.client.nthreads()
        details = self.client.scheduler_info(n_workers=-1)["workers"] if present.keys() - self._seen else {}
        with self._changed:
            self._seen &= present.keys()
            self._members = {address: one for address, one in self._members.items() if address in present}
            self._asked_at = {address: at for address, at in self._asked_at.items() if address in present}
            for address in (present.keys() & details.keys()) - self._seen:
                self._seen.add(address)
                self._asked_at[address] = time.monotonic()
                name = str(details[address]["name"])
                label = address if name == address else f"{name} ({address})"
                threading.Thread(
                    target=self._enrol, args=(address, label, present[address]), daemon=True
                ).start()
            self._changed.notify_all()

    def _enrol(self, address: str, label: str, threads: int) -> None:
        try:
            answer = self.client.run(service.report, code_sha256(), self.questions, workers=[address])[
                address
            ]
        except Exception as error:  # Dask passes on a worker's failure to import as a bare Exception
            is_missing = "No module named" in str(error) and "kbuild" in str(error)
            answer = "it has no kbuild, or a different one" if is_missing else f"it gives no report ({error})"
        with self._changed:
            if self._asked_at.pop(address, None) is None:
                return  # it has left
            if isinstance(answer, Report):
                self._members[address] = Member(address, label, threads, answer)
            else:
                self.refusals.append(f"worker {label} is refused: {answer}")
            self._changed.notify_all()

    def _is_asking(self) -> bool:
        return any(time.monotonic() < at + REPORT_SECONDS for at in self._asked_at.values())

    def members(self) -> list[Member]:
        with self._changed:
            if self._is_lost or self.client.status != "running":
                raise Interrupted(f"the scheduler at {self.address} is gone; what was finished is kept")
            return sorted(self._members.values(), key=lambda member: member.label)

    def settle(self) -> None:
        """Waits a little for a first worker, and then for the report of each that is there."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_lost or self._seen, GRACE_SECONDS)
            self._changed.wait_for(lambda: self._is_lost or not self._is_asking())

    def wait_for(self, fits: Callable[[Member], object]) -> list[Member]:
        """The workers that fit. If there is none, one may be on its way back."""
        deadline = time.monotonic() + GRACE_SECONDS
        with self._changed:
            while not (found := list(filter(fits, self.members()))):
                if time.monotonic() > deadline and not self._is_asking():
                    break
                self._changed.wait(POLL_SECONDS)
            return found
