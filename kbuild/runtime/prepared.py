"""All that calls with one layout of arguments share, so that a repeated call does little but launch."""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from kbuild.backends.running import Buffer
from kbuild.core.dtypes import DTYPES, Number
from kbuild.core.errors import ArgumentError
from kbuild.core.signature import Argument
from kbuild.runtime.arrays import NUMPY, kind_of
from kbuild.runtime.call import Call, scalar_reader
from kbuild.runtime.executable import Executable


class Prepared:
    """A call's `values` are as passed, followed by the outputs that kbuild makes. Its `slots` hold, in the
    same places, each array's address (or Buffer) and each scalar as the kernel takes it."""

    def __init__(
        self, call: Call, names: Sequence[str], executable: Executable, pinned: Sequence[str], is_staged: bool
    ) -> None:
        """`pinned` names the scalars that shaped the schedule. `is_staged` copies host arrays over."""
        self.executable, self.device, self.is_staged = executable, executable.device, is_staged
        arrays = call.signature.arrays
        like = next((one for one in call.passed.values() if one.kind), None)
        kind = like.kind if like and like.kind else NUMPY
        absent = [arg.name for arg in arrays if arg.name not in call.passed]
        self.places = {name: place for place, name in enumerate([*names, *absent])}
        self.arrays = [(arg, self.places[arg.name], call.nbytes(arg.name)) for arg in arrays]
        if like is None and call.passed:
            self.makers = [self._buffer_maker(call.nbytes(name)) for name in absent]
        else:
            self.makers = [
                _with_address(kind.maker(like and like.value, call.shapes[name], call.dtypes[name]))
                for name in absent
            ]
        self.immutable = [
            self.places[name]
            for name, one in call.passed.items()
            if one.arg.is_output and one.kind and one.kind.is_immutable
        ]
        self.outputs = [self.places[arg.name] for arg in arrays if arg.is_output]
        self.stream = kind.stream_getter(call.place)
        self.waits = not kind.has_streams
        readers = {arg.name: scalar_reader(arg.name, call.dtypes[arg.name]) for arg in call.signature.scalars}
        self.pinned = [(self.places[name], readers[name], call.values[name]) for name in pinned]
        params = {one.name: one.dtype for one in executable.open_params if one.kind == "scalar"}
        self.loose = [
            (name, self.places[name], _storing(name, reader, call.dtypes[name], params.get(name)))
            for name, reader in readers.items()
            if name not in pinned
        ]
        self.is_direct = executable.is_only_launches and not is_staged
        self.launch_places = (
            [self.places[one.name] for one in executable.open_params] if self.is_direct else []
        )
        self.in_place = call.signature.in_place
        addressed = [
            one
            for one in self.arrays
            if one[2] and one[0].name in call.passed and call.passed[one[0].name].kind
        ]
        self.pairs = [
            (a, b) for a, b in itertools.combinations(addressed, 2) if a[0].is_output or b[0].is_output
        ]

    def _buffer_maker(self, nbytes: int) -> Callable[[], tuple[Any, Any]]:
        def make() -> tuple[Any, Buffer]:
            buffer = self.device.allocate(nbytes)
            return buffer.handle, buffer

        return make

    def fits(self, values: Sequence[Any]) -> bool:
        return all(read(values[place]) == value for place, read, value in self.pinned)

    def complete(self, values: list[Any], slots: list[Any]) -> Any:
        """Makes the outputs that were left out, fills in the slots, and gives what the call returns."""
        for _, place, store in self.loose:
            slots[place] = store(values[place])
        for place in self.immutable:
            values[place], slots[place] = _with_address(values[place].copy)()
        for (a, a_place, a_bytes), (b, b_place, b_bytes) in self.pairs:
            distance = slots[b_place] - slots[a_place]
            if -b_bytes < distance < a_bytes and (distance or a_bytes != b_bytes or not self.in_place):
                raise ArgumentError(
                    f"'{a.name}' and '{b.name}' overlap in memory, and the kernel writes one of them"
                )
        for make in self.makers:
            value, slot = make()
            values.append(value)
            slots.append(slot)
        outputs = self.outputs
        return values[outputs[0]] if len(outputs) == 1 else tuple(values[place] for place in outputs)

    def run(self, slots: list[Any]) -> None:
        if self.is_direct:
            self.executable.launch([slots[place] for place in self.launch_places], self.stream())
        elif self.is_staged:
            self._run_staged(slots)
        else:
            buffers = {arg.name: Buffer(slots[place], nbytes) for arg, place, nbytes in self.arrays}
            self.executable.run(buffers, self._scalars(slots), self.stream())
        if self.waits:
            self.device.synchronize()

    def repeater(self, slots: list[Any]) -> Callable[[], None]:
        """Runs these very slots again and again, at the least cost."""
        if not self.is_direct or self.waits:
            return lambda: self.run(slots)
        launches, stream = self.executable.bound([slots[place] for place in self.launch_places]), self.stream

        def repeat() -> None:
            for launcher, arguments in launches:
                launcher(arguments, stream())

        return repeat

    def _scalars(self, slots: Sequence[Any]) -> dict[str, Number]:
        return {name: slots[place] for name, place, _ in self.loose}

    def _run_staged(self, slots: Sequence[Any]) -> None:
        device, buffers = self.device, {}
        on_host: list[tuple[Argument, memoryview]] = []
        with ExitStack() as cleanup:
            for arg, place, nbytes in self.arrays:
                if isinstance(slots[place], Buffer):
                    buffers[arg.name] = slots[place].view(0, nbytes)
                    continue
                buffers[arg.name] = device.allocate(nbytes)
                cleanup.callback(device.free, buffers[arg.name])
                if nbytes:
                    on_host.append(
                        (arg, memoryview((ctypes.c_ubyte * nbytes).from_address(slots[place])).cast("B"))
                    )
            for arg, memory in on_host:
                if arg.is_input:
                    device.upload(buffers[arg.name], memory)
            self.executable.run(buffers, self._scalars(slots))
            for arg, memory in on_host:
                if arg.is_output:
                    device.download(buffers[arg.name], memory)


def _with_address(make: Callable[[], Any]) -> Callable[[], tuple[Any, Any]]:
    def made() -> tuple[Any, int]:
        array = make()
        return array, (kind_of(array) or NUMPY).glance(array)[0]

    return made


def _storing(
    name: str, read: Callable[[Any], Number], declared: str, compiled: str | None
) -> Callable[[Any], Number]:
    """From a caller's number, through the spec's dtype, to what a launcher packs."""
    if compiled is None or (compiled == declared and compiled not in ("f16", "bf16")):
        return read
    narrow, store = scalar_reader(name, compiled), DTYPES[compiled].to_storage
    return lambda value: store(narrow(read(value)))
