"""Says what a run did wrong: its results, a write out of bounds, or a change to an input."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from kbuild.backends.devices import Buffer
from kbuild.core.dtypes import DTYPES
from kbuild.core.manifest import Variant
from kbuild.core.signature import Argument
from kbuild.probe.arena import GUARD_BYTES, Arena, Guarded, poison_byte
from kbuild.probe.bench import as_bytes
from kbuild.probe.problems import Array
from kbuild.probe.tolerance import Tolerance
from kbuild.probe.wanted import Wanted
from kbuild.runtime.executable import Executable

EXACT = Tolerance(0, 0)
WRONG_RESULT = "wrong result"
# A message shows a hard input whole, if it has no more elements than this.
SHOWN_ELEMENTS = 16


def is_poison(values: Array, dtype: str, inputs: str) -> Array:
    """Which elements still hold the poison. Where that is 0, nothing tells them from results."""
    size, poison = DTYPES[dtype].size_bytes, poison_byte(dtype, inputs)
    bits = np.asarray(as_bytes(values)).view(f"u{size}")
    return np.asarray(
        bits == int.from_bytes(bytes([poison] * size)) if poison else np.zeros(bits.shape, bool)
    )


class RunChecker:
    """Checks the runs in one arena. With no `wanted`, it looks only at what a kernel must not touch."""

    def __init__(
        self, arena: Arena, wanted: Wanted | None = None, tolerances: Mapping[str, Tolerance] | None = None
    ) -> None:
        self.arena, self.bench, self.problem = arena, arena.bench, arena.problem
        self.wanted, self.tolerances = wanted or Wanted("unverified", {}), tolerances or {}
        self._on_device: dict[str, Guarded] = {}

    @cached_property
    def _comparers(self) -> dict[str, Variant]:
        return {variant.dtypes["T"]: variant for variant in self.bench.probes("compare")}

    @cached_property
    def _flag(self) -> Buffer:
        return self.arena.memory.enter_context(self.bench.buffer(4))

    def fault(self, executable: Executable) -> str | None:
        small = self.arena.small_arrays(executable)
        for name, guarded in self.arena.scratch(executable).items():
            offset = guarded.breach(*guarded.zones(small[name])) if name in small else self._breach(guarded)
            if offset is not None:
                return self._out_of_bounds(f"byte {offset} of '{name}', which has {guarded.nbytes}")
        wrong = None
        for arg in self.problem.arrays:
            live = self.arena.live[arg.name]
            if arg.name not in small and self._is_right_on_device(arg):
                continue
            whole = small[arg.name] if arg.name in small else self.bench.read(live.whole)
            if (offset := live.breach(*live.zones(whole))) is not None:
                size = DTYPES[arg.dtype].size_bytes
                return self._out_of_bounds(f"{arg.name}[{offset // size}], of {live.nbytes // size} elements")
            got = whole[GUARD_BYTES : GUARD_BYTES + live.nbytes].view(DTYPES[arg.dtype].numpy())
            wrong = wrong or (self._wrong(arg, got) if arg.is_output else self._changed(arg, got))
        return wrong

    def outputs(self) -> dict[str, Array]:
        return {
            arg.name: self.bench.read(
                self.arena.live[arg.name].data, DTYPES[arg.dtype].numpy(), self.problem.shapes[arg.name]
            )
            for arg in self.problem.arrays
            if arg.is_output
        }

    def _out_of_bounds(self, where: str) -> str:
        return f"it writes out of bounds at {self.problem}: {where}"

    def _breach(self, guarded: Guarded) -> int | None:
        before = self.bench.read(guarded.whole.view(0, GUARD_BYTES))
        return guarded.breach(before, self.bench.read(guarded.tail))

    def given(self, arg: Argument) -> Array:
        """An input's elements, as each run gets them."""
        if arg.name not in self.arena.given:
            data = self.arena.pristine[arg.name].data
            self.arena.given[arg.name] = self.bench.read(data, DTYPES[arg.dtype].numpy())
        return self.arena.given[arg.name]

    def _changed(self, arg: Argument, got: Array) -> str | None:
        changed = np.flatnonzero(got.view(np.uint8) != self.given(arg).view(np.uint8))
        if not changed.size:
            return None
        place = self.problem.place(arg.name, changed[0] // got.itemsize)
        return f"it changes the `in` array at {self.problem}: {place}"

    def _wrong(self, arg: Argument, got: Array) -> str | None:
        if arg.name not in self.wanted.outputs:
            return None
        known = None
        if grid := self.wanted.grids.get(arg.name):
            if unwritten := self._unwritten(arg, got):
                return unwritten
            known = np.ravel_multi_index(np.ix_(*grid), self.problem.shapes[arg.name]).reshape(-1)
            got = got[known]
        places = self.wanted.wrong_places(arg.name, got, self.tolerances[arg.name])
        if not places.size:
            return None
        first, wanted = int(places[0]), self.wanted.outputs[arg.name].reshape(-1)
        is_poisoned = is_poison(got[first : first + 1], arg.dtype, self.problem.inputs)[0]
        note = " (never written)" if is_poisoned and not arg.is_input and not self.problem.is_hard else ""
        place = self.problem.place(arg.name, first if known is None else known[first])
        return (
            f"{WRONG_RESULT} at {self.problem}: {place}: got {got[first]!s}{note}, wanted {wanted[first]!s}; "
            f"{places.size:,} of {got.size:,} {'' if known is None else 'sampled '}elements differ"
            f"{''.join(self._inputs_beside(arg, first))}"
        )

    def _unwritten(self, arg: Argument, got: Array) -> str | None:
        """Outside a sample, only this can be told."""
        if arg.is_input or not DTYPES[arg.dtype].is_float or got.itemsize == 1:
            return None
        places = np.flatnonzero(is_poison(got, arg.dtype, self.problem.inputs))[:1]
        return next(
            (f"it never writes {self.problem.place(arg.name, at)} at {self.problem}" for at in places), None
        )

    def _inputs_beside(self, output: Argument, flat: int) -> Iterator[str]:
        """Hard inputs that are small, and of the others the element at the output's place."""
        for arg in (one for one in self.problem.arrays if one.is_input and self.problem.is_hard):
            values, shape = self.given(arg), self.problem.shapes[arg.name]
            if values.size <= SHOWN_ELEMENTS:
                listed = values.astype(str) if values.dtype.kind != "V" else values.astype("f4").astype(str)
                yield f"; {arg.name} = {listed.reshape(shape).tolist()}".replace("'", "")
            elif shape == self.problem.shapes[output.name]:
                yield f"; {self.problem.place(arg.name, flat)} = {values[flat]!s}"

    def _is_right_on_device(self, arg: Argument) -> bool:
        """False also where the device cannot tell. The host then looks, and its word is final."""
        live = self.arena.live[arg.name]
        if not arg.is_output:
            return self._are_close("u32", live.whole, self.arena.pristine[arg.name].whole, EXACT)
        if arg.name not in self.wanted.outputs:
            return self._breach(live) is None
        if arg.name in self.wanted.grids:
            return False
        if arg.name not in self._on_device:
            copy = self.arena.guarded(live.nbytes, 0)
            self._on_device[arg.name] = replace(copy, guard_byte=live.guard_byte)
            self._on_device[arg.name].write(self.bench, self.wanted.outputs[arg.name])
        wanted = self._on_device[arg.name]
        if not (DTYPES[arg.dtype].is_float and arg.dtype in self._comparers):
            return self._are_close("u32", live.whole, wanted.whole, EXACT)
        tolerance = self.tolerances[arg.name]
        return self._breach(live) is None and self._are_close(arg.dtype, live.data, wanted.data, tolerance)

    def _are_close(self, dtype: str, got: Buffer, wanted: Buffer, tolerance: Tolerance) -> bool:
        if dtype not in self._comparers:
            return False
        values = {"n": got.nbytes // DTYPES[dtype].size_bytes, "rtol": tolerance.rtol, "atol": tolerance.atol}
        comparer = self.bench.executable(self._comparers[dtype], values)
        comparer.run({"got": got, "wanted": wanted, "differs": self._flag})
        return not self.bench.read(self._flag).any()
