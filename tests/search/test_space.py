"""Spaces under constraints, and the strategy on made-up times."""

import itertools
import math

import numpy as np
import pytest

from kbuild.core import expr
from kbuild.core.evaluate import evaluate
from kbuild.search import strategy
from kbuild.search.space import Space


def space_of(conditions, **values):
    return Space({name: {name: list(own)} for name, own in values.items()}, list(map(expr.parse, conditions)))


@pytest.mark.parametrize(
    "conditions",
    [
        [],
        ["A * B <= 12", "C % 2 == 0 || A > 2"],
        ["A / C == -1 && B % C != 0"],
        ["(A & B) > 0 ? 1 << B > C * C : ceil_div(A, C) == min(B, 2, abs(A))"],
        ["!(A < B) + (B < C) == 1", "A ** 2 / 4.0 > 0.9"],
        ["A == 100"],
        ["1 > 2"],
    ],
)
def test_a_small_space_gives_just_the_points_that_the_constraints_allow(conditions):
    values = {"A": range(-4, 5), "B": range(6), "C": [-3, 1, 2, 5]}
    wanted = {
        tuple(own.index(one) for own, one in zip(values.values(), point, strict=True))
        for point in itertools.product(*values.values())
        if all(evaluate(one, dict(zip(values, point, strict=True))) for one in conditions)
    }
    found = space_of(conditions, **values).sample(np.random.default_rng(0), 1000).tolist()
    assert sorted(map(tuple, found)) == sorted(wanted)


def test_one_point_in_a_million_of_a_billion_is_found():
    space = space_of(["A * B * C * D * E == 4096"], **dict.fromkeys("ABCDE", range(1, 65)))
    points = space.sample(np.random.default_rng(0), 100) + 1
    assert len(np.unique(points, axis=0)) == 100 and (points.prod(1) == 4096).all()


def bowl(points):
    """Two axes matter, the first most, and a corner fails."""
    times = 1.0 + 4 * np.abs(points[:, 0] - 21) + np.abs(points[:, 1] - 9)
    return np.where(points[:, 2] > 26, math.inf, times)[:, None]


@pytest.mark.parametrize("seed", range(2))
def test_the_search_finds_a_narrow_optimum_and_says_what_mattered(seed):
    space, rng = space_of(["C >= D"], **dict.fromkeys("ABCD", range(1, 33))), np.random.default_rng(seed)
    tried = np.empty((0, 4), np.intp)
    for _ in range(12):
        tried = np.vstack([tried, strategy.propose(space, tried, bowl(tried), 8, rng)])
    assert len(np.unique(space.allowed(tried), axis=0)) == 96
    assert bowl(tried).min() <= 2  # one draw in 450
    assert next(iter(strategy.importance(space, tried, bowl(tried)))) == "A"


def test_a_search_ends_when_the_space_does():
    space, tried = space_of([], A=range(11)), np.empty((0, 1), np.intp)
    while len(new := strategy.propose(space, tried, tried + 1.0, 8, np.random.default_rng(0))):
        tried = np.vstack([tried, new])
    assert sorted(tried[:, 0]) == list(range(11))


def test_what_spills_as_the_slowest_did_is_not_timed():
    rng = np.random.default_rng(0)
    space = space_of([], **dict.fromkeys("AB", range(64)))
    points, spills = space.sample(rng, 62), np.append(rng.integers(3, size=60) // 2 * 400.0, [0, 400])
    times = 1 + spills[:60] + rng.random(60)
    assert strategy.worth_timing(space, points, spills[:, None], times[:, None]) == [True, False]
