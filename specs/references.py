"""What each kernel must compute, in NumPy."""

import math

import numpy as np

# NumPy has no erf, and math.erf is slow, so it is read from a table that is finer than f32 can tell.
_GRID = np.linspace(-8, 8, 2**16 + 1)
_NORMAL_CDF = np.array([math.erfc(-x / math.sqrt(2)) / 2 for x in _GRID])


def gelu(x):
    position = (np.clip(x, _GRID[0], _GRID[-2]).astype(np.float64) - _GRID[0]) / (_GRID[1] - _GRID[0])
    below = position.astype(np.int32)
    return x * (_NORMAL_CDF[below] + (position - below) * np.diff(_NORMAL_CDF)[below])


def axpy(alpha, x, y):
    return alpha * x + y


def transpose(a):
    return a.T
