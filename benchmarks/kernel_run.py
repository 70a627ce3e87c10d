"""One run of the kernel benchmarks: what was asked for, the timer for a device, and what has failed."""

import ctypes
import itertools
import statistics
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import torch
from gpu_timing import REPLAYS, copy_gb_per_s, seconds_each
from kernel_cases import CASES

INPUT_COPIES = 5
COPIED_BYTES = 1 << 28
# On the host, a contender that has had this long is timed no more.
HOST_SECONDS, LEAST_HOST_TURNS = 0.5, 3
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


@dataclass
class Run:
    build: Path
    patterns: list[str]
    shapes: list[str] | None
    has_peers: bool
    device: str
    backend: str
    shrink: int
    helion_seconds: int
    failures: list[str] = field(default_factory=list)

    def shape_sets(self, *usual):
        return self.shapes or usual

    def cases_at(self, shape_set):
        """Those that the command line asks for and that have such a shape, each with the shape."""
        wanted = (
            case
            for case in CASES
            if any(fnmatchcase(name, one) for name in (case.name, case.label) for one in self.patterns)
        )
        return [(case, shape) for case in wanted if (shape := case.shape(shape_set, self.shrink))]

    @contextmanager
    def surviving(self, what):
        try:
            yield
        except Exception as error:
            print(f"{what} FAILED: {type(error).__name__}: {str(error).strip()[:400]}")
            self.failures.append(what)

    def checked(self, what, case, results, wanted):
        """The error, as text."""
        text, is_right = case.check(results, wanted)
        if not is_right:
            self.failures.append(f"{what} is wrong")
        return text


def spelled(shape):
    return "x".join(map(str, shape))


def copies_of(arrays):
    return [arrays, *([array.clone() for array in arrays] for _ in range(INPUT_COPIES - 1))]


def in_turn(calls):
    """Each call takes the next copy of the inputs, so that nobody finds part of them still in the cache."""
    cycle = itertools.cycle(calls)
    return lambda: next(cycle)()


def keep_freed_memory():
    """Or every contender's time is mostly the page faults of its new output."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def host_seconds_each(calls):
    """Medians. The contenders take turns, and an untimed call wakes each one's threads."""
    keep_freed_memory()
    samples = [[] for _ in calls]
    for turn in range(REPLAYS):
        for call, own in zip(calls, samples, strict=True):
            if turn < LEAST_HOST_TURNS or 2 * sum(own) < HOST_SECONDS:
                call()
                start = time.perf_counter()
                call()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in samples]


def gb_per_s(device, nbytes, calls):
    timer = seconds_each if device == "cuda" else host_seconds_each
    return [nbytes / seconds / 1e9 for seconds in timer(calls)]


@cache
def copy_rate(device):
    if device == "cuda":
        return copy_gb_per_s(COPIED_BYTES)
    source = torch.rand(COPIED_BYTES // 4)
    destination = torch.empty_like(source)
    return gb_per_s(device, 2 * COPIED_BYTES, [lambda: destination.copy_(source)])[0]


def figure(rate):
    return "-" if rate is None else f"{rate:,.0f}" if rate > 100 else f"{rate:.1f}"


def line(label, shape, cells, tail=""):
    """A row of a table that is printed as it is measured."""
    print(f"{label:<19}{shape:<14}{''.join(f'{cell:>9}' for cell in cells)}  {tail}".rstrip())


def summary(what, ratios):
    if ratios:
        least, mean = min(ratios, key=ratios.get), statistics.geometric_mean(ratios.values())
        print(f"{what}: geometric mean {mean:.3f} of {len(ratios)}, least {ratios[least]:.2f} ({least})")
