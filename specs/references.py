"""What each kernel must compute, in NumPy."""

import math

import numpy as np

# NumPy has no erf, and math.erf is slow, so it is read from a table that is finer than f32 can tell.
_STEPS_PER_UNIT, _REACH = 4096, 8
_GRID = np.arange(-_REACH * _STEPS_PER_UNIT, _REACH * _STEPS_PER_UNIT + 2) / _STEPS_PER_UNIT
_NORMAL_CDF = np.array([math.erfc(-x / math.sqrt(2)) / 2 for x in _GRID])
_VALUES, _SLOPES = _NORMAL_CDF.astype(np.float32), np.diff(_NORMAL_CDF).astype(np.float32)
# Elements at a time, so that the intermediate arrays stay in the cache.
_CHUNK = 1 << 16


def gelu(x):
    y = np.empty_like(x)
    for start in range(0, x.size, _CHUNK):
        part = x[start : start + _CHUNK]
        position = part.clip(-_REACH, _REACH) * _STEPS_PER_UNIT
        below = np.floor(position)
        index = below.astype(np.intp) + _REACH * _STEPS_PER_UNIT
        y[start : start + _CHUNK] = part * (_VALUES[index] + (position - below) * _SLOPES[index])
    return y


def axpy(alpha, x, y):
    return alpha * x + y


def silu_mul(gate, up):
    return gate / (1 + np.exp(-gate)) * up


def cast(x):
    return x


def total(x):
    return x.sum(dtype=np.float64)


def softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def rmsnorm(x, weight, eps):
    return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + eps) * weight


def layernorm(x, weight, bias, eps):
    return rmsnorm(x - x.mean(axis=1, keepdims=True), weight, eps) + bias


def transpose(a):
    return a.T


def stencil(x, rate):
    padded = np.pad(x, 1, mode="edge")
    neighbours = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    return x + rate * (neighbours - 4 * x)


def histogram(x, low, scale, bins):
    positions = (x - low) * scale
    return np.bincount(positions[(positions >= 0) & (positions < bins)].astype(np.intp), minlength=bins)


def matmul(a, b):
    return a @ b
