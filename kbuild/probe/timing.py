"""Times candidates in turns, from cold caches unless asked otherwise."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack

import numpy as np

from kbuild.backends.devices import Device, Trial
from kbuild.probe import race
from kbuild.probe.bench import Bench
from kbuild.probe.effort import is_stand_in

# For a device that does not tell the size of its last cache: larger than most.
ASSUMED_CACHE_BYTES = {"cpu": 32 << 20, "gpu": 128 << 20}
# A server reports the whole socket's cache, of which one process gets a part.
MAX_EVICTED_BYTES = {"cpu": 96 << 20, "gpu": 512 << 20}
# The least and the most.
WARM_UP_SECONDS = {"cpu": (0.0, 0.05), "gpu": (0.2, 1.0)}
BUSY_SECONDS = 0.02
MAX_TURNS_AT_ONCE = 32
# The driver steps the clock about every 0.2 s, and a plateau of three bursts must outlast that.
BURST_SECONDS = 0.1
MAX_TURNS_IN_A_BURST = 256
TURNS_TIMED_AFTER_A_BURST = 2
CACHE_LINE_BYTES = 64
# The spread between a GPU's samples of one launch, however short that is.
JITTER_SECONDS = {"cpu": 0.0, "gpu": 0.7e-6}


def cache_bytes(device: Device) -> int:
    return device.info.cache_bytes or ASSUMED_CACHE_BYTES[device.info.kind]


def make_evictor(bench: Bench, memory: ExitStack) -> Callable[[], None]:
    """Empties the caches by reading. Writing would leave dirty lines for the timed kernel to flush."""
    device, info = bench.device, bench.device.info
    nbytes = min(2 * cache_bytes(device), MAX_EVICTED_BYTES[info.kind], info.max_buffer_bytes or 2**62)
    readers = bench.probes("read")
    if is_stand_in(info) or not readers:  # it has the host's caches, and the host reads far faster
        lines = np.ones(nbytes, np.uint8)[::CACHE_LINE_BYTES]

        def evict_on_host() -> None:
            device.synchronize()
            lines.max()

        return evict_on_host
    executable = bench.executable(readers[0], {"n": nbytes // 4})
    sizes = {"x": nbytes, "largest": 4, **executable.schedule.scratch_bytes}
    buffers = {name: memory.enter_context(bench.buffer(size)) for name, size in sizes.items()}
    device.fill(buffers["x"], bytes([1] * 4))
    return bench.work(executable, buffers)


def warm_up(device: Device, trial: Trial) -> None:
    """Runs until the clocks have risen and the first slow dispatches are over."""
    start, readings = time.perf_counter(), device.time([trial])
    least, most = WARM_UP_SECONDS[device.info.kind]
    while (spent := time.perf_counter() - start) < most and (
        spent < least or not race.has_plateaued(readings)
    ):
        if device.info.kind == "gpu":
            _burst(device, trial, readings[-1])
        turns = min(_turns_at_once(device, readings[-1]), TURNS_TIMED_AFTER_A_BURST)
        readings.append(min(device.time([trial] * turns)))


def _burst(device: Device, trial: Trial, seconds_each: float) -> None:
    """Leaves the device no gaps. Under Vulkan an idle H200 falls to a sixth of its clock. Bursts bring it
    back in 0.3 s, where timed turns, which the host records slowly, take seconds."""
    with device.gathering():
        for _ in range(_turns(BURST_SECONDS, seconds_each, MAX_TURNS_IN_A_BURST)):
            trial.setup()
            trial.work()


def _turns_at_once(device: Device, seconds_each: float) -> int:
    """Under Vulkan a GPU lowers its clocks if it waits for the host between turns."""
    return 1 if device.info.kind == "cpu" else _turns(BUSY_SECONDS, seconds_each, MAX_TURNS_AT_ONCE)


def _turns(seconds: float, seconds_each: float, most: int) -> int:
    return int(np.clip(seconds / max(seconds_each, 1e-9), 1, most))


def run_race(
    device: Device,
    trials: Mapping[str, Trial],
    seconds: float,
    may_leave_untimed: bool,
    announce: Callable[[str | None], None],
) -> tuple[dict[str, list[float]], list[str]]:
    """Everyone's samples, and who lasted to the end. `trials` has the most promising first."""
    start = time.perf_counter()
    samples: dict[str, list[float]] = {}
    for name, trial in trials.items():
        # Half the time is kept for telling the leaders apart.
        if samples and may_leave_untimed and time.perf_counter() > start + seconds / 2:
            break
        announce(name)
        if not samples and not is_stand_in(device.info):  # its check has just run it
            warm_up(device, trial)
        samples[name] = device.time([trial])
    deadline = (start if may_leave_untimed else time.perf_counter()) + seconds
    jitter = JITTER_SECONDS[device.info.kind]
    racing, turns = race.still_racing(samples, jitter), 0
    while not race.has_settled({name: samples[name] for name in racing}, jitter):
        is_late = time.perf_counter() > deadline
        if is_late and (may_leave_untimed or turns >= 2):
            break
        announce(None)
        turns += 1
        order = racing[turns % len(racing) :] + racing[: turns % len(racing)]
        order *= min(turns, _turns_at_once(device, sum(samples[name][-1] for name in racing)))
        for name, taken in zip(order, device.time([trials[name] for name in order]), strict=True):
            samples[name].append(taken)
        racing = race.still_racing({name: samples[name] for name in racing}, jitter)
    return samples, racing
