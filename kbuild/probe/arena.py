"""A problem's arrays on a device, each between guard zones and beside a pristine copy."""

import itertools
from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from kbuild.backends.devices import VIEW_ALIGNMENT_BYTES, Buffer
from kbuild.core.dtypes import DTYPES
from kbuild.core.records import frozen
from kbuild.probe.bench import Bench, as_bytes
from kbuild.probe.problems import Array, Problem
from kbuild.runtime.executable import Executable

GUARD_BYTES = VIEW_ALIGNMENT_BYTES
# Repeated, this byte is an ordinary number in every dtype, so a stray `y[n] += x[n]` changes it, as it
# would not change a NaN. Each array adds its position, so that a stray copy shows too.
GUARD_BYTE = 0x42
# Around positive inputs the guards are negative, so that a minimum that reads past the end shows.
SIGN_BIT = 0x80
# Arrays smaller than this travel whole, in less time than a fill or a comparison takes to launch.
SMALL_BYTES = 1 << 20


def poison_byte(dtype: str, inputs: str) -> int:
    """Repeated, a NaN that no arithmetic makes, or an unlikely integer.

    A maximum or minimum passes over NaN. So inputs of one sign get the far end of the range instead.
    """
    if inputs == "negative":
        return 0x7B
    if inputs == "positive":
        return 0 if DTYPES[dtype].kind == "unsigned" else 0xFB
    return 0xFF if DTYPES[dtype].is_float else 0xA5


@frozen
class Guarded:
    """Memory for `nbytes` of data, with a guard zone before and at least one after."""

    whole: Buffer
    nbytes: int
    guard_byte: int

    @staticmethod
    def whole_bytes(nbytes: int) -> int:
        return (nbytes // GUARD_BYTES + 3) * GUARD_BYTES

    @property
    def data(self) -> Buffer:
        return self.whole.view(GUARD_BYTES, self.nbytes)

    @property
    def bulk_bytes(self) -> int:
        """The data that ends where a view may start. The rest travels with the guard after it."""
        return self.nbytes // GUARD_BYTES * GUARD_BYTES

    @property
    def tail(self) -> Buffer:
        return self.whole.view(GUARD_BYTES + self.bulk_bytes, 2 * GUARD_BYTES)

    def write(self, bench: Bench, content: Array | int) -> None:
        """Sets the guards, and the data from an array or to one repeated byte."""
        if self.nbytes < SMALL_BYTES:
            whole = np.full(self.whole.nbytes, self.guard_byte, np.uint8)
            whole[GUARD_BYTES:][: self.nbytes] = content if isinstance(content, int) else as_bytes(content)
            bench.device.upload(self.whole, whole.data)
            return
        device, bulk = bench.device, self.whole.view(GUARD_BYTES, self.bulk_bytes)
        tail = np.full(self.tail.nbytes, self.guard_byte, np.uint8)
        device.upload(self.whole.view(0, GUARD_BYTES), tail[:GUARD_BYTES].data)
        if isinstance(content, int):
            device.fill(bulk, bytes([content] * 4))
            tail[: self.nbytes - self.bulk_bytes] = content
        else:
            device.upload(bulk, as_bytes(content)[: self.bulk_bytes])
            tail[: self.nbytes - self.bulk_bytes] = as_bytes(content)[self.bulk_bytes :]
        device.upload(self.tail, tail.data)

    def zones(self, whole: Array) -> tuple[Array, Array]:
        return whole[:GUARD_BYTES], whole[GUARD_BYTES + self.bulk_bytes :]

    def breach(self, before: Array, tail: Array) -> int | None:
        """The offset from the data's start of a guard byte that changed, given the two zones' bytes."""
        after = tail[self.nbytes - self.bulk_bytes :]
        if (changed := np.flatnonzero(after != self.guard_byte)).size:
            return self.nbytes + int(changed[0])
        if (changed := np.flatnonzero(before != self.guard_byte)).size:
            return int(changed[-1]) - GUARD_BYTES
        return None


class Arena:
    def __init__(
        self, bench: Bench, problem: Problem, inputs: Mapping[str, Array], memory: ExitStack
    ) -> None:
        self.bench, self.problem, self.inputs, self.memory = bench, problem, inputs, memory
        self.live: dict[str, Guarded] = {}
        self.pristine: dict[str, Guarded] = {}
        self._scratch: dict[tuple[str, int], Guarded] = {}
        self._staging: Buffer | None = None
        self.given = {name: one.flatten() for name, one in inputs.items() if one.nbytes < SMALL_BYTES}
        """The host's copies of the inputs, as far as it has them."""
        for position, arg in enumerate(problem.arrays):
            self.live[arg.name] = self.guarded(problem.nbytes(arg), position)
            self.pristine[arg.name] = self.guarded(problem.nbytes(arg), position)
            content = inputs[arg.name] if arg.is_input else poison_byte(arg.dtype, problem.inputs)
            self.pristine[arg.name].write(bench, content)
        self.restore(*self.live)

    def guarded(self, nbytes: int, position: int) -> Guarded:
        whole = self.memory.enter_context(self.bench.buffer(Guarded.whole_bytes(nbytes)))
        sign = SIGN_BIT if self.problem.inputs == "positive" else 0
        return Guarded(whole, nbytes, sign + GUARD_BYTE + position % 8)

    def restore(self, *names: str) -> None:
        with self.bench.device.gathering():
            for name in names:
                self.bench.device.copy(self.live[name].whole, self.pristine[name].whole)

    def scratch(self, executable: Executable) -> dict[str, Guarded]:
        for key in executable.schedule.scratch_bytes.items():
            if key not in self._scratch:
                self._scratch[key] = self.guarded(key[1], len(self.live))
        return {key[0]: self._scratch[key] for key in executable.schedule.scratch_bytes.items()}

    def buffers(self, executable: Executable) -> dict[str, Buffer]:
        return {name: guarded.data for name, guarded in (self.live | self.scratch(executable)).items()}

    def refreshed(self, executable: Executable) -> dict[str, Buffer]:
        """The buffers, with outputs and scratch poisoned, and every input as it was at first."""
        for guarded in self.scratch(executable).values():
            guarded.write(self.bench, poison_byte("f32", self.problem.inputs))
        self.restore(*self.live)
        return self.buffers(executable)

    def run_afresh(self, executable: Executable) -> None:
        with self.bench.device.gathering():
            executable.run(self.refreshed(executable))

    def small_arrays(self, executable: Executable) -> dict[str, Array]:
        """The bytes of each, with its guards. They come in one transfer, since each waits for the device."""
        every = self.live | self.scratch(executable)
        small = {name: one.whole for name, one in every.items() if one.nbytes < SMALL_BYTES}
        *starts, total = itertools.accumulate((one.nbytes for one in small.values()), initial=0)
        if self._staging is None or self._staging.nbytes < total:
            self._staging = self.memory.enter_context(self.bench.buffer(total))
        with self.bench.device.gathering():
            for start, whole in zip(starts, small.values(), strict=True):
                self.bench.device.copy(self._staging.view(start, whole.nbytes), whole)
        return dict(
            zip(small, np.split(self.bench.read(self._staging.view(0, total)), starts[1:]), strict=False)
        )
