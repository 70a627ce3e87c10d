"""Opens the device that a call belongs on, and loads binaries on it, each when it is first needed."""

import threading
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from kbuild import backends
from kbuild.backends import Backend
from kbuild.backends.devices import Buffer, Device
from kbuild.core.errors import ArgumentError, Unavailable
from kbuild.core.hardware import Target
from kbuild.core.manifest import Variant
from kbuild.runtime.arrays import Allocator
from kbuild.runtime.call import Call
from kbuild.runtime.catalog import Catalog
from kbuild.runtime.dlpack import ON_HOST, Place


class Devices:
    def __init__(self, backend: Backend | None, which: Any) -> None:
        """`which` is the index of the device that takes host arrays, or the caller's own device object."""
        self._backend, self._which = backend, 0 if which is None else which
        self._open: dict[tuple[str, Any], Device] = {}
        self._modules: dict[tuple[Device, str], Any] = {}
        self._lock = threading.RLock()
        self.is_callers_own = not isinstance(self._which, int)
        # A new buffer is padded, and the call that takes it next must not count the padding as elements.
        self._made_bytes: WeakKeyDictionary[Any, int] = WeakKeyDictionary()

    def _device(self, backend: Backend, which: Any) -> Device:
        with self._lock:
            if (backend.name, which) not in self._open:
                self._open[backend.name, which] = backend.driver().open_device(which)
            return self._open[backend.name, which]

    def adopt(self, value: object) -> Buffer | None:
        if self._backend is None or not self.is_callers_own:
            return None
        buffer = self._device(self._backend, self._which).adopt(value)
        return buffer and buffer.view(0, self._made_bytes.get(value, buffer.nbytes))

    def buffer_allocator(self, device: Device, nbytes: int) -> Allocator:
        """Makes outputs for a caller who works with the device's own buffers."""

        def make() -> tuple[Any, Buffer]:
            buffer = device.allocate(nbytes)
            self._made_bytes[buffer.handle] = nbytes
            return buffer.handle, buffer

        return make

    def for_call(self, call: Call, seen: list[str]) -> Iterator[Device]:
        """The devices to try, in order. `seen` gains a line about each, for an error message."""
        device_type, index = call.place
        choices = [self._backend] if self._backend else list(backends.BACKENDS.values())
        if call.place != ON_HOST:
            choices = [backend for backend in choices if backend.dlpack_device == device_type]
            if not choices:
                who = f"the {self._backend.name} backend cannot" if self._backend else "no backend can"
                raise ArgumentError(f"'{next(iter(call.passed))}' is on a device that {who} reach")
        built = {Target.parse(variant.target).backend for variant in call.variants}
        for backend in [backend for backend in choices if backend.name in built] or choices[:1]:
            try:
                device = self._device(backend, self._which if call.place == ON_HOST else index)
            except Unavailable as error:
                seen.append(f"no {backend.name} device ({error})")
                continue
            seen.append(f"{device.info.hardware.id} ({Target(backend.name, device.info.arch)})")
            yield device

    def stages(self, device: Device, place: Place) -> bool:
        """Whether arrays in that place are copied to the device and back."""
        return backends.get(device.info.backend).dlpack_device != place[0]

    def module(self, device: Device, variant: Variant, catalog: Catalog) -> Any:
        with self._lock:
            if (device, variant.key) not in self._modules:
                self._modules[device, variant.key] = device.load(variant, catalog.binary(variant))
            return self._modules[device, variant.key]
