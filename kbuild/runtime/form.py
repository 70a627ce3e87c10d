"""Calls that are written alike, with the same keywords and types, and what was prepared for them.

The full check costs a hundred launches, so it runs once for each layout. A later call only shows, by a
glance at each array, that its layout is one that passed.
"""

import threading
from collections.abc import Hashable, Sequence
from typing import Any

from kbuild.core.errors import ArgumentError
from kbuild.runtime.arrays import Glance, is_traced, kind_of
from kbuild.runtime.call import arrange
from kbuild.runtime.dispatch import Chooser
from kbuild.runtime.prepared import Prepared
from kbuild.runtime.shortcut import Shortcut, Writer, listed

# Layouts remembered for each form. An application with ever new sizes must not grow without bound.
MAX_PREPARED = 4096


class Form:
    def __init__(self, chooser: Chooser, values: Sequence[Any], keywords: Sequence[str]) -> None:
        signature = chooser.record.signature
        type_names = list(chooser.usable[0].dtypes)
        self.names = arrange(signature, type_names, len(values) - len(keywords), keywords)
        self._keywords = keywords
        self.is_traced = any(map(is_traced, values))
        self._chooser, self._alignment_mask = chooser, chooser.alignment_bytes - 1
        arrays = {arg.name for arg in signature.arrays}
        passing = {arg.name for arg in signature.scalars} - chooser.host_scalars
        self._arrays = [
            (place, self._glance_for(values[place]))
            for place, name in enumerate(self.names)
            if name in arrays and values[place] is not None
        ]
        self._constants = [place for place, name in enumerate(self.names) if name not in arrays | passing]
        self._prepared: dict[Hashable, Prepared] = {}
        self._lock = threading.Lock()

    def _glance_for(self, value: object) -> Glance:
        return kind.glance if (kind := kind_of(value)) else self._glance_at_buffer

    def _glance_at_buffer(self, value: object, _mask: int) -> tuple[Any, tuple[Hashable, ...]]:
        if (buffer := self._chooser.devices.adopt(value)) is None:
            raise ArgumentError(f"a {type(value).__name__} is not an array")
        return buffer, (buffer.nbytes,)

    def find(self, values: list[Any]) -> tuple[Prepared, list[Any]]:
        """Also gives the values with each array's address in its place."""
        slots, mask = values.copy(), self._alignment_mask
        key: tuple[Hashable, ...] = ()
        try:
            for place, glance in self._arrays:
                slots[place], layout = glance(values[place], mask)
                key += layout
            for place in self._constants:
                key += (_frozen(values[place]),)
        except Exception:
            # Frameworks raise all sorts. The full check meets the same trouble, and names the argument.
            self._chooser.examine(dict(zip(self.names, values, strict=True)))
            raise
        return self._prepared.get(key) or self._prepare(key, values), slots

    def shortcut(self, prepared: Prepared, values: Sequence[Any]) -> Shortcut | None:
        """For a call that has just run. Only a layout that comes a second time is worth one."""
        prepared.calls += 1
        if prepared.calls == 2 and prepared.has_few_launches:
            prepared.shortcut = self._write_shortcut(prepared, values)
        return prepared.shortcut

    def _write_shortcut(self, prepared: Prepared, values: Sequence[Any]) -> Shortcut | None:
        arrays = {place: values[place] for place, _ in self._arrays}
        kind = next(map(kind_of, arrays.values()), None)
        if kind is None or (recogniser := kind.recogniser(list(arrays.values()))) is None:
            return None
        writer = Writer(len(self.names), self._keywords)
        name = writer.name
        writer.decline_if(f"not {name(recogniser.are_alike)}{listed(f'value{place}' for place in arrays)}")
        for place, value in enumerate(values[: len(self.names)]):
            if place in arrays:
                offset = recogniser.address_of(value) & self._alignment_mask
                writer.add(f"slot{place} = {name(recogniser.address_of)}(value{place})")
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
        call = self._chooser.examine(dict(zip(self.names, values, strict=True)))
        prepared = Prepared(call, self.names, self._chooser.choose(call), self._chooser.devices)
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
