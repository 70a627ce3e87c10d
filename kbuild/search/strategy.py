"""Bayesian optimisation in rounds: which points to try next, which to time, and what mattered.

`times` has a row for each point that was tried, and a column for each thing to be fastest at, such as a
workload on a device. It is infinite where a point failed or does not apply.
"""

import numpy as np

from kbuild.search.features import Features
from kbuild.search.model import Floats, Model, normal_scores
from kbuild.search.space import Points, Space

# So many are drawn before the model is asked.
FIRST_DRAWS = 8
# What the model chooses among: a sample, and the neighbours of the leaders. Then only the best of those.
SAMPLED, LEADERS, SHORTLIST = 8192, 4, 600
# For each value that is no power of two: the log of how much less it is drawn, and the score that it loses.
ODD_DRAWN, ODD_SCORE = 1.5, 0.1
# Fitting is cubic. Past this many, the best half of them and an even spread of the rest are kept.
MOST_FITTED = 256
# Before so many were timed, the model is not trusted to leave any out.
LEAST_FOR_SCREENING = 24
SHUFFLES = 8


def propose(space: Space, tried: Points, times: Floats, count: int, rng: np.random.Generator) -> Points:
    """Fewer than `count` only if no more can be found."""
    features, sample = Features(space), space.sample(rng, SAMPLED)
    objectives = [one for one in rng.permutation(times.T) if np.isfinite(one).any()]
    if len(tried) < FIRST_DRAWS or not objectives or len(sample) < 2:
        new = _without(sample, tried)
        return new[np.argsort(ODD_DRAWN * features.oddness(new) - rng.gumbel(size=len(new)))[:count]]
    chosen = tried[:0]
    for place, own in enumerate(objectives := objectives[:count]):
        near = [space.neighbours(leader, rng) for leader in tried[np.argsort(own)[:LEADERS]]]
        if not len(pool := _without(np.concatenate([sample, *near]), np.concatenate([tried, chosen]))):
            break
        model, bonus = _model(features.of(tried), own), -ODD_SCORE * features.oddness(pool)
        means, deviations = model.predict(features.of(pool))
        short = np.argsort(-(means + bonus + 2 * deviations))[:SHORTLIST]
        share = -(-(count - len(chosen)) // (len(objectives) - place))
        best = model.most_promising(features.of(pool[short]), bonus[short], share)
        chosen = np.concatenate([chosen, pool[short[best]]])
    return chosen


def worth_timing(space: Space, points: Points, resources: Floats, times: Floats) -> list[bool]:
    """For the points past those of `times`. `resources` has what a compiler told of each, such as spills.

    A point is left out if, even a deviation above its prediction, it is in the slower half everywhere.
    """
    count = len(times)
    if count < LEAST_FOR_SCREENING or not (varying := np.ptp(resources, 0) > 0).any():
        return [True] * (len(points) - count)
    own = np.log1p(resources[:, varying])
    features = np.hstack([Features(space).of(points), (own - own.min(0)) / np.ptp(own, 0)])
    predictions = [_model(features[:count], one).predict(features[count:]) for one in times.T]
    return list(map(bool, np.any([means + deviations >= 0 for means, deviations in predictions], 0)))


def importance(space: Space, tried: Points, times: Floats) -> dict[str, float]:
    """Each axis's share of how far the model's predictions move when it is shuffled, failures aside."""
    features, rng, moved = Features(space), np.random.default_rng(0), np.zeros(len(space.shape))
    for own in (one for one in times.T if np.isfinite(one).sum() >= FIRST_DRAWS):
        passed = tried[np.isfinite(own)]
        model = _model(features.of(passed), own[np.isfinite(own)])
        means = np.tile(model.predict(features.of(passed))[0], SHUFFLES)
        for axis in np.flatnonzero(np.ptp(passed, 0)):
            shuffled = np.tile(passed, (SHUFFLES, 1))
            shuffled[:, axis] = rng.permutation(shuffled[:, axis])
            moved[axis] += np.mean((model.predict(features.of(shuffled))[0] - means) ** 2)
    return {space.names[axis]: float(moved[axis] / moved.sum()) for axis in np.argsort(-moved) if moved[axis]}


def _model(features: Floats, times: Floats) -> Model:
    order, half = np.argsort(times, kind="stable"), MOST_FITTED // 2
    kept = np.concatenate([order[:half], order[half :: max(1, -(-(len(order) - half) // half))]])
    return Model(features[kept], normal_scores(times)[kept])


def _without(points: Points, known: Points) -> Points:
    """Each once, in their order."""
    every = np.ascontiguousarray(np.concatenate([known, points]))
    firsts = np.sort(np.unique(every.view(f"V{every.strides[0]}"), return_index=True)[1])
    return every[firsts[firsts >= len(known)]]
