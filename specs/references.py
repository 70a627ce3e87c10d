"""What the kernels that are written as source must compute, in NumPy."""

import numpy as np


def histogram(x, low, scale, bins):
    positions = (x - low) * scale
    return np.bincount(positions[(positions >= 0) & (positions < bins)].astype(np.intp), minlength=bins)
