"""Shares of the roofline, from made-up peaks and times."""

from dataclasses import replace

import pytest

from kbuild.core.manifest import ArithmeticPeak, MemoryPoint, Peaks, Winner
from kbuild.probe import roofline

# 1 GB/s, or 2 in place, and 1 Gflop/s.
POINT = MemoryPoint(10**6, 1, 1, 1, 1, 2, 2)
PEAKS = Peaks(1, 1, 1, 1, (ArithmeticPeak("f32", "vector", 1e9, 1),), (POINT,))


def work(name, gb_per_s, nbytes=10**6, *, updates=False, flops=None):
    winner = Winner({}, {}, {}, name, "cpu", nbytes / gb_per_s / 1e3, 0, gb_per_s, bytes=nbytes, flops=flops)
    return roofline.Work(winner, ("i64", "f32"), nbytes, updates)


def shares(*works, peaks=PEAKS, caches="cold"):
    return [(one.roofline_share, one.roof_raised_by) for one in roofline.with_shares(peaks, works, caches)]


@pytest.mark.parametrize("caches", ["cold", "warm"])
def test_only_a_kernel_that_works_in_place_is_held_to_the_in_place_probe(caches):
    assert shares(work("a", 1.5, updates=True), work("b", 0.5), caches=caches) == [(0.75, None), (0.5, None)]


def test_a_winner_that_outruns_the_probes_raises_the_roof_at_like_sizes():
    works = work("fast", 1.6), work("near", 0.8, 15 * 10**5), work("far", 0.8, 10**7)
    assert shares(*works) == [(1, "fast"), (0.5, "fast"), (0.8, None)]


def test_a_rate_in_place_is_no_evidence_for_other_kernels():
    older = replace(PEAKS, memory_curve=(MemoryPoint(10**6, 1, 1, 1, 1),))
    assert shares(work("a", 1.6, updates=True), work("b", 0.8), peaks=older) == [(1, "a"), (0.8, None)]


def test_an_arithmetic_roof_rises_for_every_size():
    works = work("fast", 0.125, flops=10**7), work("other", 0.05, 10**8, flops=10**9)
    assert shares(*works) == [(1, "fast"), (0.4, "fast")]


def test_work_that_cannot_have_been_done_gets_no_share_and_raises_nothing():
    assert shares(work("gather", 30), work("copy", 0.9)) == [(None, None), (0.9, None)]


def test_a_tiny_workload_raises_its_own_roof_alone():
    assert shares(work("a", 5, 4000), work("b", 0.5, 4000)) == [(1, "a"), (0.5, None)]
