"""Opens the device that a call belongs on, and loads binaries on it, each when it is first needed."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from kbuild import backends
from kbuild.backends import Backend
from kbuild.backends.devices import Buffer, Device
from kbuild.core import forks
from kbuild.core.errors import ArgumentError, DeviceError, Unavailable, UsageError
from kbuild.core.hardware import Target
from kbuild.core.manifest import Variant
from kbuild.runtime.catalog import Catalog
from kbuild.runtime.dlpack import ON_HOST, Place

_NOBODY = forks.Process()
# The index in the place of an array on a caller's own device object, by its `id`. They count down from -1.
_OWN_INDICES: dict[int, int] = {}
# Libraries on one such object share its `Device`, so that one recording can hold calls of each.
_OWN_DEVICES: WeakValueDictionary[tuple[str, int], Device] = WeakValueDictionary()


def owner_of(device: Device) -> forks.Process:
    """The one process that may use a device which was just opened. Any may use the host."""
    return _NOBODY if backends.get(device.info.backend).is_host else forks.this_process()


def forked_error(backend: str) -> DeviceError:
    return DeviceError(
        f"{backend} was started before this process was forked, and a driver does not survive a fork; "
        "start processes with the 'spawn' method, or run on cpu"
    )


class Devices:
    def __init__(self, backend: Backend | None, which: Any) -> None:
        """`which` is the index of the device that takes host arrays, or the caller's own device object."""
        self._backend, self._which = backend, 0 if which is None else which
        self._open: dict[tuple[str, Any], Device] = {}
        self._modules: dict[tuple[Device, str], Any] = {}
        self.is_callers_own = not isinstance(self._which, int)
        # A new buffer is padded, and the call that takes it next must not count the padding as elements.
        self._made_bytes: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._index = self._which
        if backend and self.is_callers_own:
            self._index = _OWN_INDICES.setdefault(id(which), -1 - len(_OWN_INDICES))
            forks.note_start(backend.name)

    @property
    def choice(self) -> tuple[str | None, int]:
        """The backend and the index, by which another process can make the same choice."""
        if self.is_callers_own:
            raise UsageError(
                "kernels on a device object of your own cannot be pickled; load them by its index"
            )
        return (self._backend.name if self._backend else None), self._which

    def _device(self, backend: Backend, which: Any) -> Device:
        with forks.setup_lock:
            if not backend.is_host and (starter := forks.starter(backend.name)) and starter.is_ancestor:
                raise forked_error(backend.name)
            if (backend.name, which) not in self._open:
                device = _OWN_DEVICES.get((backend.name, id(which))) or backend.driver().open_device(which)
                self._open[backend.name, which] = device
                if not isinstance(which, int):
                    _OWN_DEVICES[backend.name, id(which)] = device
                owner = owner_of(device)
                owner.has_opened_driver = True
                owner.holders.update((self, device))
            return self._open[backend.name, which]

    def home(self, built: Callable[[], Collection[str]]) -> tuple[Device, Place]:
        """Where new arrays go. With no backend named, a GPU that something was built for comes first."""
        found, reasons = [], []
        for backend in [self._backend] if self._backend else map(backends.get, built()):
            try:
                found.append((self._device(backend, self._which), (backend.array_device, self._index)))
            except Unavailable as error:
                reasons.append(str(error))
            if found and found[-1][0].info.kind == "gpu":
                return found[-1]
        if not found:
            raise Unavailable(f"there is no device for an array: {'; '.join(reasons)}")
        return found[0]

    def adopt(self, value: object) -> Buffer | None:
        if self._backend is None or not self.is_callers_own:
            return None
        buffer = self._device(self._backend, self._which).adopt(value)
        return buffer and buffer.view(0, self._made_bytes.get(value, buffer.nbytes))

    def new_buffer(self, device: Device, nbytes: int) -> Any:
        """An output for a caller who works with the device's own buffers."""
        handle = device.allocate(nbytes).handle
        self._made_bytes[handle] = nbytes
        forks.this_process().holders.add(handle)
        return handle

    def for_call(
        self, place: Place, variants: Sequence[Variant], array: str, seen: list[str]
    ) -> Iterator[Device]:
        """The devices to try, in order. `seen` gains a line about each, for an error message."""
        device_type, index = place
        choices = [self._backend] if self._backend else list(backends.BACKENDS.values())
        if place != ON_HOST:
            choices = [backend for backend in choices if backend.array_device == device_type]
            if index < 0 and index != self._index:
                raise ArgumentError(f"'{array}' is on a device object that these kernels were not loaded on")
            if not choices:
                who = f"the {self._backend.name} backend cannot" if self._backend else "no backend can"
                raise ArgumentError(f"'{array}' is on a device that {who} reach")
        built = {Target.parse(variant.target).backend for variant in variants}
        for backend in [backend for backend in choices if backend.name in built] or choices[:1]:
            try:
                device = self._device(backend, self._which if place == ON_HOST or index < 0 else index)
            except Unavailable as error:
                seen.append(f"no {backend.name} device ({error})")
                continue
            seen.append(f"{device.info.hardware.id} ({Target(backend.name, device.info.arch)})")
            yield device

    def stages(self, device: Device, place: Place) -> bool:
        """Whether arrays in that place are copied to the device and back."""
        return backends.get(device.info.backend).array_device != place[0]

    def module(self, device: Device, variant: Variant, catalog: Catalog) -> Any:
        with forks.setup_lock:
            if (device, variant.key) not in self._modules:
                self._modules[device, variant.key] = device.load(variant, catalog.binary(variant))
            return self._modules[device, variant.key]
