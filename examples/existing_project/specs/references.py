import numpy as np


def smooth_rows(image, offsets, taps):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, ((0, 0), (2, 2))), 5, axis=1)
    return windows @ taps + (0 if offsets is None else offsets[:, None])
