"""One case of a kernel on one device. The core calls these methods for all that it cannot do itself."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from kbuild.backends.devices import Buffer, Device, Direct, Launcher
from kbuild.backends.shared.devices.packing import plan_of
from kbuild.core import forks
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError
from kbuild.core.hardware import Target
from kbuild.core.manifest import Variant
from kbuild.core.plan import Dispatch
from kbuild.runtime.catalog import Catalog
from kbuild.runtime.devices import Devices, owner_of
from kbuild.runtime.executable import Executable
from kbuild.runtime.schedules import schedule_from
from kbuild.runtime.selection import Match, Probed, Selection, rankings
from kbuild.runtime.tables import Tables

# An application with ever new sizes must not grow without bound.
KEPT_LAUNCHERS = 1024
# Allocating and freeing take longer than a launch.
SPARES, SPARE_BYTES = 4, 1 << 20


class Memory(NamedTuple):
    """Where one of a call's arrays lies."""

    address: int
    nbytes: int
    """Of its elements."""
    reach_bytes: int
    """From its address to its end."""
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    """In elements. None if it is contiguous."""
    buffer: Buffer | None
    """If it is one of the device API's own."""

    def in_place(self) -> Buffer:
        return self.buffer.view(0, self.reach_bytes) if self.buffer else Buffer(self.address, self.nbytes)


class Site:
    def __init__(
        self,
        tables: Tables,
        case: int,
        probed: Probed,
        device: Device,
        devices: Devices,
        catalog: Catalog,
        is_staged: bool,
    ) -> None:
        self.device, self._tables, self._case, self._is_staged = device, tables, case, is_staged
        owner_of(device).holders.add(self)
        targets = {one.key: Target.parse(one.target) for one in tables.cases[case]}
        own = [one for one in tables.cases[case] if targets[one.key].backend == device.info.backend]
        self._preferences = {one.key: device.preference(targets[one.key].arch) for one in own}
        self._variants = variants = [
            one
            for one in own
            if self._preferences[one.key] is not None
            and not (is_staged and one.is_for_views)
            and not device.lacks(one)
        ]
        self._rankings = rankings(variants, device.info.backend, probed)

        def module(place: int) -> Any:
            return devices.module(device, variants[place], catalog)

        @lru_cache(maxsize=KEPT_LAUNCHERS)
        def launcher(place: int, *shape: Any) -> Launcher:
            with forks.setup_lock:
                return device.launcher(module(place), variants[place], Dispatch(*shape, scalars={}))  # type: ignore[misc]

        self._scratch: dict[int, Buffer] = {}
        self._spares: dict[int, Buffer] = {}
        self._module, self._launcher = module, launcher
        self._copier = lru_cache(KEPT_LAUNCHERS)(lambda place, *rest: device.copier(module(place), *rest))

    def settings(self) -> tuple[object, ...]:
        hardware, direct = self.device.info.hardware, None if self._is_staged else self.device.direct()
        return (
            self._tables.of_site(self._case, self._variants, self._rankings),
            (hardware.fingerprint, hardware.name, hardware.parallelism),
            tuple(self._preferences[one.key] for one in self._variants),
            self._is_staged,
            direct is not None,
            direct or Direct(),
        )

    def selection(self, place: int, ranking: int, match: Match) -> Selection:
        """A variant that was checked comes with what was found then."""
        built = self._variants[place]
        return Selection(
            next((one for one in self._rankings[ranking].passed if one.key == built.key), built), match
        )

    # For a device that the core launches on.

    def load(self, place: int, entry: str) -> tuple[int, int, int]:
        with forks.setup_lock:
            return self.device.entry_point(self._module(place), entry)

    def allocate(self, nbytes: int, stream: int) -> int:
        buffer = (None if stream else self._spares.pop(nbytes, None)) or self.device.allocate(nbytes, stream)
        return int(self._scratch.setdefault(buffer.handle, buffer).handle)

    def free(self, address: int, stream: int) -> None:
        """On the default stream, which is never captured, the next call may take small scratch as it is."""
        buffer = self._scratch.pop(address)
        is_kept = not stream and buffer.nbytes <= SPARE_BYTES
        if not (is_kept and self._spares.setdefault(buffer.nbytes, buffer) is buffer):
            self.device.free(buffer, stream)
        for nbytes in list(self._spares)[:-SPARES]:
            if oldest := self._spares.pop(nbytes, None):
                self.device.free(oldest)

    def __del__(self) -> None:
        with suppress(Exception):  # Python may be closing, or the device lost
            for buffer in self._spares.values():
                self.device.free(buffer)

    def fill(self, address: int, element: bytes, count: int, stream: int) -> None:
        self.device.fill(Buffer(address, count * len(element)), element, stream)

    def copy(self, place: int, symbol: str, address: int, nbytes: int, stream: int) -> None:
        self._copier(place, symbol, nbytes)(address, stream)

    def fail(self, entry: str, status: int) -> None:
        raise self.device.launch_error(entry, status)

    def surround(self, run: Callable[[int], None], stream: int, waits: bool) -> None:
        if waits:
            self.device.synchronize()
        with self.device.current():
            run(stream)
        if waits:
            self.device.synchronize()

    # For any other.

    def _named(self, rows: Sequence[Any]) -> dict[str, Memory]:
        return {name: Memory(*row) for name, row in zip(self._tables.arrays, rows, strict=True) if row}

    def accept(self, place: int, walked: Sequence[Any], rows: Sequence[Any]) -> Executable:
        """Raises ArgumentError if the call is beyond the device's limits."""
        arrays, variant = self._named(rows), self._variants[place]
        for name, one in arrays.items():
            if (limit := self.device.info.max_buffer_bytes) and one.nbytes > limit:
                raise ArgumentError(f"'{name}' takes {one.nbytes:,} bytes; the device's limit is {limit:,}")
            if one.buffer:
                self.device.require_reachable(name, one.buffer.view(0, one.reach_bytes))

        def launcher(module: Any, variant: Variant, one: Dispatch) -> Launcher:
            return self._launcher(place, one.entry, one.grid, one.group, one.shared_bytes)

        schedule = schedule_from(walked, plan_of(variant), self._tables.arrays)
        try:
            return Executable(self.device, self._module(place), variant, schedule, launcher)
        except ArgumentError as error:
            shapes = ", ".join(f"'{name}' of shape {one.shape}" for name, one in arrays.items())
            raise ArgumentError(f"with {shapes}, {error}") from None

    @cached_property
    def _element_bytes(self) -> dict[str, int]:
        return {name: DTYPES[dtype].size_bytes for name, dtype in self._tables.dtypes(self._case).items()}

    def buffers_in_place(self, rows: Sequence[Any]) -> dict[str, Buffer]:
        arrays = self._named(rows)
        if self._is_staged and (name := next((name for name, one in arrays.items() if not one.buffer), None)):
            raise ArgumentError(f"'{name}' is not on the device of a recorded call; pass its `library.array`")
        return {name: one.in_place() for name, one in arrays.items()}

    def run(self, executable: Executable, rows: Sequence[Any]) -> None:
        device, arrays, buffers, on_host = self.device, self._named(rows), {}, []
        with ExitStack() as cleanup:
            for arg in (arg for arg in self._tables.signature.arrays if arg.name in arrays):
                if (one := arrays[arg.name]).buffer or not self._is_staged:
                    buffers[arg.name] = one.in_place()
                else:
                    buffers[arg.name] = device.allocate(one.nbytes)
                    cleanup.callback(device.free, buffers[arg.name])
                    on_host += [(arg, _Staged(one, self._element_bytes[arg.name]))] * bool(one.nbytes)
            for arg, staged in on_host:
                if arg.is_input:
                    device.upload(buffers[arg.name], staged.gathered())
            executable.run(buffers)
            for arg, staged in on_host:
                if arg.is_output:
                    staged.download(device, buffers[arg.name])


class _Staged:
    """A host array on its way to a device and back. A view's elements are contiguous there."""

    def __init__(self, memory: Memory, element_bytes: int) -> None:
        self._memory, self._element_bytes = memory, element_bytes

    def _bytes(self) -> memoryview:
        return memoryview((ctypes.c_ubyte * self._memory.nbytes).from_address(self._memory.address)).cast("B")

    def _view(self) -> Any:
        import numpy as np

        first = np.frombuffer(self._bytes(), f"u{self._element_bytes}", 1)
        strides = [one * self._element_bytes for one in self._memory.strides or ()]
        return np.lib.stride_tricks.as_strided(first, self._memory.shape, strides)

    def gathered(self) -> memoryview:
        return memoryview(self._view().flatten()).cast("B") if self._memory.strides else self._bytes()

    def download(self, device: Device, buffer: Buffer) -> None:
        if not self._memory.strides:
            return device.download(buffer, self._bytes())
        packed = (view := self._view()).copy()
        device.download(buffer, memoryview(packed).cast("B"))
        view[...] = packed
        return None
