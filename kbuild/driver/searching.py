"""The search of one case on one target: what it has tried, what it tries next, and what it keeps."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from kbuild.core import files, json_records
from kbuild.core.lockfile import Entry
from kbuild.core.manifest import Manifest, Variant
from kbuild.core.searches import History, Trial
from kbuild.graph.tunables import IMPLEMENTATION, Misfit, Point, Tunable, Values
from kbuild.runtime.bundling import not_shadowed
from kbuild.search import strategy
from kbuild.search.model import Floats
from kbuild.search.space import Points

# For each objective, so many leaders meet again at the end, since each was timed in its own round.
FINALISTS = 3
# What runs where a winner cannot: the fastest few, and the one that asks least.
FALLBACKS = 3
# A body that is this far behind gets no more trials, once it has had so many.
HOPELESS_FACTOR, FAIR_TRIALS = 1.5, 24

Pick = tuple[Tunable, Point]


class Search:
    def __init__(self, bodies: Sequence[Tunable], history: History, folder: Path) -> None:
        """It resumes from the folder if that has the same history's key."""
        self.bodies, self.sizes = bodies, bodies[0].lists.kernel.signature.sizes
        self.path = folder / f"{history.kernel}-{files.digest(history.case, history.target)[:12]}.json"
        stored = json_records.read_if_sound(History, self.path)
        self.history = stored if stored and stored.key == history.key else history

    def entries(self, picks: Iterable[Pick], hardware: str = "-") -> list[Entry]:
        return [Entry(self.history.kernel, self.history.target, hardware, one.text(at)) for one, at in picks]

    def pick_of(self, trial: Trial) -> Pick:
        body = next(one for one in self.bodies if one.is_meant(trial.values))
        return body, body.point(trial.values)

    def untried(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Those that are variants of this search, which has yet to try them."""
        tried, own = set(map(self.pick_of, self.history.trials)), (self.history.kernel, self.history.target)
        for entry in (one for one in entries if (one.kernel, one.target) == own):
            for body in (one for one in self.bodies if one.is_meant(entry.values)):
                with suppress(Misfit):
                    if (body, body.point(entry.values)) not in tried:
                        yield entry

    def first_picks(self) -> list[Pick]:
        return [(body, point) for body in self.bodies for point in body.first_points[:1]]

    def leaders(self) -> list[Trial]:
        own = (self.history.fastest_first(name)[0] for name in self.history.objectives)
        return list({one.variant.debug_name: one for one in own}.values())

    def next_picks(self, count: int, hints: Sequence[Values]) -> list[Pick]:
        """`hints` have won elsewhere, in any case. They take up to half of a round."""
        tried = set(map(self.pick_of, self.history.trials))

        def new(picks: Iterable[Pick]) -> list[Pick]:
            return [one for one in dict.fromkeys(picks) if one not in tried]

        candidates = ((body, point) for body in self.bodies for point in body.first_points)
        picks = new([*new(self._hinted(hints))[: -(-count // 2)], *candidates])[:count]
        rng = np.random.default_rng([len(tried), *self.history.case.encode()])
        data = {body: self._data(body) for body in self.bodies}
        hopeless = {body for body, (_, times) in data.items() if self._is_hopeless(times)}
        bodies = sorted(self.bodies, key=lambda body: (body in hopeless, len(self._trials(body))))
        hopeful = len(bodies) - len(hopeless)
        for place, body in enumerate([*bodies, *bodies[:-1]]):  # again, in case the last ones ran out
            if share := -(-(count - len(picks)) // max(1, hopeful - place)):
                taken = [point for one, point in picks if one is body]
                points = strategy.propose(body.space, *data[body], share + len(taken), rng).tolist()
                own = (
                    (body, point) for point in map(tuple, points) if point not in taken and body.choice(point)
                )
                picks += list(own)[:share]
        return picks

    def _hinted(self, hints: Sequence[Values]) -> Iterator[Pick]:
        for hint in hints:
            for body in self.bodies:
                if hint.get(IMPLEMENTATION) == body.fixed.get(IMPLEMENTATION):
                    with suppress(Misfit):
                        yield body, body.point(hint)

    def _trials(self, body: Tunable) -> list[Trial]:
        return [one for one in self.history.trials if body.is_meant(one.values)]

    def _data(self, body: Tunable) -> tuple[Points, Floats]:
        trials, objectives = self._trials(body), self.history.objectives
        points = np.array([body.point(one.values) for one in trials], np.intp)
        times = np.array([[one.times_us.get(name, math.inf) for name in objectives] for one in trials])
        return points.reshape(-1, len(body.space.shape)), times.reshape(len(trials), len(objectives))

    def _is_hopeless(self, times: Floats) -> bool:
        best = list(self.history.best_us.values())
        is_behind = len(times) >= FAIR_TRIALS and (times.min(0) > HOPELESS_FACTOR * np.array(best)).all()
        return bool(best and is_behind)

    def worth_timing(self, picks: Sequence[Pick], built: Sequence[Variant]) -> list[Pick]:
        """Goes by what the compiler has told of them."""
        variants, kept = {one.debug_name: one for one in built}, []
        for body in self.bodies:
            own = {point: variants[_name(body, point)] for one, point in picks if one is body}
            own = {point: one for point, one in own.items() if one.is_usable}
            (points, times), trials = self._data(body), [one.variant for one in self._trials(body)]
            if own:
                timed = np.asarray(np.isfinite(times).any(1))
                figures = [
                    *(one for one, is_timed in zip(trials, timed, strict=True) if is_timed),
                    *own.values(),
                ]
                points, resources = np.vstack([points[timed], *own]), np.array(list(map(_resources, figures)))
                verdicts = strategy.worth_timing(body.space, points, resources, times[timed])
                kept += [(body, point) for point, is_worth in zip(own, verdicts, strict=True) if is_worth]
        return kept

    def learn(self, picks: Sequence[Pick], built: Sequence[Variant], manifests: Sequence[Manifest]) -> None:
        """A later verdict and time replace a trial's earlier ones."""
        trials = (*self.history.trials, *self._judged(picks, built, manifests))
        self.save(
            replace(self.history, trials=tuple({one.variant.debug_name: one for one in trials}.values()))
        )

    def rerun(self, picks: Sequence[Pick], built: Sequence[Variant], manifests: Sequence[Manifest]) -> Self:
        """A search that has tried only these."""
        other = copy(self)
        other.history = replace(self.history, trials=tuple(self._judged(picks, built, manifests)))
        return other

    def _judged(
        self, picks: Sequence[Pick], built: Sequence[Variant], manifests: Sequence[Manifest]
    ) -> Iterator[Trial]:
        """Of several devices' verdicts, a failure counts first, then a pass."""
        kernel, variants = self.history.kernel, {one.debug_name: one for one in built}
        seen = [
            (one, own) for one in manifests if kernel in one.kernels for own in one.kernels[kernel].variants
        ]
        for body, point in picks:
            variant = variants[_name(body, point)]
            runs = [pair for pair in seen if variant.is_usable and pair[1].key == variant.key]
            verdicts = (*(one for _, one in runs), variant)
            variant = max(verdicts, key=lambda one: (one.status == "failed", one.status == "ok"))
            times = {
                _objective(where, own.workload): own.median_us for where, one in runs for own in one.timings
            }
            yield Trial(body.text(point), variant, times if variant.status == "ok" else {})

    def save(self, history: History) -> None:
        self.history = history
        files.write_if_changed(self.path, json_records.dumps(history))

    def with_importance(self) -> History:
        """Among the variants of the leading body."""
        if not (leaders := self.leaders()):
            return self.history
        body = self.pick_of(leaders[-1])[0]
        return replace(self.history, importance=strategy.importance(body.space, *self._data(body)))

    def kept(self, leaders: int, hardware: str = "") -> list[Pick]:
        """The leaders on that hardware, or on all, and what takes the calls that they refuse."""
        trials, found = {one.variant.debug_name: one for one in self.history.trials}, []
        for objective in (one for one in self.history.objectives if one.startswith(hardware)):
            ranked = [one.variant for one in self.history.fastest_first(objective)]
            untimed = (one.variant for one in trials.values() if objective not in one.times_us)
            useful = list(
                not_shadowed([*ranked, *(one for one in untimed if one.status == "ok")], self.sizes)
            )
            found += [*ranked[:leaders], *useful[: 1 + FALLBACKS], useful[-1]]
        picks = [self.pick_of(trials[one.debug_name]) for one in found]
        passed = {self.pick_of(one) for one in trials.values() if one.variant.status == "ok"}
        general = (one for one in self.first_picks() if one[0].own.is_automatic and one in passed)
        return list(dict.fromkeys([*picks, *general])) if picks else []


def _name(body: Tunable, point: Point) -> str:
    choice = body.choice(point)
    assert choice is not None
    return choice.debug_name


def _objective(manifest: Manifest, workload: dict[str, int | float]) -> str:
    return f"{manifest.hardware.id} {' '.join(f'{name}={value}' for name, value in workload.items())}"


def _resources(variant: Variant) -> list[float]:
    """Of the entry point that takes most."""
    figures = ((one.info.registers, one.info.spill_bytes, one.info.occupancy) for one in variant.entry_points)
    return max([one or 0 for one in own] for own in figures)
