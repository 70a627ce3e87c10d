"""The operands on which C's integer operations go wrong, and what NumPy makes of them."""

import numpy as np

from kbuild.core.dtypes import DTYPES

INTEGERS = [name for name, dtype in DTYPES.items() if dtype.is_integer]
OPERATIONS = {
    # Towards zero, as in C.
    "a / b": lambda a, b: (a - np.fmod(a, b)) // b,
    "a % b": np.fmod,
    "a << b": np.left_shift,
    "a >> b": np.right_shift,
    "a - b": np.subtract,
    "a * b": np.multiply,
    # A compiler that takes it that nothing overflows gets these wrong.
    "a + 1 > a": lambda a, b: a + 1 > a,
    "a - b < 0": lambda a, b: a - b < 0,
    "a * 6 / 3 == a": lambda a, b: (a * 6 - np.fmod(a * 6, 3)) // 3 == a,
    "-a == a": lambda a, b: -a == a,
    "abs(a) < 0": lambda a, b: np.abs(a) < 0,
}


def edge_pairs(dtype):
    low, high = DTYPES[dtype].limits
    near = (low, low + 1, -64, -7, -1, 0, 1, 3, 8, 31, 32, 63, 64, 2**32, high - 1, high)
    values = np.array(sorted({one for one in near if low <= one <= high}), DTYPES[dtype].numpy())
    return np.repeat(values, values.size), np.tile(values, values.size)


def wanted(text, a, b):
    wide = a.dtype if a.itemsize >= 4 else np.int32
    with np.errstate(all="ignore"):
        return OPERATIONS[text](a.astype(wide), b.astype(wide)).astype(a.dtype)


def edge_floats(dtype):
    with np.errstate(all="ignore"):
        ends = np.array([2.0**bits for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64, 200)], DTYPES[dtype].numpy())
        near = [ends, np.nextafter(ends, 0), ends + 1, ends - 0.5, np.array([0, np.inf, np.nan], ends.dtype)]
    return np.concatenate([*near, *(-one for one in near)])


def saturated(x, dtype):
    low, high = DTYPES[dtype].limits
    whole = [0 if one != one else int(min(max(one, low), high)) for one in x.tolist()]
    return np.array(whole, DTYPES[dtype].numpy())
