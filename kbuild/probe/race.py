"""Decides from samples who is still in a race and who has won it. It touches no device and no clock."""

import math
import statistics
from collections.abc import Mapping, Sequence

Samples = Mapping[str, Sequence[float]]

MIN_SAMPLES = 7
MAX_SAMPLES = 511
# A time known to this share of itself is known well enough to tell winners 1% apart.
SETTLED_ERROR = 0.002
# An earlier winner keeps its place against one that is no more than this much faster.
TIE = 0.005
# The share of the samples, at each end, that a typical time leaves out.
_TRIMMED = 0.1
# Its standard error, in interquartile ranges, times the root of the number of samples.
_ERROR_IN_SPREADS = 0.8


def spread(samples: Sequence[float]) -> float:
    if len(samples) < 2:
        return 0.0
    first, _, third = statistics.quantiles(samples, method="inclusive")
    return third - first


def typical(samples: Sequence[float]) -> float:
    """The mean of all but the extremes. A short launch's samples fall in clusters, and their median leaps."""
    cut = math.ceil(len(samples) * _TRIMMED) if len(samples) > 2 else 0
    return statistics.fmean(sorted(samples)[cut : len(samples) - cut])


def standard_error(samples: Sequence[float], jitter: float = 0.0) -> float:
    """A few samples may agree by chance, so their spread is taken to be at least the timer's `jitter`."""
    return _ERROR_IN_SPREADS * max(spread(samples), jitter) / math.sqrt(len(samples))


def still_racing(samples: Samples, jitter: float = 0.0) -> list[str]:
    """Drops each candidate whose luckiest reading is still well behind the leader's typical one."""
    leader = min(typical(own) + 2 * jitter / math.sqrt(len(own)) for own in samples.values())

    def has_a_chance(own: Sequence[float]) -> bool:
        margin = max(2 * TIE, 1 / len(own) ** 2)
        is_early = len(own) < MIN_SAMPLES
        luckiest = min(own) - jitter if is_early else typical(own) - 3 * standard_error(own, jitter)
        return luckiest <= leader * (1 + margin)

    return [name for name, own in samples.items() if has_a_chance(own)]


def has_settled(samples: Samples, jitter: float = 0.0) -> bool:
    def is_known(own: Sequence[float]) -> bool:
        is_precise = len(samples) == 1 or standard_error(own, jitter) <= SETTLED_ERROR * typical(own)
        return len(own) >= MAX_SAMPLES or (len(own) >= MIN_SAMPLES and is_precise)

    return all(map(is_known, samples.values()))


def winner(samples: Samples, earlier: str | None) -> str:
    """The fastest, unless the earlier winner is level with it, so that noise does not change a manifest."""
    fastest = min(samples, key=lambda name: typical(samples[name]))
    if earlier not in samples or earlier is None:
        return fastest
    best = typical(samples[fastest])
    noise = math.hypot(standard_error(samples[fastest]), standard_error(samples[earlier]))
    return earlier if typical(samples[earlier]) - best <= max(TIE * best, 2 * noise) else fastest


def has_plateaued(readings: Sequence[float], window: int = 3) -> bool:
    """Whether the last readings are no better than those before them: clocks and caches have warmed up."""
    return len(readings) > window and min(readings[-window:]) >= min(readings[:-window]) * (1 - TIE)
