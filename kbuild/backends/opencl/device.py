"""Runs OpenCL binaries through pyopencl, on one in-order queue."""

import math
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field
from functools import cache
from typing import Any

from kbuild.backends.devices import Buffer, Device, Launcher, Trial, device_index, require_within
from kbuild.backends.opencl import platforms
from kbuild.backends.shared.devices import packing
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError, DeviceError, Unavailable
from kbuild.core.hardware import DeviceInfo
from kbuild.core.manifest import Variant
from kbuild.core.plan import Dispatch
from kbuild.core.records import frozen

# Atomics on narrow elements exchange whole words, and OpenCL has no empty buffers.
PADDING_BYTES = 4
NANOSECOND = 1e-9


@frozen
class KernelObject:
    """A kernel holds its arguments, so one thread at a time sets them and queues it."""

    handle: Any
    lock: threading.Lock = field(default_factory=threading.Lock)
    scalars: dict[int, bytes] = field(default_factory=dict)
    """The scalar arguments as they are now set. Setting one costs pyopencl more than a launch does."""


Module = Callable[[str], KernelObject]
"""Gives a program's kernel by its name."""


class OpenClDevice(Device):
    def __init__(self, queue: Any, index: int) -> None:
        self._cl, self._queue = platforms.api(), queue
        self._context, self._device = queue.context, queue.device
        self.info = platforms.describe(self._device, index)
        self._timed: list[Any] | None = None
        """While a trial's work is being queued, its events."""

    @contextmanager
    def _doing(self, what: str) -> Iterator[None]:
        try:
            yield
        except self._cl.Error as error:
            raise DeviceError(f"cannot {what}: {error}") from None

    def _queued(self, event: Any) -> None:
        if self._timed is not None:
            self._timed.append(event)

    def load(self, variant: Variant, binary: bytes) -> Module:
        self.require_arch(variant)
        name = variant.entrypoint_name
        with self._doing(f"load {name}, which another release of the driver may have built"):
            program = platforms.new_program(self._context, [self._device], [binary])
            program._build(b"", [self._device])
        return cache(lambda entry: KernelObject(self._cl.Kernel(program, entry)))

    def _check(self, variant: Variant, dispatch: Dispatch) -> None:
        shared = next(one.info.shared_memory for one in variant.entry_points if one.name == dispatch.entry)
        total = dispatch.shared_bytes + sum(allocation.bytes for allocation in shared.allocations)
        require_within("threads in a group", [math.prod(dispatch.group)], [self._device.max_work_group_size])
        require_within("bytes of shared memory", [total], [self._device.local_mem_size])

    def launcher(self, module: Module, variant: Variant, dispatch: Dispatch) -> Launcher:
        self._check(variant, dispatch)
        with self._doing(f"find the kernel {dispatch.entry}"):
            found = module(dispatch.entry)
        kernel, lock, scalars = found.handle, found.lock, found.scalars
        packers = [
            struct.Struct(DTYPES[param.dtype].struct_code).pack if param.kind == "scalar" else None
            for param in packing.plan_of(variant).params
        ]
        takes_shared = kernel.num_args > len(packers)
        shared = self._cl.LocalMemory(max(dispatch.shared_bytes, PADDING_BYTES))
        threads = tuple(groups * size for groups, size in zip(dispatch.grid, dispatch.group, strict=True))
        set_arg, enqueue, queue = kernel.set_arg, self._cl.enqueue_nd_range_kernel, self._queue

        def launch(values: Sequence[Any], stream: int) -> None:
            try:
                with lock:
                    for index, (pack, value) in enumerate(zip(packers, values, strict=True)):
                        if pack is None:
                            set_arg(index, value)
                        elif (packed := pack(value)) != scalars.get(index):
                            set_arg(index, packed)
                            scalars[index] = packed
                    if takes_shared:
                        set_arg(len(packers), shared)
                    self._queued(enqueue(queue, kernel, threads, dispatch.group))
            except self._cl.Error as error:
                raise DeviceError(f"cannot launch {dispatch.entry}: {error}") from None

        return launch

    def argument(self, buffer: Buffer) -> Any:
        if not buffer.offset:
            return buffer.handle
        nbytes = min(buffer.nbytes + PADDING_BYTES, buffer.handle.size - buffer.offset)
        with self._doing(f"view a buffer from byte {buffer.offset:,}"):
            return buffer.handle.get_sub_region(buffer.offset, nbytes)

    def absent(self) -> None:
        return None

    def adopt(self, array: object) -> Buffer | None:
        if not isinstance(array, self._cl.Buffer):
            return None
        if array.context != self._context:
            raise ArgumentError("the buffer belongs to another OpenCL context than the queue")
        return Buffer(array, array.size)

    def allocate(self, nbytes: int, stream: int = 0) -> Buffer:
        limit = self._device.max_mem_alloc_size
        if nbytes > limit:
            raise DeviceError(f"cannot allocate {nbytes:,} bytes: the device's limit is {limit:,}")
        with self._doing(f"allocate {nbytes:,} bytes"):
            size = min(nbytes + PADDING_BYTES, limit)
            return Buffer(self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, size), nbytes)

    def upload(self, buffer: Buffer, data: memoryview) -> None:
        if buffer.nbytes:
            source = packing.host_bytes(data, buffer.nbytes)
            with self._doing("copy to the device"):
                event = self._cl.enqueue_copy(self._queue, buffer.handle, source, dst_offset=buffer.offset)
                self._queued(event)

    def download(self, buffer: Buffer, into: memoryview) -> None:
        if not buffer.nbytes:
            self.synchronize()
            return
        with self._doing("copy from the device"):
            host = packing.host_bytes(into, buffer.nbytes)
            self._queued(self._cl.enqueue_copy(self._queue, host, buffer.handle, src_offset=buffer.offset))

    def copy(self, destination: Buffer, source: Buffer) -> None:
        if nbytes := min(destination.nbytes, source.nbytes):
            where = {"byte_count": nbytes, "src_offset": source.offset, "dst_offset": destination.offset}
            with self._doing("copy within the device"):
                self._queued(self._cl.enqueue_copy(self._queue, destination.handle, source.handle, **where))

    def fill(self, buffer: Buffer, element: bytes, stream: int = 0) -> None:
        if nbytes := buffer.nbytes - buffer.nbytes % len(element):
            with self._doing("fill a buffer"):
                fill = self._cl.enqueue_fill_buffer
                self._queued(fill(self._queue, buffer.handle, element, buffer.offset, nbytes))

    def synchronize(self) -> None:
        with self._doing("finish the queued work"):
            self._queue.finish()

    def time(self, trials: Sequence[Trial]) -> list[float]:
        """From the start of a trial's first command to the end of its last, by the device's clock."""
        if not self._queue.properties & self._cl.command_queue_properties.PROFILING_ENABLE:
            return super().time(trials)
        spans = []
        for trial in trials:
            trial.setup()
            events = self._timed = []
            try:
                trial.work()
            finally:
                self._timed = None
            spans.append(events[:1] + events[-1:])
        self.synchronize()
        with self._doing("read the device's clock"):
            return [
                (ends[1].profile.end - ends[0].profile.start) * NANOSECOND if ends else 0.0 for ends in spans
            ]


def devices() -> list[DeviceInfo]:
    return [platforms.describe(device, index) for index, device in enumerate(platforms.handles())]


@cache
def _open(index: int) -> OpenClDevice:
    cl, device = platforms.api(), platforms.handles()[index]
    profiling = cl.command_queue_properties.PROFILING_ENABLE
    try:
        queue = cl.CommandQueue(platforms.context(device), device, profiling)
    except cl.Error as error:
        raise Unavailable(f"cannot open {device.name}: {error}") from None
    return OpenClDevice(queue, index)


def open_device(which: Any = 0) -> OpenClDevice:
    """`which` may be the caller's own in-order `pyopencl.CommandQueue`."""
    cl, handles = platforms.api(), platforms.handles()
    if isinstance(which, cl.CommandQueue):
        if which.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise Unavailable("a kernel's launches must run in order; pass a queue that is not out-of-order")
        return OpenClDevice(which, handles.index(which.device) if which.device in handles else 0)
    return _open(device_index("opencl", which, lambda: len(handles)))
