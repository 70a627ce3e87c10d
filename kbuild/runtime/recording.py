"""`library.record`: calls that are checked once, and then replayed with one submission."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from kbuild import backends
from kbuild.backends.devices import Buffer, Device
from kbuild.core.errors import ArgumentError
from kbuild.runtime import arrays
from kbuild.runtime.device_arrays import Allocation
from kbuild.runtime.devices import forked_error, owner_of
from kbuild.runtime.executable import Executable
from kbuild.runtime.extension import core
from kbuild.runtime.sites import Site

_KINDS = (arrays.OWN, arrays.NUMPY, None)


class _Call(NamedTuple):
    executable: Executable
    buffers: dict[str, Buffer]
    given: Sequence[object]
    """Which keeps the arrays alive."""


class Recording:
    """In its `with` block, this thread's calls are checked and kept, and do not run. Calling it runs them."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._scratch: list[Allocation] = []
        self._device: Device | None = None
        self._replay: Callable[[], None] | None = None
        self._was_entered = False

    def __enter__(self) -> Self:
        if self._was_entered or core.recorder() is not None:
            raise ArgumentError("a recording is made once, and not within another's block")
        self._was_entered = True
        core.record_into(self)
        return self

    def add(self, site: Site, place: int, walked: Any, rows: Any, given: Sequence[object]) -> None:
        """The core calls this in the place of running a call."""
        for value in given:
            if (kind := arrays.kind_of(value)) not in _KINDS:
                name = "JAX's" if kind is arrays.BORROWED else type(value).__name__
                raise ArgumentError(f"a recording takes arrays of `library.array`, not {name}")
        buffers = site.buffers_in_place(rows)
        self._join(site.device)
        self._calls.append(_Call(site.accept(place, walked, rows), buffers, given))

    def _join(self, device: Device) -> None:
        self._device = self._device or device
        are_host = all(backends.get(one.info.backend).is_host for one in (device, self._device))
        if device is not self._device and not are_host:
            raise ArgumentError("a recording is for one device, and earlier calls were on another")

    def __exit__(self, kind: object, *rest: object) -> None:
        core.record_into(None)
        if kind is not None:
            self._calls.clear()
        elif self._device is None:
            self._replay = lambda: None
        else:
            self._process, self._replay = owner_of(self._device), self._recorded(self._device)
            self._process.holders.add(self)

    def _recorded(self, device: Device) -> Callable[[], None]:
        """The calls run one after another, so they share their scratch."""
        needs = [call.executable.schedule.scratch_bytes for call in self._calls]
        lists = [list(one.values()) for one in needs]
        for slot in range(max(map(len, lists), default=0)):
            self._scratch.append(Allocation(device, max(one[slot] for one in lists if slot < len(one))))
        steps = []
        for call, own in zip(self._calls, needs, strict=True):
            pairs = zip(own.items(), self._scratch, strict=False)
            scratch = {name: one.buffer.view(0, nbytes) for (name, nbytes), one in pairs}
            steps += call.executable.steps(call.buffers | scratch)
        return device.record(steps)

    def __call__(self) -> None:
        """Runs the calls on what their arrays hold now. Within another's block, it adds them to that."""
        if self._replay is None:
            raise ArgumentError("only a recording whose `with` block ended without an error can be replayed")
        if self._device is None:
            return
        if self._process.is_ancestor:
            raise forked_error(self._device.info.backend)
        if (outer := core.recorder()) is not None:
            outer._join(self._device)
            outer._calls += self._calls
        else:
            self._replay()

    replay = __call__

    def __reduce__(self) -> Any:
        raise TypeError("a recording holds the addresses of its arrays, so it cannot be copied; record again")

    def __len__(self) -> int:
        return len(self._calls)

    def __repr__(self) -> str:
        return f"<kbuild.Recording of {len(self)} calls>"
