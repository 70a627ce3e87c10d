"""As much of CuPy for ROCm as kbuild uses. `start` gives it a copy of HIP's runtime."""

import ctypes
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np

hip, streams = None, []


def start(library):
    global hip
    hip = library
    for index in range(2):
        with Device(index):
            streams.append(c_void_p())
            assert hip.hipStreamCreate(byref(streams[index])) == 0


def current_device():
    hip.hipGetDevice(byref(index := c_int()))
    return index.value


@contextmanager
def Device(index):
    before = current_device()
    hip.hipSetDevice(index)
    yield
    hip.hipSetDevice(before)


class ndarray:
    flags = SimpleNamespace(c_contiguous=True)

    def __init__(self, shape, dtype):
        like, address = np.empty(shape, dtype), c_void_p()
        assert hip.hipMallocAsync(byref(address), c_size_t(like.nbytes), None) == 0
        self.shape, self.dtype, self.strides = like.shape, like.dtype, like.strides
        self.data = SimpleNamespace(ptr=address.value, device_id=current_device())
        self.host = np.ndarray(shape, dtype, (ctypes.c_char * like.nbytes).from_address(address.value))


def asarray(values):
    array = ndarray(values.shape, values.dtype)
    array.host[...] = values
    return array


empty = ndarray
cuda = SimpleNamespace(
    runtime=SimpleNamespace(is_hip=True),
    Device=Device,
    get_current_stream=lambda index: SimpleNamespace(ptr=streams[index].value),
)
