"""Calls that are written alike, with the same keywords and types, and what was prepared for them.

The full check costs a hundred launches, so it runs once for each layout. A later call only shows, by a
cheap key of each array, that its layout is one that passed.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from kbuild.core.errors import ArgumentError
from kbuild.runtime.arrays import Keyed, is_traced, kind_of
from kbuild.runtime.call import arrange
from kbuild.runtime.dispatch import Dispatcher
from kbuild.runtime.fast_path import FastPath, Writer, listed
from kbuild.runtime.prepared import Prepared

# Layouts remembered for each site. An application with ever new sizes must not grow without bound.
MAX_PREPARED = 4096


class CallSite:
    def __init__(self, dispatcher: Dispatcher, values: Sequence[Any], keywords: Sequence[str]) -> None:
        signature = dispatcher.record.signature
        type_names = list(dispatcher.usable[0].dtypes)
        self.names = arrange(signature, type_names, len(values) - len(keywords), keywords)
        self._keywords = keywords
        self.is_traced = any(map(is_traced, values))
        self._dispatcher, self._alignment_mask = dispatcher, dispatcher.alignment_bytes - 1
        arrays = {arg.name for arg in signature.arrays}
        passing = {arg.name for arg in signature.scalars} - dispatcher.host_scalars
        self._arrays = [
            (place, self._key_reader(values[place]))
            for place, name in enumerate(self.names)
            if name in arrays and values[place] is not None
        ]
        self._constants = [place for place, name in enumerate(self.names) if name not in arrays | passing]
        self._prepared: dict[Hashable, Prepared] = {}
        self._lock = threading.Lock()

    def _key_reader(self, value: object) -> Callable[[Any, int], Keyed]:
        return kind.cache_key if (kind := kind_of(value)) else self._buffer_key

    def _buffer_key(self, value: object, _mask: int) -> Keyed:
        if (buffer := self._dispatcher.devices.adopt(value)) is None:
            raise ArgumentError(f"a {type(value).__name__} is not an array")
        return buffer, (buffer.nbytes,)

    def find(self, values: list[Any]) -> tuple[Prepared, list[Any]]:
        """Also gives the values with each array's address in its place."""
        slots, mask = values.copy(), self._alignment_mask
        key: tuple[Hashable, ...] = ()
        try:
            for place, read_key in self._arrays:
                slots[place], layout = read_key(values[place], mask)
                key += layout
            for place in self._constants:
                key += (_frozen(values[place]),)
        except Exception:
            # Frameworks raise all sorts. The full check meets the same trouble, and names the argument.
            self._dispatcher.examine(dict(zip(self.names, values, strict=True)))
            raise
        return self._prepared.get(key) or self._prepare(key, values), slots

    def fast_path(self, prepared: Prepared, values: Sequence[Any]) -> FastPath | None:
        """For a call that has just run. Only a layout that comes a second time is worth one."""
        prepared.calls += 1
        if prepared.calls == 2 and prepared.has_few_launches:
            prepared.fast_path = self._write_fast_path(prepared, values)
        return prepared.fast_path

    def _write_fast_path(self, prepared: Prepared, values: Sequence[Any]) -> FastPath | None:
        arrays = {place: values[place] for place, _ in self._arrays}
        kind = next(map(kind_of, arrays.values()), None)
        if kind is None or (guard := kind.guard(list(arrays.values()))) is None:
            return None
        writer = Writer(len(self.names), self._keywords)
        name = writer.name
        writer.decline_if(f"not {name(guard.are_alike)}{listed(f'value{place}' for place in arrays)}")
        for place, value in enumerate(values[: len(self.names)]):
            if place in arrays:
                offset = guard.address_of(value) & self._alignment_mask
                writer.add(f"slot{place} = {name(guard.address_of)}(value{place})")
                writer.decline_if(f"slot{place} & {name(self._alignment_mask)} != {name(offset)}")
            elif value is None:
                writer.decline_if(f"value{place} is not None")
            elif place in self._constants:
                if type(value) not in (int, float, str):
                    return None
                writer.decline_if(f"type(value{place}) is not {name(type(value))}")
                writer.decline_if(f"{name(_frozen)}(value{place}) != {name(_frozen(value))}")
        prepared.write(writer)
        return writer.finish()

    def _prepare(self, key: Hashable, values: Sequence[Any]) -> Prepared:
        call = self._dispatcher.examine(dict(zip(self.names, values, strict=True)))
        prepared = Prepared(call, self.names, *self._dispatcher.select(call), self._dispatcher.devices)
        with self._lock:
            if len(self._prepared) >= MAX_PREPARED:
                del self._prepared[next(iter(self._prepared))]
            self._prepared[key] = prepared
        return prepared


def _frozen(value: Any) -> Hashable:
    """A tensor that holds a number may change, and 0.0 equals -0.0, so neither can be a key as it is."""
    if type(value) is int:
        return value
    return repr(value.item() if hasattr(value, "item") and not isinstance(value, type) else value)
