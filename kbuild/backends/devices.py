"""What a backend's `device` module provides. Applications import these, so they import nothing heavy."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

from kbuild.core import forks
from kbuild.core.errors import ArgumentError, DeviceError, Unavailable
from kbuild.core.hardware import DeviceInfo, Target
from kbuild.core.info import Info
from kbuild.core.manifest import Variant
from kbuild.core.plan import Dispatch
from kbuild.core.records import frozen

# A view of a buffer may start at any multiple of this, on every device.
VIEW_ALIGNMENT_BYTES = 4096

Launcher = Callable[[Sequence[Any], int], None]
"""Queues one launch on a stream, where 0 is the default one.

It takes a value for each of the plan's params: `Device.argument` of an array, and `DType.to_storage` of a
scalar. It may be called from any thread, and on a backend with streams it neither allocates nor waits.
"""
Step = tuple[Launcher, Sequence[Any]]


@frozen
class Buffer:
    handle: Any
    """An address on a backend with a `dlpack_device`, else the API's own object."""
    nbytes: int
    offset: int = 0
    owner: Any = None
    """Whatever keeps the memory alive."""

    def view(self, offset: int, nbytes: int) -> "Buffer":
        return Buffer(self.handle, nbytes, self.offset + offset, self.owner)


@frozen
class Trial:
    """Device work to time, and work to do first that is not timed."""

    work: Callable[[], None]
    setup: Callable[[], None] = lambda: None


UNLIMITED = 2**63 - 1


class Direct(NamedTuple):
    """How the runtime's core launches with no help from Python. As it stands, this describes the host."""

    launch: int = 0
    """The address of a function like `cuLaunchKernel`. With none, an entry point is a C function."""
    read_current: int = 0
    """The address of a function that writes the thread's context or device through a pointer."""
    current: int = 0
    """What that writes for this device."""
    grid: tuple[int, ...] = (UNLIMITED,) * 3
    group: tuple[int, ...] = (UNLIMITED,) * 3
    shared_bytes: int = UNLIMITED
    axis_threads: int = UNLIMITED


class Device(ABC):
    """An open device. Operations on one stream happen in order. Each raises DeviceError when it fails.

    Sizes may be 0 or odd. An API that moves whole words may touch up to 32 bytes past the end of a
    buffer, and `allocate` leaves room for that.
    """

    info: DeviceInfo

    def preference(self, arch: str) -> int | None:
        """None if binaries for the arch must not run here. Otherwise, higher is better."""
        return 0 if arch == self.info.arch else None

    def require_arch(self, variant: Variant) -> None:
        """For a driver that may crash on a binary that it cannot run, or that runs part of it as it loads."""
        if (arch := Target.parse(variant.target).arch) and self.preference(arch) is None:
            raise DeviceError(f"{variant.entrypoint_name} is for {arch}, and this device is {self.info.arch}")

    def lacks(self, variant: Variant) -> str | None:
        """The feature or resource that the variant needs and this device does not have."""
        return None

    @abstractmethod
    def load(self, variant: Variant, binary: bytes) -> Any:
        """A module for `launcher`. Variants with the same binary share it."""

    @abstractmethod
    def launcher(self, module: Any, variant: Variant, dispatch: Dispatch) -> Launcher:
        """Raises ArgumentError if the dispatch is beyond the device's limits."""

    def direct(self) -> Direct | None:
        """A device that gives one has the next three methods too."""
        return None

    def entry_point(self, module: Any, name: str) -> tuple[int, int, int]:
        """Its handle or address, the most threads in its group, and its static shared memory."""
        raise NotImplementedError

    def current(self) -> AbstractContextManager[None]:
        """Makes this device the calling thread's own, and then puts back what was."""
        return nullcontext()

    def launch_error(self, entry: str, status: int) -> DeviceError:
        raise NotImplementedError

    def complete_info(self, module: Any, entry: str, info: Info, dynamic_shared_bytes: int) -> Info:
        """Adds what only a device can say about an entry point."""
        return info

    def gathering(self) -> AbstractContextManager[None]:
        """Around the launches of one call, for a device that does better to send them off together."""
        return nullcontext()

    def record(self, steps: Sequence[Step]) -> Callable[[], None]:
        """A function that queues the steps on the default stream, with one submission if the API has that."""

        def replay() -> None:
            for launcher, values in steps:
                launcher(values, 0)

        return replay

    def argument(self, buffer: Buffer) -> Any:
        return buffer.handle + buffer.offset

    def absent(self) -> Any:
        """What a launcher takes for an optional array that was left out."""
        return 0

    def copier(self, module: Any, symbol: str, nbytes: int) -> Callable[[Any, int], None]:
        """Queues a copy on a stream, from an array as `argument` gives it to a variable of the module."""
        raise DeviceError(f"a {self.info.backend} device cannot fill the variable {symbol}")

    def adopt(self, array: object) -> Buffer | None:
        """A caller's object as a buffer, if it is one of this API's own."""
        return None

    def require_reachable(self, name: str, buffer: Buffer) -> None:  # noqa: B027 (most APIs reach any byte)
        """Raises ArgumentError unless a kernel can reach all of this view of a buffer that was adopted."""

    @abstractmethod
    def allocate(self, nbytes: int, stream: int = 0) -> Buffer:
        """Memory aligned to 256 bytes or more."""

    def free(self, buffer: Buffer, stream: int = 0) -> None:  # noqa: B027 (the garbage collector may do it)
        """Gives memory back once the work queued so far is done."""

    @abstractmethod
    def upload(self, buffer: Buffer, data: memoryview) -> None:
        """Copies `buffer.nbytes` bytes from the host. `data` may be reused when this returns."""

    @abstractmethod
    def download(self, buffer: Buffer, into: memoryview) -> None:
        """Waits for the default stream, and copies `buffer.nbytes` bytes to the host."""

    @abstractmethod
    def copy(self, destination: Buffer, source: Buffer) -> None: ...

    @abstractmethod
    def fill(self, buffer: Buffer, element: bytes, stream: int = 0) -> None:
        """Repeats 1, 2, 4 or 8 bytes over the buffer."""

    @abstractmethod
    def synchronize(self) -> None: ...

    def time(self, trials: Sequence[Trial]) -> list[float]:
        """Each trial's seconds. This uses the host's clock; a device with timers of its own overrides it."""
        seconds = []
        for trial in trials:
            trial.setup()
            self.synchronize()
            start = time.perf_counter()
            trial.work()
            self.synchronize()
            seconds.append(time.perf_counter() - start)
        return seconds


def require_within(what: str, amounts: Sequence[int], limits: Sequence[int]) -> None:
    """One amount, or one for each axis."""
    for amount, limit, axis in zip(amounts, limits, "xyz", strict=False):
        if amount > limit:
            what += f" along {axis}" * (len(amounts) > 1)
            raise ArgumentError(f"the call needs {amount:,} {what}; the device's limit is {limit:,}")


def device_index(backend: str, which: Any, count: Callable[[], int]) -> int:
    """`which`, if it is the index of one of the backend's devices. Counting them may load the driver."""
    if not isinstance(which, int) or not 0 <= which < count():
        raise Unavailable(f"there is no {backend} device {which!r}; `kbuild devices` lists them")
    forks.note_start(backend)
    return which


class Driver(Protocol):
    def devices(self) -> list[DeviceInfo]:
        """This machine's devices, best first. Raises Unavailable if there are none."""

    def open_device(self, which: Any = 0) -> Device:
        """Opens a device by its index, or adopts a device object that the caller made with the same API."""
