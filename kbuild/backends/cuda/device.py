"""Runs CUDA binaries through the driver, in the primary context, which PyTorch, CuPy and JAX use too."""

import ctypes
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from kbuild.backends.cuda import archs, releases
from kbuild.backends.devices import Buffer, device_index
from kbuild.backends.shared.devices.driver_api import Api, Array, Call, DriverDevice, Function, Limits, Module
from kbuild.core.errors import DeviceError, Unavailable
from kbuild.core.hardware import DeviceInfo, Hardware
from kbuild.core.manifest import Variant
from kbuild.core.plan import Dispatch

LIBRARY = "libcuda.so.1"
# The plain names of these are the versions with 32-bit sizes.
_SECOND_VERSIONS = (
    *("CtxPopCurrent", "CtxPushCurrent", "DeviceTotalMem", "EventDestroy"),
    *("StreamBeginCapture", "StreamDestroy"),
    "DeviceGetUuid",  # whose first version gives all the partitions of one card the same
    *("MemAlloc", "MemFree", "MemcpyDtoDAsync", "MemcpyDtoH", "MemcpyHtoD", "ModuleGetGlobal"),
)
_MAX_GROUP, _MAX_GRID = (2, 3, 4), (5, 6, 7)
_MULTIPROCESSORS, _L2_BYTES, _MAJOR, _MINOR, _MAX_SHARED_BYTES, _HAS_POOLS = 16, 38, 75, 76, 97, 115
_UNSUPPORTED_PTX_VERSION = 222
_UUID_BYTES = 16
# CUDA 13 reads PTX 9, CUDA 12 reads PTX 8.
_PTX_MAJOR_BEHIND = 4

# CUmemPoolProps: pinned memory, no export, on a device with this ordinal. The rest is zero.
_POOL_PROPERTIES = struct.Struct("4i72x")
_POOL_RELEASE_THRESHOLD = 4
# By default a pool gives all back at each synchronisation, so each call would map its scratch anew.
POOL_KEEPS_BYTES = 64 << 20

# Spins for about 30 us, which is longer than Python takes to queue an event and a launch.
_PAUSE_PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry kbuild_pause()
{
  .reg .u64 %start, %now;
  .reg .pred %waiting;
  mov.u64 %start, %clock64;
AGAIN:
  mov.u64 %now, %clock64;
  sub.u64 %now, %now, %start;
  setp.lt.u64 %waiting, %now, 60000;
  @%waiting bra AGAIN;
  ret;
}
"""


@cache
def _api() -> Api:
    try:
        api = Api(ctypes.CDLL(LIBRARY), "cu", {name: f"cu{name}_v2" for name in _SECOND_VERSIONS})
    except OSError:
        reason = f"there is no NVIDIA driver ({LIBRARY}); running CUDA needs one, and a GPU"
        raise Unavailable(reason) from None
    if status := api.function("Init")(0):
        raise Unavailable(f"the NVIDIA driver has no usable GPU ({api.explain(status)})")
    return api


def _attribute(ordinal: int, attribute: int) -> int:
    return int(_api().get(c_int, "DeviceGetAttribute", attribute, _api().get(c_int, "DeviceGet", ordinal)))


def _capability(ordinal: int) -> int:
    return 10 * _attribute(ordinal, _MAJOR) + _attribute(ordinal, _MINOR)


def cuda_version() -> tuple[int, int]:
    major, rest = divmod(_api().get(c_int, "DriverGetVersion"), 1000)
    return major, rest // 10


def _driver_version() -> str:
    release = ""
    with suppress(OSError):
        if match := re.search(r" \d+\.\d+[.\d]*", Path("/proc/driver/nvidia/version").read_text()):
            release = f", driver{match[0]}"
    return "CUDA {}.{}".format(*cuda_version()) + release


def _describe(ordinal: int) -> DeviceInfo:
    api, capability = _api(), _capability(ordinal)
    handle, name = api.get(c_int, "DeviceGet", ordinal), ctypes.create_string_buffer(256)
    api("DeviceGetName", name, len(name), handle)
    api("DeviceGetUuid", uuid := ctypes.create_string_buffer(_UUID_BYTES), handle)
    units = _attribute(ordinal, _MULTIPROCESSORS)
    return DeviceInfo(
        Hardware.of("cuda", f"ptx_sm{capability}", name.value.decode(), units),
        ordinal,
        kind="gpu",
        driver=_driver_version(),
        arch=f"sm_{capability}",
        own_archs=archs.own_archs(capability),
        memory_bytes=api.get(c_size_t, "DeviceTotalMem", handle),
        cache_bytes=_attribute(ordinal, _L2_BYTES),
        slot=uuid.raw.hex(),
    )


class CudaDevice(DriverDevice):
    def __init__(self, ordinal: int) -> None:
        limits = Limits(
            grid=tuple(_attribute(ordinal, axis) for axis in _MAX_GRID),
            group=tuple(_attribute(ordinal, axis) for axis in _MAX_GROUP),
            shared_bytes=_attribute(ordinal, _MAX_SHARED_BYTES),
            default_shared_bytes=archs.DEFAULT_SHARED_BYTES,
        )
        super().__init__(_api(), limits)
        self.info = _describe(ordinal)
        self._capability = _capability(ordinal)
        handle = self.api.get(c_int, "DeviceGet", ordinal)
        self._context = int(self.api.get(c_void_p, "DevicePrimaryCtxRetain", handle))
        # This only reads a thread's own variable, so letting go of the GIL would cost more than the call.
        self._get_current = ctypes.PyDLL(LIBRARY).cuCtxGetCurrent

    def preference(self, arch: str) -> int | None:
        return archs.rank(arch, self._capability)

    def current_check(self) -> tuple[Callable[[Any], int], int]:
        return self._get_current, self._context

    @contextmanager
    def current(self) -> Iterator[None]:
        context = c_void_p()
        self._get_current(byref(context))
        if context.value is None and self.info.index == 0:
            # It is what CUDA's runtime would choose for this thread anyway, so it can stay.
            context = c_void_p(self._context)
            self.api("CtxSetCurrent", context)
        if context.value == self._context:
            yield
            return
        self.api("CtxPushCurrent", c_void_p(self._context))
        try:
            yield
        finally:
            self.api.function("CtxPopCurrent")(byref(context))

    def launch_call(self, function: Function, dispatch: Dispatch, memory: Array, pointers: Array) -> Call:
        # ctypes pays for each argument. This has four where cuLaunchKernel has eleven, all converted ahead.
        handle = c_void_p.from_param(function.handle.value)
        return partial(self.api.function("LaunchKernelEx"), byref(memory), handle, byref(pointers), None)

    def load(self, variant: Variant, binary: bytes) -> Module:
        handle = c_void_p()
        with self.preparing():
            for image in _with_older_versions(binary):
                status = self.api.function("ModuleLoadData")(byref(handle), image)
                if status != _UNSUPPORTED_PTX_VERSION:
                    break
        if status:
            error = self.api.error(f"loading {variant.entrypoint_name} for {variant.target}", status)
            problem = releases.driver_problem(releases.major_of(binary) or 0, cuda_version())
            raise DeviceError(f"{error}. {problem}") if problem else error
        return Module(handle, {})

    @cached_property
    def _pool(self) -> c_void_p | None:
        """Our own, so that its settings do not touch the application's."""
        if not _attribute(self.info.index, _HAS_POOLS):
            return None
        with self.preparing():
            properties = _POOL_PROPERTIES.pack(1, 0, 1, self.info.index)
            pool = self.api.handle("MemPoolCreate", properties)
            self.api("MemPoolSetAttribute", pool, _POOL_RELEASE_THRESHOLD, byref(c_uint64(POOL_KEEPS_BYTES)))
        return pool

    def allocate_address(self, size: c_size_t, stream: c_void_p) -> int:
        if self._pool is None:
            return int(self.api.get(c_uint64, "MemAlloc", size))
        return int(self.api.get(c_uint64, "MemAllocFromPoolAsync", size, self._pool, stream))

    def free(self, buffer: Buffer, stream: int = 0) -> None:
        with self.current():
            if self._pool is None:
                self.api("StreamSynchronize", c_void_p(stream))
                self.api("MemFree", c_uint64(buffer.handle))
            else:
                self.api("MemFreeAsync", c_uint64(buffer.handle), c_void_p(stream))

    @cached_property
    def _pause(self) -> c_void_p | None:
        """None where the driver was installed without its PTX compiler."""
        with suppress(DeviceError):
            module = self.api.handle("ModuleLoadData", _PAUSE_PTX)
            return self.api.handle("ModuleGetFunction", module, b"kbuild_pause")
        return None

    def hold_stream(self) -> None:
        if self._pause is not None:
            one_thread = (1, 1, 1, 1, 1, 1)
            self.api("LaunchKernel", self._pause, *one_thread, 0, None, None, None)


def _with_older_versions(binary: bytes) -> Iterator[bytes]:
    """The binary, then its PTX relabelled for this driver.

    A compiler labels PTX with its own version, whatever the code uses. The driver still refuses, by name,
    an instruction that the older version lacks.
    """
    yield binary
    major, minor = cuda_version()
    for older in range(minor, -1, -1):
        label = f".version {major - _PTX_MAJOR_BEHIND}.{older}".encode()
        yield re.sub(rb"(?m)^\.version \d+\.\d+", label, binary, count=1)


def _count() -> int:
    if count := _api().get(c_int, "DeviceGetCount"):
        return int(count)
    raise Unavailable("the NVIDIA driver shows no GPU; check CUDA_VISIBLE_DEVICES")


def devices() -> list[DeviceInfo]:
    """A device's index is its CUDA ordinal, as arrays report it. The driver puts the fastest first."""
    return [_describe(ordinal) for ordinal in range(_count())]


_open = cache(CudaDevice)


def open_device(which: Any = 0) -> CudaDevice:
    return _open(device_index("cuda", which, _count))
