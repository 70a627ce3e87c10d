import numpy as np


def filtered(x, bias, taps, scale):
    padded = np.pad(x, ((0, 0), (1, 1)))
    y = scale * (padded[:, :-2] * taps[0] + x * taps[1] + padded[:, 2:] * taps[2])
    return y if bias is None else y + bias


def described(it_colour_x, it_place_y, k):
    return np.array([200, it_colour_x, 0.5, it_colour_x * 2, k, -3, np.fmod(k, 7), it_place_y])


def last(span_data):
    return -1 if span_data is None else span_data[-1]


def total(x):
    return x.sum(dtype=np.float64)
