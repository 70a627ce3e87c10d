"""A device behind CUDA's driver API. HIP's has the same calls under other names."""

import ctypes
import math
import struct
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import replace
from typing import Any, TypeAlias

from kbuild.backends.devices import Buffer, Device, Direct, Launcher, Step, Trial, require_within
from kbuild.backends.shared.devices import packing
from kbuild.core.errors import DeviceError
from kbuild.core.info import Info
from kbuild.core.manifest import Variant
from kbuild.core.plan import Dispatch
from kbuild.core.records import frozen

FUNCTION_MAX_THREADS, FUNCTION_SHARED_BYTES, FUNCTION_REGISTERS = 0, 1, 4
FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8
_CAPTURE_MODE_RELAXED, _STREAM_NON_BLOCKING = 2, 1
# A strided memset is hundreds of times slower than a copy, so past this a fill doubles what it has set.
STRIDED_FILL_ELEMENTS = 8192

# A launch's memory starts as CUDA's launch configuration: grid, group, shared bytes, stream, no attributes.
# The parameters follow, so that one `pack_into` writes all that changes between launches.
_SHAPE = struct.Struct("7I")
STREAM_OFFSET = 32
_STREAM_AND_GAP = "Q24x"
_PARAMS_OFFSET = STREAM_OFFSET + struct.calcsize(_STREAM_AND_GAP)

Array: TypeAlias = "ctypes.Array[Any]"
Call = Callable[[], int]


class Api:
    """A driver's library. Calls go by CUDA's names, less the `cu`."""

    def __init__(self, library: ctypes.CDLL, prefix: str, renamed: Mapping[str, str]) -> None:
        self.library, self._prefix, self._renamed = library, prefix, renamed

    def function(self, name: str) -> Any:
        symbol = self._renamed.get(name, self._prefix + name)
        try:
            return getattr(self.library, symbol)
        except AttributeError:
            raise DeviceError(f"the driver has no {symbol}; upgrade it") from None

    def __call__(self, name: str, *arguments: object) -> None:
        if status := self.function(name)(*arguments):
            raise self.error(name, status)

    def get(self, kind: type[Any], name: str, *arguments: object) -> Any:
        """For a call whose first parameter receives its result."""
        result = kind()
        self(name, byref(result), *arguments)
        return result.value

    def handle(self, name: str, *arguments: object) -> c_void_p:
        return c_void_p(self.get(c_void_p, name, *arguments))

    def explain(self, status: int) -> str:
        name, text = ctypes.c_char_p(), ctypes.c_char_p()
        self.function("GetErrorName")(status, byref(name))
        self.function("GetErrorString")(status, byref(text))
        if name.value and text.value:
            return f"{name.value.decode()}: {text.value.decode()}"
        return f"error {status}"

    def error(self, what: str, status: int) -> DeviceError:
        return DeviceError(f"{what} failed with {self.explain(status)}")


@frozen
class Limits:
    grid: tuple[int, ...]
    group: tuple[int, ...]
    shared_bytes: int
    default_shared_bytes: int
    """What a function gets without asking."""


@frozen
class Function:
    handle: c_void_p
    max_threads: int
    static_shared_bytes: int


@frozen
class Module:
    handle: c_void_p
    functions: dict[str, Function]


class DriverDevice(Device):
    def __init__(self, api: Api, limits: Limits) -> None:
        self.api = api
        self.limits = limits

    @abstractmethod
    def current(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def current_check(self) -> tuple[Callable[[Any], int], int]:
        """A cheap call that writes what is current through a pointer, and what it writes for this device."""

    @abstractmethod
    def launch_call(self, function: Function, dispatch: Dispatch, memory: Array, pointers: Array) -> Call:
        """The driver's launch, with every argument bound. It reads the stream from `memory`."""

    def hold_stream(self) -> None:
        """Keeps the default stream busy for a moment, so that the host queues timed work before it is due."""

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """For one-time work, which a stream capture in progress would otherwise forbid."""
        mode = c_int(_CAPTURE_MODE_RELAXED)
        with self.current():
            self.api("ThreadExchangeStreamCaptureMode", byref(mode))
            try:
                yield
            finally:
                self.api.function("ThreadExchangeStreamCaptureMode")(byref(mode))

    def load(self, variant: Variant, binary: bytes) -> Module:
        with self.preparing():
            return Module(self.api.handle("ModuleLoadData", binary), {})

    def attribute(self, handle: c_void_p, attribute: int) -> int:
        return int(self.api.get(c_int, "FuncGetAttribute", attribute, handle))

    def function(self, module: Module, entry: str) -> Function:
        if entry not in module.functions:
            with self.preparing():
                handle = self.api.handle("ModuleGetFunction", module.handle, entry.encode())
                static = self.attribute(handle, FUNCTION_SHARED_BYTES)
                if self.limits.shared_bytes > self.limits.default_shared_bytes:
                    # This only raises a ceiling: each launch is charged for what it really asks.
                    most = self.limits.shared_bytes - static
                    self.api("FuncSetAttribute", handle, FUNCTION_MAX_DYNAMIC_SHARED_BYTES, most)
                threads = self.attribute(handle, FUNCTION_MAX_THREADS)
                module.functions[entry] = Function(handle, threads, static)
        return module.functions[entry]

    def direct(self) -> Direct:
        (read_current, ours), limits = self.current_check(), self.limits
        functions = map(packing.function_address, (self.api.function("LaunchKernel"), read_current))
        return Direct(next(functions), next(functions), ours, limits.grid, limits.group, limits.shared_bytes)

    def entry_point(self, module: Module, name: str) -> tuple[int, int, int]:
        function = self.function(module, name)
        return function.handle.value or 0, function.max_threads, function.static_shared_bytes

    def launch_error(self, entry: str, status: int) -> DeviceError:
        return self.api.error(f"launching {entry}", status)

    def lacks(self, variant: Variant) -> str | None:
        needed = max((entry.info.shared_memory.total_bytes or 0 for entry in variant.entry_points), default=0)
        if needed > self.limits.shared_bytes:
            limit = self.limits.shared_bytes
            return f"it needs {needed:,} bytes of shared memory; the device's limit is {limit:,}"
        return None

    def _check(self, function: Function, dispatch: Dispatch) -> None:
        shared_bytes = function.static_shared_bytes + dispatch.shared_bytes
        require_within("groups", dispatch.grid, self.limits.grid)
        require_within("threads", dispatch.group, self.limits.group)
        require_within("threads in a group", [math.prod(dispatch.group)], [function.max_threads])
        require_within("bytes of shared memory", [shared_bytes], [self.limits.shared_bytes])

    def launcher(self, module: Module, variant: Variant, dispatch: Dispatch) -> Launcher:
        function = self.function(module, dispatch.entry)
        self._check(function, dispatch)
        codes = packing.struct_codes(packing.plan_of(variant).params)
        pack_into = struct.Struct(_STREAM_AND_GAP + codes).pack_into
        get_current, ours = self.current_check()
        # A thread takes a frame while it launches. `pop` and `append` are atomic and cheaper than a lock.
        frames = [self._frame(function, dispatch, codes)]

        def launch(values: Sequence[Any], stream: int) -> None:
            try:
                frame = frames.pop()
            except IndexError:
                frame = self._frame(function, dispatch, codes)
            memory, call, current, current_pointer = frame
            pack_into(memory, STREAM_OFFSET, stream, *values)
            get_current(current_pointer)
            if current.value == ours:
                status = call()
            else:
                with self.current():
                    status = call()
            frames.append(frame)
            if status:
                raise self.launch_error(dispatch.entry, status)

        return launch

    def copier(self, module: Module, symbol: str, nbytes: int) -> Callable[[Any, int], None]:
        address, size = c_uint64(), c_size_t()
        with self.preparing():
            self.api("ModuleGetGlobal", byref(address), byref(size), module.handle, symbol.encode())
        require_within(f"bytes of {symbol}", [nbytes], [size.value])
        count = c_size_t(nbytes)

        def copy(source: int, stream: int) -> None:
            with self.current():
                self.api("MemcpyDtoDAsync", address, c_uint64(source), count, c_void_p(stream))

        return copy

    def record(self, steps: Sequence[Step]) -> Callable[[], None]:
        api, launch = self.api, self.api.function("GraphLaunch")
        with self.preparing():
            graph = self._captured(steps)
            try:
                executable = api.handle("GraphInstantiateWithFlags", graph, c_uint64(0))
            finally:
                api.function("GraphDestroy")(graph)

        def replay() -> None:
            with self.current():
                if status := launch(executable, None):
                    raise api.error("launching a graph", status)

        weakref.finalize(replay, api.function("GraphExecDestroy"), executable).atexit = False
        return replay

    def _captured(self, steps: Sequence[Step]) -> c_void_p:
        """The default stream cannot be captured."""
        stream, graph = self.api.handle("StreamCreate", _STREAM_NON_BLOCKING), c_void_p()
        try:
            self.api("StreamBeginCapture", stream, _CAPTURE_MODE_RELAXED)
            try:
                for launcher, values in steps:
                    launcher(values, stream.value or 0)
            finally:
                self.api("StreamEndCapture", stream, byref(graph))
        finally:
            self.api.function("StreamDestroy")(stream)
        return graph

    def _frame(self, function: Function, dispatch: Dispatch, codes: str) -> tuple[Any, Call, c_uint64, Any]:
        words = -(-(_PARAMS_OFFSET + struct.calcsize(codes)) // ctypes.sizeof(c_uint64))
        memory = (c_uint64 * words)()
        _SHAPE.pack_into(memory, 0, *dispatch.grid, *dispatch.group, dispatch.shared_bytes)
        start = ctypes.addressof(memory) + _PARAMS_OFFSET
        pointers = (c_void_p * len(codes))(*(start + offset for offset in packing.offsets(codes)))
        call, current = self.launch_call(function, dispatch, memory, pointers), c_uint64()
        return memoryview(memory), call, current, byref(current)

    def complete_info(self, module: Module, entry: str, info: Info, dynamic_shared_bytes: int) -> Info:
        handle = self.function(module, entry).handle
        grid, group = c_int(), c_int()
        with self.current():
            self.best_launch(grid, group, handle, dynamic_shared_bytes)
            registers = self.attribute(handle, FUNCTION_REGISTERS)
        return replace(
            info, registers=registers, min_group_size=group.value or None, min_grid_size=grid.value or None
        )

    def best_launch(self, grid: c_int, group: c_int, function: c_void_p, dynamic_shared_bytes: int) -> None:
        shared = c_size_t(dynamic_shared_bytes)
        self.api("OccupancyMaxPotentialBlockSize", byref(grid), byref(group), function, None, shared, 0)

    @abstractmethod
    def allocate_address(self, size: c_size_t, stream: c_void_p) -> int: ...

    def allocate(self, nbytes: int, stream: int = 0) -> Buffer:
        with self.current():
            try:
                return Buffer(self.allocate_address(c_size_t(max(nbytes, 1)), c_void_p(stream)), nbytes)
            except DeviceError as error:
                raise DeviceError(f"cannot allocate {nbytes:,} bytes: {error}") from None

    def _address(self, buffer: Buffer, extra: int = 0) -> c_uint64:
        return c_uint64(buffer.handle + buffer.offset + extra)

    def upload(self, buffer: Buffer, data: memoryview) -> None:
        if buffer.nbytes:
            source = c_void_p(packing.address_of(data, buffer.nbytes))
            with self.current():
                self.api("MemcpyHtoD", self._address(buffer), source, c_size_t(buffer.nbytes))
                # The call returns once the data is staged, and a caller's stream does not wait for the rest.
                self.api("StreamSynchronize", None)

    def download(self, buffer: Buffer, into: memoryview) -> None:
        with self.current():
            if buffer.nbytes:
                destination = c_void_p(packing.address_of(into, buffer.nbytes))
                self.api("MemcpyDtoH", destination, self._address(buffer), c_size_t(buffer.nbytes))
            else:
                self.api("StreamSynchronize", None)

    def copy(self, destination: Buffer, source: Buffer) -> None:
        if nbytes := min(destination.nbytes, source.nbytes):
            addresses = self._address(destination), self._address(source)
            with self.current():
                self.api("MemcpyDtoDAsync", *addresses, c_size_t(nbytes), None)

    def fill(self, buffer: Buffer, element: bytes, stream: int = 0) -> None:
        while len(element) > 1 and element[: len(element) // 2] * 2 == element:
            element = element[: len(element) // 2]
        if count := buffer.nbytes // len(element):
            with self.current():
                self.set_elements(buffer, element, count, c_void_p(stream))

    def set_elements(self, buffer: Buffer, element: bytes, count: int, stream: c_void_p) -> None:
        word = ctypes.sizeof(ctypes.c_uint32)
        if len(element) <= word:
            value = ctypes.c_uint32(int.from_bytes(element, "little"))
            self.api(f"MemsetD{8 * len(element)}Async", self._address(buffer), value, c_size_t(count), stream)
            return
        filled = self.set_first_wide_elements(buffer, element, count, stream) * len(element)
        while filled < buffer.nbytes:
            nbytes = c_size_t(min(filled, buffer.nbytes - filled))
            self.api("MemcpyDtoDAsync", self._address(buffer, filled), self._address(buffer), nbytes, stream)
            filled *= 2

    def set_first_wide_elements(self, buffer: Buffer, element: bytes, count: int, stream: c_void_p) -> int:
        """Sets at least one 8-byte element, and says how many."""
        word = ctypes.sizeof(ctypes.c_uint32)
        # There is no 64-bit memset, but each half of the elements is a column of a two-word-wide matrix.
        rows, pitch = min(count, STRIDED_FILL_ELEMENTS), c_size_t(len(element))
        for start in (0, word):
            value = ctypes.c_uint32(int.from_bytes(element[start : start + word], "little"))
            column = self._address(buffer, start), pitch, value, c_size_t(1), c_size_t(rows)
            self.api("MemsetD2D32Async", *column, stream)
        return rows

    def synchronize(self) -> None:
        with self.current():
            self.api("CtxSynchronize")

    def time(self, trials: Sequence[Trial]) -> list[float]:
        events: list[c_void_p] = []
        record = self.api.function("EventRecord")
        with self.current():
            try:
                for _ in range(2 * len(trials)):
                    events.append(self.api.handle("EventCreate", 0))
                pairs = list(zip(events[::2], events[1::2], strict=True))
                for trial, (start, end) in zip(trials, pairs, strict=True):
                    trial.setup()
                    self.hold_stream()
                    record(start, None)
                    trial.work()
                    record(end, None)
                self.api("StreamSynchronize", None)
                return [self.api.get(c_float, "EventElapsedTime", start, end) * 1e-3 for start, end in pairs]
            finally:
                for event in events:
                    self.api.function("EventDestroy")(event)
