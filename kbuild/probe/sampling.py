"""Takes one steady reading of a probe."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from kbuild.backends.devices import Device, Trial
from kbuild.core.errors import Error
from kbuild.probe import race

# A sample this long dwarfs any timer's resolution, and the launch before it.
SAMPLE_SECONDS = 2e-3
# On a slow or noisy device, one figure stops warming up after this long.
PATIENCE_SECONDS = {"cpu": 0.02, "gpu": 0.25}
MAX_REPEATS = 64
# The host takes about as long to queue this many launches as a GPU takes to evict its caches.
LAUNCHES_PER_DELAY = 2


class PeakError(Error):
    """A probe gave a wrong result, so its time means nothing."""


def plateau(device: Device, trial: Trial) -> float:
    """A trial's seconds, once they have stopped falling."""
    deadline = time.perf_counter() + PATIENCE_SECONDS[device.info.kind]
    readings = device.time([trial] * 2)
    while not race.has_plateaued(readings) and time.perf_counter() < deadline:
        readings += device.time([trial] * 2)
    # Other processes only ever slow a CPU down, and there are few readings.
    return min(readings) if device.info.kind == "cpu" else statistics.median(readings[-3:])


def seconds_each(device: Device, work: Callable[[], None], delay: Callable[[], None] | None = None) -> float:
    """The time of work that is repeated back to back.

    `delay` keeps a GPU busy while the repeats are queued, so that the host's pace does not count.
    """
    once = device.time([Trial(work, work)])[0]
    repeats = int(np.clip(SAMPLE_SECONDS / max(once, 1e-9), 1, MAX_REPEATS))

    def setup() -> None:
        if delay and device.info.kind == "gpu":
            for _ in range(repeats // LAUNCHES_PER_DELAY):
                delay()
            work()

    def repeated() -> None:
        for _ in range(repeats):
            work()

    return plateau(device, Trial(repeated, setup)) / repeats
