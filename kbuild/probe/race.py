"""Decides from samples who is still in a race and who has won it. It touches no device and no clock."""

import math
import statistics
from collections.abc import Mapping, Sequence

Samples = Mapping[str, Sequence[float]]

MIN_SAMPLES = 7
MAX_SAMPLES = 255
# A median known to this share of itself is known well enough to tell winners 1% apart.
SETTLED_ERROR = 0.002
# An earlier winner keeps its place against one that is no more than this much faster.
TIE = 0.005
# The standard error of a median, in interquartile ranges, times the root of the number of samples.
_MEDIAN_ERROR = 0.93


def spread(samples: Sequence[float]) -> float:
    if len(samples) < 2:
        return 0.0
    first, _, third = statistics.quantiles(samples, method="inclusive")
    return third - first


def standard_error(samples: Sequence[float]) -> float:
    return _MEDIAN_ERROR * spread(samples) / math.sqrt(len(samples))


def still_racing(samples: Samples) -> list[str]:
    """Drops each candidate whose luckiest reading is still well behind the leader's typical one."""
    leader = min(map(statistics.median, samples.values()))

    def has_a_chance(own: Sequence[float]) -> bool:
        margin = max(2 * TIE, 1 / len(own) ** 2)
        luckiest = min(own) if len(own) < MIN_SAMPLES else statistics.median(own) - 3 * standard_error(own)
        return luckiest <= leader * (1 + margin)

    return [name for name, own in samples.items() if has_a_chance(own)]


def has_settled(samples: Samples) -> bool:
    def is_known(own: Sequence[float]) -> bool:
        is_precise = len(samples) == 1 or standard_error(own) <= SETTLED_ERROR * statistics.median(own)
        return len(own) >= MAX_SAMPLES or (len(own) >= MIN_SAMPLES and is_precise)

    return all(map(is_known, samples.values()))


def winner(samples: Samples, earlier: str | None) -> str:
    """The fastest, unless the earlier winner is level with it, so that noise does not change a manifest."""
    fastest = min(samples, key=lambda name: statistics.median(samples[name]))
    if earlier not in samples or earlier is None:
        return fastest
    best = statistics.median(samples[fastest])
    noise = math.hypot(standard_error(samples[fastest]), standard_error(samples[earlier]))
    return earlier if statistics.median(samples[earlier]) - best <= max(TIE * best, 2 * noise) else fastest


def has_plateaued(readings: Sequence[float], window: int = 3) -> bool:
    """Whether the last readings are no better than those before them: clocks and caches have warmed up."""
    return len(readings) > window and min(readings[-window:]) >= min(readings[:-window]) * (1 - TIE)
