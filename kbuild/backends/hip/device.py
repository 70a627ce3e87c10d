"""Runs code objects through the HIP runtime, with the code that drives CUDA. It has met no AMD GPU."""

import ctypes
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache, partial
from typing import Any

from kbuild.backends.devices import Buffer, Direct, device_index, require_within
from kbuild.backends.hip import runtime_library
from kbuild.backends.shared.devices import driver_api
from kbuild.backends.shared.devices.driver_api import Api, Array, Call, DriverDevice, Function, Limits, Module
from kbuild.core.errors import Unavailable
from kbuild.core.hardware import DeviceInfo, Hardware
from kbuild.core.manifest import Variant
from kbuild.core.plan import Dispatch

RENAMED = {
    "CtxSynchronize": "hipDeviceSynchronize",
    "EventCreate": "hipEventCreateWithFlags",
    "GetErrorName": "hipDrvGetErrorName",
    "GetErrorString": "hipDrvGetErrorString",
    "LaunchKernel": "hipModuleLaunchKernel",
    "StreamCreate": "hipStreamCreateWithFlags",
}
# The hardware counts a launch's threads, and not its groups, in 32 bits.
MAX_AXIS_THREADS = 2**32 - 1
# hipDeviceProp_tR0600, whose name fixes its layout: the name, memory, shared memory, largest group and grid,
# compute units, L2 cache and arch.
_PROPERTIES = struct.Struct("<256s32xQQ20x3i3i40xi224xi540x256s56x")


@cache
def _api() -> Api:
    api, count = Api(runtime_library.load(), "hip", RENAMED), c_int()
    if api.function("GetDeviceCount")(byref(count)) or not count.value:
        raise Unavailable("HIP shows no AMD GPU; check the amdgpu driver and HIP_VISIBLE_DEVICES")
    return api


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


def _properties(ordinal: int) -> tuple[DeviceInfo, Limits]:
    record = ctypes.create_string_buffer(_PROPERTIES.size)
    _api()("GetDevicePropertiesR0600", record, ordinal)
    name, memory, shared, *axes, units, cache_bytes, target = _PROPERTIES.unpack(record.raw)
    # Features such as `:xnack-` follow the arch. Code that names none runs with either setting.
    arch = _text(target).partition(":")[0]
    info = DeviceInfo(
        Hardware.of("hip", arch, _text(name), units),
        ordinal,
        kind="gpu",
        driver=f"HIP {_api().get(c_int, 'RuntimeGetVersion')}",
        arch=arch,
        memory_bytes=memory,
        cache_bytes=cache_bytes or None,
    )
    return info, Limits(tuple(axes[3:]), tuple(axes[:3]), shared, shared)


class HipDevice(DriverDevice):
    def __init__(self, ordinal: int) -> None:
        self.info, limits = _properties(ordinal)
        super().__init__(_api(), limits)
        # HIP does not promise to copy a code object, and no module is ever unloaded.
        self._images: list[bytes] = []

    def current_check(self) -> tuple[Callable[[Any], int], int]:
        return self.api.function("GetDevice"), self.info.index

    @contextmanager
    def current(self) -> Iterator[None]:
        before = self.api.get(c_int, "GetDevice")
        self.api("SetDevice", self.info.index)
        try:
            yield
        finally:
            self.api.function("SetDevice")(before)

    def load(self, variant: Variant, binary: bytes) -> Module:
        self.require_arch(variant)
        self._images.append(binary)
        return super().load(variant, binary)

    def direct(self) -> Direct:
        return super().direct()._replace(axis_threads=MAX_AXIS_THREADS)

    def launch_call(self, function: Function, dispatch: Dispatch, memory: Array, pointers: Array) -> Call:
        threads = [groups * size for groups, size in zip(dispatch.grid, dispatch.group, strict=True)]
        require_within("threads", threads, [MAX_AXIS_THREADS] * 3)
        shape = map(c_uint32, (*dispatch.grid, *dispatch.group, dispatch.shared_bytes))
        stream = c_void_p.from_buffer(memory, driver_api.STREAM_OFFSET)
        launch = self.api.function("LaunchKernel")
        return partial(launch, function.handle, *shape, stream, pointers, None)

    def best_launch(self, grid: c_int, group: c_int, function: c_void_p, dynamic_shared_bytes: int) -> None:
        shared = c_size_t(dynamic_shared_bytes)
        self.api("ModuleOccupancyMaxPotentialBlockSize", byref(grid), byref(group), function, shared, 0)

    def set_first_wide_elements(self, buffer: Buffer, element: bytes, count: int, stream: c_void_p) -> int:
        for index, (word,) in enumerate(struct.iter_unpack("<I", element)):
            place = self._address(buffer, index * ctypes.sizeof(c_uint32))
            self.api("MemsetD32Async", place, c_uint32(word), c_size_t(1), stream)
        return 1

    def allocate_address(self, size: c_size_t, stream: c_void_p) -> int:
        return int(self.api.get(c_uint64, "MallocAsync", size, stream))

    def free(self, buffer: Buffer, stream: int = 0) -> None:
        with self.current():
            self.api("FreeAsync", c_uint64(buffer.handle), c_void_p(stream))


def _count() -> int:
    return int(_api().get(c_int, "GetDeviceCount"))


def devices() -> list[DeviceInfo]:
    """A device's index is its HIP ordinal, as arrays report it."""
    return [_properties(ordinal)[0] for ordinal in range(_count())]


_open = cache(HipDevice)


def open_device(which: Any = 0) -> HipDevice:
    return _open(device_index("hip", which, _count))
