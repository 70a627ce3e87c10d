"""A kernel's records and its tables in the core, which calls back here for all that it does only once."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from kbuild.backends.devices import Buffer
from kbuild.core import forks
from kbuild.core.dtypes import DTYPES, Number
from kbuild.core.errors import ArgumentError, Unavailable
from kbuild.core.manifest import Variant
from kbuild.runtime import arguments
from kbuild.runtime.arrays import NUMPY
from kbuild.runtime.catalog import Catalog
from kbuild.runtime.devices import Devices
from kbuild.runtime.dlpack import Place
from kbuild.runtime.extension import core
from kbuild.runtime.selection import Probed, Selection
from kbuild.runtime.sites import Site
from kbuild.runtime.tables import Tables, words


class Stage(IntEnum):
    """How far a call is prepared."""

    CASE = 0
    SHAPES = 1
    VARIANT = 2
    OUTPUTS = 3


class Call(NamedTuple):
    """What the core made of a call, as far as it went."""

    variants: Sequence[Variant]
    """Those of the call's dtypes and specialisation, on every target."""
    dtypes: dict[str, str]
    """Of each argument."""
    values: dict[str, Number]
    """The sizes, scalars and specialisation, and whether each optional array is given."""
    shapes: dict[str, tuple[int, ...]]
    """Of each array but the optional ones that were left out."""
    arrays: dict[str, Any]
    selection: Selection | None


class Dispatcher:
    def __init__(self, name: str, catalog: Catalog, devices: Devices) -> None:
        self.name, self._devices, self._catalog = name, devices, catalog
        self.record = catalog.record(name)
        self._names: dict[tuple[object, ...], tuple[str, ...]] = {}

    @cached_property
    def usable(self) -> list[Variant]:
        if usable := [variant for variant in self.record.every_variant if variant.is_usable]:
            return usable
        reason = next((f": {variant.reason}" for variant in self.record.variants if variant.reason), "")
        raise Unavailable(f"{self._catalog.origin} has no usable variant of '{self.name}'{reason}")

    @cached_property
    def tables(self) -> Tables:
        return Tables(self.record.signature, self.usable)

    @cached_property
    def kernel(self) -> "core.Kernel":
        return core.open_kernel(self.tables.of_kernel())

    @cached_property
    def probed(self) -> Probed:
        return self._catalog.probed(self.record)

    def names(self, positional: int, keywords: Collection[str]) -> tuple[str, ...]:
        if (key := (positional, *keywords)) not in self._names:
            self._names[key] = arguments.arrange(
                self.record.signature, self.tables.types, positional, list(keywords)
            )
        return self._names[key]

    def prepare(self, given: Mapping[str, Any], stage: Stage) -> "core.Call":
        return core.prepare(self.kernel, self, (), dict(given), stage)

    def describe(self, prepared: "core.Call") -> Call:
        case, values, shapes, arrays, selection = core.describe(prepared)

        def named(names: Sequence[str], items: Sequence[Any]) -> dict[str, Any]:
            return {name: one for name, one in zip(names, items, strict=True) if one is not None}

        tables = self.tables
        return Call(
            tables.cases[case],
            tables.dtypes(case),
            named(tables.values, values),
            named(tables.arrays, shapes),
            named(tables.arrays, arrays),
            selection,
        )

    def examine(self, given: Mapping[str, Any], stage: Stage) -> Call:
        return self.describe(self.prepare(given, stage))

    # The core calls the rest.

    def slots(self, positional: int, keywords: Collection[str]) -> bytes:
        order = [*self.tables.arrays, *self.tables.stated, *self.tables.types]
        return words(*map(order.index, self.names(positional, keywords)))

    number = staticmethod(arguments.read_number)

    def adopt(self, name: str, value: object) -> tuple[Buffer, Any, int, int]:
        try:
            buffer = self._devices.adopt(value)
        except ArgumentError as error:
            raise ArgumentError(f"'{name}': {error}") from None
        if buffer is None:
            raise ArgumentError(f"'{name}' takes a NumPy or DLPack array, not {type(value).__name__}")
        return buffer, buffer.handle, buffer.offset, buffer.nbytes

    def allocate(self, site: Site, shape: tuple[int, ...], dtype: str) -> Any:
        """An output of a call that has no array to take a kind from."""
        if self._devices.is_callers_own:
            return self._devices.new_buffer(site.device, math.prod(shape) * DTYPES[dtype].size_bytes)
        return NUMPY.allocate(None, shape, dtype)

    def site(self, case: int, place: Place, turn: int, array: str, driver_said: str | None) -> Site:
        """The device to try at that turn, for a call whose first array has that name and place."""
        variants, seen = self.tables.cases[case], list[str]()
        with forks.setup_lock:
            if device := next(islice(self._devices.for_call(place, variants, array, seen), turn, None), None):
                is_staged = self._devices.stages(device, place)
                return Site(self.tables, case, self.probed, device, self._devices, self._catalog, is_staged)
        raise Unavailable("\n".join(self._mismatch(variants, [*seen, *filter(None, [driver_said])])))

    def _mismatch(self, variants: Sequence[Variant], seen: Sequence[str]) -> Iterator[str]:
        case = variants[0].case
        values = ", ".join(f"{name}={value}" for name, value in case)
        yield f"no variant of '{self.name}'{f' ({values})' if values else ''} can run here"
        yield f"  {self._catalog.origin} has: {', '.join(dict.fromkeys(one.target for one in variants))}"
        yield f"  this machine has: {'; '.join(seen) or 'no device for any of them'}"
        records = [self.record, *(record for _, record in self.probed)]
        refused = (one for record in records for one in record.variants if one.case == case and one.reason)
        for target, one in {one.target: one for one in refused}.items():
            yield f"  on {target}, {one.entrypoint_name} is {one.status}: {one.reason}"
