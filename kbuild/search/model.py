"""A Gaussian process over ranks, with an exponential kernel and a length for each feature.

Kernels' times have cliffs and failures, which ranks and a rough kernel bear better than seconds and a smooth
one. On recorded spaces scikit-learn's extra trees took 1.8 times the trials.
"""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# Before any data: the features' weights together, and the noise's share of the variance.
PRIOR_WEIGHT, PRIOR_NOISE = 4.0, 0.03
STEPS, STEP_SIZE = 15, 0.25
LEAST_VARIANCE = 1e-6


def normal_scores(times: Floats) -> Floats:
    """Higher is faster. Equal times, such as the infinite ones of failures, share their rank."""
    ordered = np.sort(times)
    ranks = (np.searchsorted(ordered, times) + np.searchsorted(ordered, times, "right")) / 2
    scores = -np.array([NormalDist().inv_cdf(one / len(times)) for one in ranks])
    return np.asarray((scores - scores.mean()) / (scores.std() or 1))


class Model:
    def __init__(self, features: Floats, scores: Floats) -> None:
        """Each feature lies between 0 and 1."""
        self.features, self.best = features, float(scores.max())
        self.weights, self.noise = _fitted(features, scores)
        covariance = self._kernel(features, features) + self.noise * np.eye(len(scores))
        self._whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        self._whitened = self._whitening @ scores
        self.scale = max(float(np.sqrt(np.mean(self._whitened**2))), LEAST_VARIANCE)

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """The means, and the standard deviations."""
        factors = self._factors(features)
        return self._whitened @ factors, self._deviations(factors)

    def most_promising(self, features: Floats, bonus: Floats, count: int) -> list[int]:
        """By expected improvement. Each choice is taken to score as predicted, so the next lies elsewhere."""
        factors, chosen = self._factors(features), list[int]()
        gains = self._whitened @ factors + bonus - self.best
        while len(chosen) < min(count, len(features)):
            deviations = self._deviations(factors)
            improvements = deviations * _expected_excess(gains / deviations)
            improvements[chosen] = -np.inf
            chosen.append(best := int(improvements.argmax()))
            left = self._kernel(features[[best]], features)[0] - factors[:, best] @ factors
            factors = np.vstack(
                [factors, left / math.sqrt((deviations[best] / self.scale) ** 2 + self.noise)]
            )
        return chosen

    def _factors(self, features: Floats) -> Floats:
        return np.asarray(self._whitening @ self._kernel(self.features, features))

    def _deviations(self, factors: Floats) -> Floats:
        return np.asarray(self.scale * np.sqrt(np.maximum(1 - (factors**2).sum(0), LEAST_VARIANCE)))

    def _kernel(self, few: Floats, many: Floats) -> Floats:
        """A feature has few values, so the distances are a product with a table of those."""
        gaps, matches = [], []
        for weight, own, others in zip(self.weights, few.T, many.T, strict=True):
            values = np.unique(others)
            gaps.append(weight * np.abs(own[:, None] - values))
            matches.append(values[:, None] == others)
        return np.asarray(np.exp(-np.hstack(gaps) @ np.vstack(matches).astype(float)))


def _expected_excess(gain: Floats) -> Floats:
    """E[max(gain + z, 0)] for a standard normal z."""
    below = np.array([math.erfc(one) for one in -gain / math.sqrt(2)]) / 2
    return np.asarray(gain * below + np.exp(-(gain**2) / 2) / math.sqrt(2 * math.pi))


def _fitted(features: Floats, scores: Floats) -> tuple[Floats, float]:
    """Adam's steps up the marginal likelihood, with a standard normal prior about each first logarithm."""
    count, width = features.shape
    gaps = np.abs(features[:, None] - features).reshape(-1, width)
    prior = np.log([*[PRIOR_WEIGHT / width] * width, PRIOR_NOISE])
    logs, mean, square = prior.copy(), np.zeros(width + 1), np.zeros(width + 1)
    for step in range(1, STEPS + 1):
        weights, noise = np.exp(logs[:-1]), np.exp(logs[-1])
        kernel = np.exp(-gaps @ weights).reshape(count, count)
        inverse = np.linalg.inv(kernel + noise * np.eye(count))
        solved = inverse @ scores
        pull = np.outer(solved, solved) / max(scores @ solved / count, LEAST_VARIANCE) - inverse
        slope = (
            np.append(-weights * ((pull * kernel).ravel() @ gaps), noise * np.trace(pull)) / 2 + prior - logs
        )
        mean, square = 0.7 * mean + 0.3 * slope, 0.9 * square + 0.1 * slope**2
        logs += STEP_SIZE * mean / (1 - 0.7**step) / (np.sqrt(square / (1 - 0.9**step)) + 1e-9)
    return np.exp(logs[:-1]), float(np.exp(logs[-1]))
