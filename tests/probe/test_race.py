import random
from contextlib import nullcontext

import pytest

from kbuild.backends.devices import Trial
from kbuild.core.manifest import ArithmeticPeak, MemoryPoint, Peaks, Winner
from kbuild.probe import race, roofline, timing


class PretendDevice:
    """Its clock advances by each trial's made-up time, so a race takes no real time."""

    def __init__(self, monkeypatch, noise):
        self.now, self.order, self.noise, self.rng = 0.0, [], noise, random.Random(0)
        self.info = type("Info", (), {"kind": "gpu"})
        monkeypatch.setattr(timing.time, "perf_counter", lambda: self.now)

    def time(self, trials):
        taken = []
        for name, seconds in (trial.work() for trial in trials):
            self.order.append(name)
            taken.append(seconds * (1 + abs(self.rng.gauss(0, self.noise))))
        self.now += sum(taken)
        return taken

    def gathering(self):
        return nullcontext()

    def race(self, milliseconds, seconds=1.0, budgeted=False):
        trials = {name: Trial(lambda pair=(name, ms / 1e3): pair) for name, ms in milliseconds.items()}
        return timing.run_race(self, trials, seconds, budgeted, lambda name: None)


def test_a_clear_loser_drops_out_early_and_close_rivals_take_turns(monkeypatch):
    device = PretendDevice(monkeypatch, noise=0.02)
    samples, finalists = device.race({"slow": 3.0, "close": 1.005, "best": 1.0})
    assert len(samples["slow"]) == 1
    assert set(finalists) == {"close", "best"}
    assert len(samples["close"]) == len(samples["best"]) >= race.MIN_SAMPLES
    assert set(device.order[-2:]) == {"close", "best"}


@pytest.mark.parametrize("noise", [0.0, 0.01, 0.05])
def test_the_winner_of_a_noisy_race_is_within_two_percent_of_the_best(monkeypatch, noise):
    milliseconds = {f"v{number}": 1 + 0.01 * (number * 7 % 20) for number in range(1, 21)}
    samples, finalists = PretendDevice(monkeypatch, noise).race(milliseconds)
    assert milliseconds[race.winner({name: samples[name] for name in finalists}, None)] <= 1.02


@pytest.mark.parametrize("seed", range(8))
def test_a_short_launchs_winner_is_found_though_the_timer_jitters_by_a_tenth(monkeypatch, seed):
    device, milliseconds = (
        PretendDevice(monkeypatch, 0.17),
        {f"v{at}": 0.004 + 0.00012 * at for at in range(8)},
    )
    device.rng.seed(seed)
    samples, finalists = device.race(dict(reversed(milliseconds.items())))
    assert race.winner({name: samples[name] for name in finalists}, None) == "v0"


def test_a_budget_goes_to_the_first_candidates_and_no_budget_reaches_all(monkeypatch):
    milliseconds = {f"v{number}": 100.0 for number in range(20)}
    device = PretendDevice(monkeypatch, noise=0)
    samples, _ = device.race(milliseconds, seconds=1.0, budgeted=True)
    assert list(samples) == list(milliseconds)[: len(samples)]
    assert 1 < len(samples) < 10
    assert device.race(milliseconds, seconds=1.0)[0].keys() == milliseconds.keys()


def test_a_tie_keeps_the_earlier_winner_and_a_real_gain_does_not():
    assert race.winner({"old": [1.003] * 9, "new": [1.0] * 9}, "old") == "old"
    assert race.winner({"old": [1.03] * 9, "new": [1.0] * 9}, "old") == "new"
    assert race.winner({"a": [1.003] * 9, "b": [1.0] * 9}, "gone") == "b"


def test_warming_up_ends_when_the_readings_stop_falling():
    assert not race.has_plateaued([9, 8, 7, 6, 5])
    assert race.has_plateaued([9, 5, 5.01, 5, 5.02])


PEAKS = Peaks(
    100,
    100,
    100,
    5,
    (ArithmeticPeak("f32", "vector", 1e12, 4), ArithmeticPeak("bf16", "tensor", 8e12, 4)),
    (MemoryPoint(10**4, 400, 300, 200, 1), MemoryPoint(10**8, 100, 100, 100, 100)),
)


@pytest.mark.parametrize(
    ("dtype", "nbytes", "flops", "caches", "share"),
    [
        ("f32", 10**8, None, "cold", 0.5),
        ("f32", 10**6, None, "cold", 0.05),
        ("f32", 10**6, None, "warm", 0.0025),
        ("f32", 10**6, 10**9, "cold", 0.5),
        ("f16", 10**6, 10**9, "cold", 0.5),
        ("bf16", 10**6, 10**9, "cold", 0.0625),
    ],
)
def test_the_roofline_is_the_slower_of_memory_at_that_footprint_and_arithmetic(
    dtype, nbytes, flops, caches, share
):
    winner = Winner({}, {}, {}, "k", "cpu", 2000, 0, 0, bytes=nbytes, flops=flops)
    assert roofline.share(PEAKS, winner, dtype, nbytes, caches) == share
