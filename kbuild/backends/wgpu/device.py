"""Runs WGSL through wgpu. There is one queue, so streams are ignored."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

from kbuild.backends.devices import Buffer, Device, Launcher, Step, Trial, device_index, require_within
from kbuild.backends.shared.devices import packing
from kbuild.backends.wgpu import adapters
from kbuild.backends.wgpu.commands import Commands
from kbuild.backends.wgpu.launching import STORAGE_USAGE, Module, WgpuLauncher
from kbuild.backends.wgpu.pipelines import create_pipeline
from kbuild.backends.wgpu.transfers import WORD_BYTES, Transfers, padded
from kbuild.core.errors import ArgumentError, DeviceError, Unavailable
from kbuild.core.hardware import DeviceInfo
from kbuild.core.manifest import Variant
from kbuild.core.plan import Dispatch


class WgpuDevice(Device):
    def __init__(self, device: Any, index: int) -> None:
        self.handle = device
        """The `wgpu.GPUDevice`."""
        self.info = adapters.describe(device.adapter, device.limits, index)
        self._commands = Commands(device)
        self._transfers = Transfers(self._commands)

    def lacks(self, variant: Variant) -> str | None:
        refusal = adapters.refusal(self.handle, variant.features, adapters.needs_of(variant))
        return str(refusal) if refusal else None

    def load(self, variant: Variant, binary: bytes) -> Module:
        with self._commands.guarded():
            handle = self.handle.create_shader_module(label=variant.entrypoint_name, code=binary.decode())
        return Module(handle)

    def launcher(self, module: Module, variant: Variant, dispatch: Dispatch) -> Launcher:
        limit = self.handle.limits["max-compute-workgroups-per-dimension"]
        require_within("groups", dispatch.grid, [limit] * 3)
        plan = packing.plan_of(variant)
        with self._commands.guarded():
            if dispatch.entry not in module.pipelines:
                pipeline = create_pipeline(self.handle, module.handle, dispatch.entry, plan.params)
                module.pipelines[dispatch.entry] = pipeline
        return WgpuLauncher(self._commands, self._transfers, module, plan, dispatch)

    def gathering(self) -> AbstractContextManager[None]:
        return self._commands.gathering()

    def record(self, steps: Sequence[Step]) -> Callable[[], None]:
        parts: list[Callable[[], None]] = []
        with self._commands.guarded():
            for launcher, values in steps:
                if isinstance(launcher, WgpuLauncher):
                    parts += launcher.bound(values).steps
                else:
                    parts.append(partial(launcher, values, 0))
        return self._commands.replayer(parts)

    def argument(self, buffer: Buffer) -> Buffer:
        return buffer

    def absent(self) -> Buffer:
        """WGSL has no null. An empty buffer is bound as zeros."""
        return Buffer(None, 0)

    def adopt(self, array: object) -> Buffer | None:
        import wgpu

        if not isinstance(array, wgpu.GPUBuffer):
            return None
        # wgpu aborts the process, and does not raise, on some uses of another device's buffer.
        if array._device is not self.handle:
            raise ArgumentError("the buffer belongs to another wgpu device; pass that device to kbuild.load")
        if not array.usage & wgpu.BufferUsage.STORAGE:
            raise ArgumentError("the buffer was not created with STORAGE usage")
        return Buffer(array, array.size)

    def require_reachable(self, name: str, buffer: Buffer) -> None:
        if (size := buffer.handle.size) < (needed := padded(buffer.offset + buffer.nbytes)):
            raise ArgumentError(
                f"'{name}' holds {size} bytes, and STORAGE usage reaches only whole words of {WORD_BYTES}; "
                f"create it with {needed}"
            )

    def allocate(self, nbytes: int, stream: int = 0) -> Buffer:
        size, limit = padded(nbytes) + adapters.SLACK_BYTES, self.handle.limits["max-buffer-size"]
        if size > limit:
            raise DeviceError(f"cannot allocate {nbytes:,} bytes; the device's limit is {limit:,}")
        with self._commands.guarded():
            return Buffer(self.handle.create_buffer(size=size, usage=STORAGE_USAGE), nbytes)

    def free(self, buffer: Buffer, stream: int = 0) -> None:
        self._commands.destroy(buffer.handle)

    def upload(self, buffer: Buffer, data: memoryview) -> None:
        if not buffer.nbytes:
            return
        source, write = packing.host_bytes(data, buffer.nbytes), self.handle.queue.write_buffer
        whole = buffer.nbytes - buffer.nbytes % WORD_BYTES
        with self._commands.guarded():
            # A write takes effect before the next submission, so what is recorded has to go first.
            self._commands.flush()
            if whole:
                write(buffer.handle, buffer.offset, source[:whole])
            if tail := bytes(source[whole:]):
                write(buffer.handle, buffer.offset + whole, tail.ljust(WORD_BYTES, b"\0"))

    def download(self, buffer: Buffer, into: memoryview) -> None:
        if not buffer.nbytes:
            return
        with self._commands.guarded():
            self._commands.flush()
            data = self.handle.queue.read_buffer(buffer.handle, buffer.offset, padded(buffer.nbytes))
        into.cast("B")[: buffer.nbytes] = data.cast("B")[: buffer.nbytes]

    def copy(self, destination: Buffer, source: Buffer) -> None:
        size = padded(min(destination.nbytes, source.nbytes))
        if not size:
            return
        if destination.handle is source.handle:
            # WebGPU does not copy within a buffer.
            between = self.allocate(size)
            self.copy(between, source)
            self.copy(destination, between)
            self.free(between)
            return
        self._commands.copy(destination, source, size)

    def fill(self, buffer: Buffer, element: bytes, stream: int = 0) -> None:
        self._transfers.fill(buffer, element)

    def synchronize(self) -> None:
        with self._commands.guarded():
            self._commands.flush()
            # An empty submission sends off the writes that wait for one.
            self.handle.queue.submit([])
            self.handle.queue.on_submitted_work_done_sync()

    def time(self, trials: Sequence[Trial]) -> list[float]:
        if "timestamp-query" in self.handle.features:
            seconds = self._commands.time(trials)
            # Some drivers offer timestamps and then leave those of an empty pass unwritten.
            if any(seconds) and min(seconds) >= 0:
                return seconds
        return super().time(trials)


def devices() -> list[DeviceInfo]:
    return [adapters.describe(found, found.limits, index) for index, found in enumerate(adapters.adapters())]


@cache
def _open(index: int) -> WgpuDevice:
    """One for all callers: a timer only sees the launches that go through its own recorder."""
    return WgpuDevice(adapters.device_of(index), index)


def open_device(which: Any = 0) -> WgpuDevice:
    if isinstance(which, int):
        return _open(device_index("wgpu", which, lambda: len(adapters.adapters())))
    import wgpu

    if not isinstance(which, wgpu.GPUDevice):
        raise Unavailable(f"a wgpu device is an index or a wgpu.GPUDevice, not a {type(which).__name__}")
    return WgpuDevice(which, 0)
