"""Trials until a search is within 5% of the optimum, on recorded spaces. It needs no GPU.

    python benchmarks/search.py HUB [--seeds N] [--strategy NAME]...

HUB is a checkout of github.com/AutoTuningAssociation/benchmark_hub. Each --strategy is one of Kernel Tuner's,
in its simulation mode with its default settings. A run that has not arrived at MOST_TRIALS counts as that.
"""

import argparse
import contextlib
import gzip
import io
import json
import math
import random
import re
import statistics
import tempfile
import warnings
from pathlib import Path

import numpy as np

from kbuild.core import expr
from kbuild.search import strategy
from kbuild.search.space import Space

KERNELS = ("convolution_milo", "dedispersion_milo")
GPUS = ("A100", "A4000", "A6000", "MI250X", "W6600", "W7800")
WITHIN, ROUND, MOST_TRIALS = 1.05, 8, 400


class Recorded:
    def __init__(self, hub, kernel, gpu):
        self.text = gzip.decompress((hub / "cachefiles" / kernel / f"{gpu}.json.gz").read_bytes())
        self.data = json.loads(self.text)
        self.params = {name: self.data["tune_params"][name] for name in self.data["tune_params_keys"]}
        described = json.loads((hub / "kernels" / f"{kernel}.json").read_text())
        self.conditions = [one["Expression"] for one in described["ConfigurationSpace"]["Conditions"]]
        self.times = {
            tuple(one[name] for name in self.params): one["time"]
            if isinstance(one["time"], float)
            else math.inf
            for one in self.data["cache"].values()
        }
        self.goal = WITHIN * min(self.times.values())


def by_chance(recorded):
    """The median, exactly."""
    total, good = len(recorded.times), sum(one <= recorded.goal for one in recorded.times.values())
    missed = np.cumprod(1 - good / (total - np.arange(total - good + 1)))
    return int(np.argmax(missed <= 0.5)) + 1


def by_kbuild(recorded, seeds):
    axes = {name: {name: values} for name, values in recorded.params.items()}
    unchained = (re.sub(r"^(\d+ <= (.+)) <= ", r"\1 and \2 <= ", one) for one in recorded.conditions)
    space = Space(axes, list(map(expr.parse, unchained)))
    assert len(space.sample(np.random.default_rng(), 10**7)) == len(recorded.times)
    for seed in range(seeds):
        rng, tried, times = np.random.default_rng(seed), np.empty((0, len(axes)), int), np.empty(0)
        while len(times) < MOST_TRIALS and not (times <= recorded.goal).any():
            points = strategy.propose(space, tried, times[:, None], ROUND, rng)
            values = (
                tuple(own[at] for own, at in zip(recorded.params.values(), one, strict=True))
                for one in points
            )
            tried, times = (
                np.vstack([tried, points]),
                np.append(times, [recorded.times[one] for one in values]),
            )
        yield min([MOST_TRIALS, *(np.flatnonzero(times <= recorded.goal) + 1)])


class Ended(BaseException):
    pass


def by_kernel_tuner(recorded, names, seeds):
    """One call runs them all, since reading the record takes longer than a search."""
    from kernel_tuner import interface

    found = {name: [] for name in names}

    class Every:
        def tune(self, searchspace, runner, options):
            run, seen = runner.run, set()

            def counted(points, options):
                for point in map(tuple, points := list(points)):
                    seen.add(point)
                    if recorded.times.get(point, math.inf) <= recorded.goal or len(seen) >= MOST_TRIALS:
                        raise Ended
                return run(points, options)

            runner.run = counted
            for name in names:
                for seed in range(seeds):
                    random.seed(seed), np.random.seed(seed), seen.clear()
                    with contextlib.suppress(Ended):
                        for _ in range(MOST_TRIALS):  # one that converges early starts again
                            options.unique_results = {}
                            options.strategy_options = interface.Options(max_fevals=MOST_TRIALS)
                            interface.strategy_map[name].tune(searchspace, runner, options)
                    found[name].append(len(seen))
            raise Ended

    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.suppress(Ended),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        (cache := Path(folder, "cache.json")).write_bytes(recorded.text)
        name, size = recorded.data["kernel_name"], recorded.data["problem_size"]
        settings = {"strategy": Every(), "cache": str(cache), "simulation_mode": True, "lang": "CUDA"}
        source = f"__global__ void {name}() {{}}"
        interface.tune_kernel(
            name, source, size, [], recorded.params, restrictions=recorded.conditions, **settings
        )
    return found


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("hub", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--strategy", action="append", default=[])
    options, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    print(f"{'median trials':26}", *(f"{one[:12]:>12}" for one in ("kbuild", "random", *options.strategy)))
    for kernel in KERNELS:
        for gpu in GPUS:
            recorded = Recorded(options.hub, kernel, gpu)
            peers = by_kernel_tuner(recorded, options.strategy, options.seeds) if options.strategy else {}
            runs = list(by_kbuild(recorded, options.seeds)), [by_chance(recorded)], *peers.values()
            rows.append(list(map(statistics.median, runs)))
            print(f"{f'{kernel} {gpu}':26}", *(f"{one:12.1f}" for one in rows[-1]), flush=True)
    means = map(statistics.geometric_mean, zip(*rows, strict=True))
    print(f"{'geometric mean':26}", *(f"{one:12.1f}" for one in means))


if __name__ == "__main__":
    main()
