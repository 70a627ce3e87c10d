"""Uses a build for gfx942, with runtime.c as HIP's runtime. Run it as `FUNCTION ARGUMENTS...`."""

import ctypes
import sys
from pathlib import Path

import cupy
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.exports import DEVICE_ERROR, Exported

import kbuild
from kbuild.backends.devices import Trial
from kbuild.backends.hip import device as driver
from kbuild.runtime.library import open_catalog
from kbuild.runtime.schedules import resolve

X = np.arange(1000, dtype=np.float32)
kernels = kbuild.load("build", "hip")


def launches_on_the_frameworks_streams(library):
    cupy.start(library)
    for index, stream in enumerate(cupy.streams):
        with cupy.Device(index):
            x, y = cupy.asarray(X), cupy.asarray(np.ones_like(X))
        for _ in range(4):
            kernels["add_to"](0.5, x, y)
        assert_array_equal(y.host, 2 * X + 1)
        assert library.stand_in_launches(stream) == 4
        assert cupy.current_device() == 0


def torch_first(other):
    ctypes.CDLL(other)
    import torch

    launches_on_the_frameworks_streams(torch.hip)


def torch_later():
    assert_array_equal(kernels["add_to"](2, X, X.copy()), 3 * X)
    import torch

    launches_on_the_frameworks_streams(torch.hip)


def another_framework(path):
    launches_on_the_frameworks_streams(ctypes.CDLL(path))


def alone(path):
    info = driver.devices()[1]
    hip = ctypes.CDLL(path)
    assert ctypes.c_size_t.in_dll(hip, "stand_in_properties_bytes").value == driver._PROPERTIES.size
    assert (info.index, info.arch, info.memory_bytes, info.cache_bytes) == (1, "gfx942", 192 << 30, 4 << 20)
    assert info.hardware.id == "hip_gfx942_Stand-in-1_par304"
    device = driver.open_device(1)
    assert vars(device.limits) == {
        "grid": (2**31 - 1, 65536, 65535),
        "group": (1024, 1023, 1022),
        "shared_bytes": 65536,
        "default_shared_bytes": 65536,
    }
    _host_arrays()
    _fills(device)
    _timing(device)
    assert hip.stand_in_held() == 0
    _constants(hip)
    _captures_and_refusals(hip)


def exported(path, folder):
    hip, c = ctypes.CDLL(path), Exported.already_in(Path(folder))
    cupy.start(hip)
    for index, stream in enumerate(cupy.streams):
        with cupy.Device(index):
            queue = c.queue("hip", stream.value)
            x, y, counts, total = map(
                cupy.asarray, (X, X, np.full(100, 512, np.int32), np.zeros(1, np.int32))
            )
            pointers = [ctypes.c_void_p(one.data.ptr) for one in (x, y, counts, total)]
            assert c("add_to", 0.5, *pointers[:2], X.size, queue=queue) == 0, c.last("error")
            assert c("shifted_total", *pointers[2:], 100, queue=queue) == 0, c.last("error")
            assert c("weighted", *pointers[:2], queue=queue) == 0, c.last("error")
            held = hip.stand_in_held()
            assert c("shifted_total", *pointers[2:], 100, queue=queue) == 0
        assert_array_equal(y.host, 1.5 * X)
        assert (total.host[0], hip.stand_in_launches(stream), hip.stand_in_held()) == (207, 6, held)
    assert ctypes.string_at(ctypes.c_void_p.in_dll(hip, "stand_in_variable"), 16) == X[:4].tobytes()
    assert c("add_to", 0.5, *pointers[:2], X.size, queue=queue) == DEVICE_ERROR  # another device's stream
    assert "hipErrorInvalidHandle" in c.last("error")


def _host_arrays():
    a = X[:600].reshape(20, 30)
    assert_array_equal(kernels["transpose"](a), a.T)
    assert kernels["shifted_total"](np.full(100, 512, np.int32)) == 207
    assert_array_equal(kernels["repeat"](3, 0.5, X.copy()), X + 3)
    assert kernels["mixed"](-3, 0.1, 65535, -(2**40), 0.25).tolist() == [-3, 0.1, 65535, -(2**40), 0.25]


def _fills(device):
    buffer, into = device.allocate(104), bytearray(104)
    for element in (b"\x81", b"a\xff", b"abc\xfe", b"abcdefg\xfd"):
        device.fill(buffer, element)
        device.download(buffer, memoryview(into))
        assert into == element * (104 // len(element))
    device.free(buffer)
    with pytest.raises(kbuild.DeviceError, match="hipErrorOutOfMemory: the stand-in refused"):
        device.allocate((1 << 32) + 8)


def _timing(device):
    catalog = open_catalog("build")
    (variant,) = catalog.record("ramp").variants
    module = device.load(variant, catalog.binary(variant))
    (dispatch,) = resolve(variant.plan, {"n": 8, "start": 1}).dispatches
    launch, y = device.launcher(module, variant, dispatch), device.allocate(32)
    values = [(dispatch.scalars | {"y": y.handle})[one.name] for one in variant.plan.params]
    trials = [Trial(lambda count=count: [launch(values, 0) for _ in range(count)]) for count in (1, 3)]
    assert device.time(trials) == [0.001, 0.003]
    device.free(y)
    built = variant.entry_points[0].info
    info = device.complete_info(module, dispatch.entry, built, 0)
    assert (info.registers, info.min_group_size, info.min_grid_size) == (built.registers, 64, 304)


def _constants(hip):
    kernels["weighted"](X[1:5], X[:8].copy())
    copied = ctypes.string_at(ctypes.c_void_p.in_dll(hip, "stand_in_variable"), 16)
    assert copied == X[1:5].tobytes()


def _captures_and_refusals(hip):
    cupy.start(hip)
    x = cupy.asarray(X)
    hip.hipStreamBeginCapture(cupy.streams[0], 0)
    assert_array_equal(kernels["twice"](x).host, 2 * X)
    cupy.streams.reverse()
    with pytest.raises(kbuild.DeviceError, match=r"launching twice\w+ failed with hipErrorInvalidHandle"):
        kernels["twice"](x)


globals()[sys.argv[1]](*sys.argv[2:])
