"""All that calls with one layout of arguments share, so that a repeated call does little but launch."""

import ctypes
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from operator import itemgetter, sub
from typing import Any

from kbuild.backends.devices import Buffer
from kbuild.core.dtypes import DTYPES, Number
from kbuild.core.errors import ArgumentError
from kbuild.core.signature import Argument
from kbuild.runtime.arrays import NUMPY, Allocator
from kbuild.runtime.call import Call, scalar_reader
from kbuild.runtime.devices import Devices, forked_error, owner_of
from kbuild.runtime.dlpack import ON_HOST
from kbuild.runtime.executable import Executable
from kbuild.runtime.fast_path import FastPath, Writer, listed
from kbuild.runtime.selection import Selection

F32_MAX = 3.4028234663852886e38
MAX_SPELLED_LAUNCHES = 4


class Prepared:
    """A call's `values` are as passed, followed by a None for each optional array that is not, and by the
    outputs that kbuild makes. Its `slots` hold, in the same places,
    each array's address (or Buffer) and each scalar as the kernel takes it."""

    def __init__(
        self, call: Call, names: Sequence[str], selection: Selection, executable: Executable, devices: Devices
    ) -> None:
        self.selection, self._executable = selection, executable
        self._device = self._executable.device
        self.owner = owner_of(self._device)
        self.owner.holders.add(self)
        self.fast_path: FastPath | None = None
        self.calls = 0
        arrays = [arg for arg in call.signature.arrays if arg.name in call.shapes]
        absent = [arg.name for arg in arrays if arg.name not in call.passed]
        nulls = [name for name in call.signature.optional if name not in call.passed]
        self.names = [*names, *nulls, *absent]
        places = {name: place for place, name in enumerate(self.names)}
        self._arrays = [(arg, places[arg.name], call.nbytes(arg.name)) for arg in arrays]
        null = None, self._device.absent()
        self._allocators: list[Allocator] = [lambda: null] * len(nulls)
        self._allocators += [self._allocator(call, name, devices) for name in absent]
        self._copied = [
            (places[name], one.kind)
            for name, one in call.passed.items()
            if one.arg.is_output and one.kind and one.kind.is_immutable
        ]
        self._result = itemgetter(*(places[arg.name] for arg in arrays if arg.is_output))
        self._scalars = [(places[name], store) for name, store in _scalar_stores(call, executable).items()]
        self._pairs = [(places[pair[0]], places[pair[1]], *pair[2:]) for pair in _pairs_to_keep_apart(call)]

        kinds = list(dict.fromkeys(one.kind for one in call.passed.values() if one.kind)) or [NUMPY]
        self._stream = kinds[0].stream_getter(call.place)
        # Nothing orders one framework's stream after another's.
        self._waits = len(kinds) > 1 or not kinds[0].has_streams
        self._is_staged = devices.stages(self._device, call.place)
        self._is_direct = self._executable.is_only_launches and not (self._is_staged or self._waits)
        self._launches = self._executable.launches_from(places, len(self.names)) if self._is_direct else []
        self._scratch_allocators = {} if self._is_staged or self._waits else self._frameworks_scratch(call)

    def _frameworks_scratch(self, call: Call) -> dict[str, tuple[Allocator, int]]:
        """A framework's allocator is faster than the driver's, and adds no nodes to a captured graph."""
        like = next((one for one in call.passed.values() if one.kind), None)
        if like is None or like.kind is None or not like.kind.lends_scratch or call.place == ON_HOST:
            return {}
        sizes = self._executable.schedule.scratch_bytes
        return {name: (like.kind.allocator(like.value, (size,), "u8"), size) for name, size in sizes.items()}

    def _allocator(self, call: Call, name: str, devices: Devices) -> Allocator:
        if like := next((one for one in call.passed.values() if one.kind), None):
            assert like.kind is not None
            return like.kind.allocator(like.value, call.shapes[name], call.dtypes[name])
        if call.passed or devices.is_callers_own:
            return devices.buffer_allocator(self._device, call.nbytes(name))
        return NUMPY.allocator(None, call.shapes[name], call.dtypes[name])

    def complete(self, values: list[Any], slots: list[Any]) -> Any:
        """Makes the outputs that were left out, fills in the slots, and gives what the call returns."""
        if self.owner.is_ancestor:
            raise forked_error(self._device.info.backend)
        for place, store in self._scalars:
            slots[place] = store(values[place])
        for place, kind in self._copied:
            values[place] = values[place].copy()
            slots[place] = kind.cache_key(values[place], 0)[0]
        for a, b, distance_of, lowest, highest, may_be_one in self._pairs:
            distance = distance_of(slots[a], slots[b])
            if lowest < distance < highest and (distance or not may_be_one):
                both = f"'{self.names[a]}' and '{self.names[b]}'"
                raise ArgumentError(f"{both} overlap in memory, and the kernel writes one of them")
        for make in self._allocators:
            value, slot = make()
            values.append(value)
            slots.append(slot)
        return self._result(values)

    def run(self, slots: list[Any]) -> None:
        if self._is_direct:
            for launcher, pick, fixed in self._launches:
                launcher(pick(slots + fixed), self._stream())
        elif self._is_staged:
            self._run_staged(slots)
        else:
            self._run_in_place(slots)

    @property
    def has_few_launches(self) -> bool:
        """Whether a call is nothing but a handful of launches, which a fast path can spell out."""
        return self._is_direct and len(self._launches) <= MAX_SPELLED_LAUNCHES and not self._copied

    def write(self, writer: Writer) -> str:
        """What `complete` and `run` do, and then the result's text. It declines what they would report."""
        name, count = writer.name, len(self.names)
        writer.decline_if(f"{name(self.owner)}.is_ancestor")
        for place, store in self._scalars:
            writer.add(f"slot{place} = {name(store)}(value{place})")
        for a, b, _, lowest, highest, may_be_one in self._pairs:
            differ = f" and slot{a} != slot{b}" if may_be_one else ""
            writer.decline_if(f"{name(lowest)} < slot{a} - slot{b} < {name(highest)}{differ}")
        for place, make in enumerate(self._allocators, count - len(self._allocators)):
            writer.add(f"value{place}, slot{place} = {name(make)}()")
        self._write_launches(writer, [f"slot{place}" for place in range(count)])
        results = self._result([f"value{place}" for place in range(count)])
        return results if isinstance(results, str) else listed(results)

    def write_repeat(self, writer: Writer, slots: list[Any]) -> None:
        """What `run` does with these very slots."""
        writer.decline_if(f"{writer.name(self.owner)}.is_ancestor")
        if self.has_few_launches:
            self._write_launches(writer, list(map(writer.name, slots)))
        else:
            writer.add(f"{writer.name(partial(self.run, slots))}()")

    def _write_launches(self, writer: Writer, slots: Sequence[str]) -> None:
        for launcher, pick, fixed in self._launches:
            arguments = listed(pick([*slots, *map(writer.name, fixed)]))
            writer.add(f"{writer.name(launcher)}({arguments}, {writer.name(self._stream)}())")

    def _scalar_values(self, slots: Sequence[Any]) -> dict[str, Number]:
        return {self.names[place]: slots[place] for place, _ in self._scalars}

    def _run_in_place(self, slots: Sequence[Any]) -> None:
        buffers = {arg.name: Buffer(slots[place], nbytes) for arg, place, nbytes in self._arrays}
        for name, (make, nbytes) in self._scratch_allocators.items():
            array, address = make()
            buffers[name] = Buffer(address, nbytes, owner=array)
        if self._waits:
            self._device.synchronize()
        self._executable.run(buffers, self._scalar_values(slots), self._stream())
        if self._waits:
            self._device.synchronize()

    def _run_staged(self, slots: Sequence[Any]) -> None:
        device, buffers = self._device, {}
        on_host: list[tuple[Argument, memoryview]] = []
        with ExitStack() as cleanup:
            for arg, place, nbytes in self._arrays:
                if isinstance(slots[place], Buffer):
                    buffers[arg.name] = slots[place].view(0, nbytes)
                    continue
                buffers[arg.name] = device.allocate(nbytes)
                cleanup.callback(device.free, buffers[arg.name])
                if nbytes:
                    array = (ctypes.c_ubyte * nbytes).from_address(slots[place])
                    on_host.append((arg, memoryview(array).cast("B")))
            for arg, memory in on_host:
                if arg.is_input:
                    device.upload(buffers[arg.name], memory)
            self._executable.run(buffers, self._scalar_values(slots))
            for arg, memory in on_host:
                if arg.is_output:
                    device.download(buffers[arg.name], memory)


def _pairs_to_keep_apart(call: Call) -> Iterator[tuple[str, str, Callable[..., float], int, int, bool]]:
    """Two names, how far the first starts past the second, between which bounds that is an overlap, and
    whether they may be the very same array."""
    for a, b in itertools.combinations(call.passed.values(), 2):
        a_bytes, b_bytes = call.nbytes(a.arg.name), call.nbytes(b.arg.name)
        written = a.arg.is_output + b.arg.is_output
        if written and a_bytes and b_bytes and bool(a.buffer) == bool(b.buffer):
            may_be_one = call.signature.in_place and written == 1 and a_bytes == b_bytes
            yield a.arg.name, b.arg.name, _buffer_distance if a.buffer else sub, -a_bytes, b_bytes, may_be_one


def _buffer_distance(a: Buffer, b: Buffer) -> float:
    return a.offset - b.offset if a.handle is b.handle else math.inf


def _scalar_stores(call: Call, executable: Executable) -> dict[str, Callable[[Any], Number]]:
    compiled = {one.name: one.dtype for one in executable.open_params if one.kind == "scalar"}
    names = [arg.name for arg in call.signature.scalars]
    return {name: _storing(name, call.dtypes[name], compiled.get(name)) for name in names}


def _storing(name: str, declared: str, compiled: str | None) -> Callable[[Any], Number]:
    """From a caller's number, through the spec's dtype, to what a launcher packs."""
    read = scalar_reader(name, declared)
    if compiled == declared == "f32":
        # Packing rounds it anyway.
        return lambda value: value if type(value) is float and -F32_MAX <= value <= F32_MAX else read(value)
    if compiled is None or (compiled == declared and not DTYPES[compiled].is_narrow_float):
        return read
    narrow, store = scalar_reader(name, compiled), DTYPES[compiled].to_storage
    return lambda value: store(narrow(read(value)))
