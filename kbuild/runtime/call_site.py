"""Calls that are written alike, with the same keywords and types, and what was prepared for them.

The full check costs a hundred launches, so it runs once for each layout. A later call only shows, by a
cheap key of each array, that its layout is one that passed.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from kbuild.core import forks
from kbuild.core.errors import ArgumentError
from kbuild.runtime.arrays import Keyed, is_compiling, is_tensor, is_traced, kind_of
from kbuild.runtime.call import arrange
from kbuild.runtime.dispatch import Dispatcher
from kbuild.runtime.fast_path import FastPath, Writer
from kbuild.runtime.prepared import Prepared

if TYPE_CHECKING:
    from kbuild.runtime.torch_state import Tensors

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
        self.tensors: Tensors | None = None
        if places := [place for place, value in enumerate(values) if is_tensor(value)]:
            from kbuild.runtime import torch_state

            outputs = [arg.name for arg in signature.arrays if arg.is_output]
            self.tensors = torch_state.Tensors(signature.name, self.names, places, outputs)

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
        tensors, writer = self.tensors, Writer()
        if tensors is None or tensors.places != list(arrays) or tensors.are_intercepted(values):
            return None
        writer.take_arguments(len(self.names), self._keywords)
        tensors.write_guard(writer, values)
        name = writer.name
        for place, value in enumerate(values[: len(self.names)]):
            if place in arrays:
                tensors.write_address(writer, place, value, self._alignment_mask)
                continue
            writer.decline_if(f"type(value{place}) is not {name(type(value))}")
            if place in self._constants and value is not None:
                if type(value) not in (int, float, str):
                    return None
                writer.decline_if(f"{name(_frozen)}(value{place}) != {name(_frozen(value))}")
        result = prepared.write(writer)
        tensors.write_marks(writer)
        return FastPath(writer.finish(result))

    def repeater(
        self,
        prepared: Prepared,
        values: Sequence[Any],
        slots: list[Any],
        result: Any,
        plain: Callable[[], Any],
    ) -> Callable[[], Any]:
        """Runs these very slots at the least cost, or makes the `plain` call where more has to be done."""
        writer = Writer(otherwise=plain)
        writer.decline_if(f"{writer.name(self.tensors.is_compiling if self.tensors else is_compiling)}()")
        if self.tensors:
            for place in self.tensors.places:
                writer.add(f"value{place} = {writer.name(values[place])}")
            self.tensors.write_guard(writer, values)
        prepared.write_repeat(writer, slots)
        if self.tensors:
            self.tensors.write_marks(writer)
        return writer.finish(writer.name(result))

    def _prepare(self, key: Hashable, values: Sequence[Any]) -> Prepared:
        call = self._dispatcher.examine(dict(zip(self.names, values, strict=True)))
        with forks.setup_lock:
            chosen = self._dispatcher.select(call)
        prepared = Prepared(call, self.names, *chosen, self._dispatcher.devices)
        with forks.setup_lock:
            if len(self._prepared) >= MAX_PREPARED:
                del self._prepared[next(iter(self._prepared))]
            self._prepared[key] = prepared
        return prepared


def number_in(value: Any) -> Any:
    return value.item() if hasattr(value, "item") and not isinstance(value, type) else value


def _frozen(value: Any) -> Hashable:
    """A tensor that holds a number may change, and 0.0 equals -0.0, so neither can be a key as it is."""
    if type(value) is int:
        return value
    return repr(number_in(value))
