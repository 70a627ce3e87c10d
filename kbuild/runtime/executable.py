"""One variant, loaded on a device and worked out for one call, which Python launches. Probing uses it too."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from kbuild.backends.devices import Buffer, Device, Launcher, Step
from kbuild.backends.shared.devices.packing import plan_of
from kbuild.core.dtypes import Number
from kbuild.core.manifest import Variant
from kbuild.core.plan import Dispatch, Param, Schedule


def _picker(places: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(places) > 1:
        return itemgetter(*places)
    return lambda values: [values[place] for place in places]


def _of_one(function: Callable[[Any, int], None], place: int) -> Launcher:
    return lambda values, stream: function(values[place], stream)


class Executable:
    def __init__(
        self,
        device: Device,
        module: Any,
        variant: Variant,
        schedule: Schedule,
        launcher: Callable[[Any, Variant, Dispatch], Launcher] | None = None,
    ) -> None:
        """`launcher` stands in for the device's own, and may remember what that gave."""
        self.device, self.schedule = device, schedule
        params = plan_of(variant).params
        self.array_params: tuple[Param, ...] = tuple(one for one in params if one.kind != "scalar")
        scalars = [one for one in params if one.kind == "scalar"]
        names = {one.name: place for place, one in enumerate((*self.array_params, *scalars))}
        self._in_order = _picker([names[one.name] for one in params])
        self._launches = [
            (
                (launcher or device.launcher)(module, variant, dispatch),
                [dispatch.scalars[one.name] for one in scalars],
            )
            for dispatch in schedule.dispatches
        ]
        # A copy is queued as a launch is, so that every way of launching does it.
        unread: list[Number] = [0] * len(scalars)
        self._launches[:0] = [
            (_of_one(device.copier(module, symbol, nbytes), [one.name for one in params].index(name)), unread)
            for name, symbol, nbytes in schedule.copies
        ]

    def launch(self, arguments: list[Any], stream: int) -> None:
        """Just the launches, given what a launcher takes for each of `array_params`."""
        with self.device.gathering():
            for launcher, scalars in self._launches:
                launcher(self._in_order(arguments + scalars), stream)

    def arguments(self, arrays: Mapping[str, Buffer]) -> list[Any]:
        """An optional array that was left out is not among `arrays`."""
        device = self.device
        return [
            device.argument(arrays[one.name]) if one.name in arrays else device.absent()
            for one in self.array_params
        ]

    def steps(self, buffers: Mapping[str, Buffer]) -> list[Step]:
        """The whole schedule, to be recorded. Its scratch is among the buffers."""
        arguments = self.arguments(buffers)
        fills: list[Step] = [
            (self._fill, (buffers[name].view(0, count * len(element)), element))
            for name, element, count in self.schedule.fills
        ]
        return fills + [(launcher, self._in_order(arguments + rest)) for launcher, rest in self._launches]

    def _fill(self, values: Sequence[Any], stream: int) -> None:
        self.device.fill(values[0], values[1], stream)

    def run(self, arrays: Mapping[str, Buffer], stream: int = 0) -> None:
        """The whole schedule. Scratch that is not among `arrays` lasts for this run."""
        device, scratch = self.device, {}
        try:
            for name, nbytes in self.schedule.scratch_bytes.items():
                if name not in arrays:
                    scratch[name] = device.allocate(nbytes, stream)
            buffers = {**arrays, **scratch}
            for name, element, count in self.schedule.fills:
                device.fill(buffers[name].view(0, count * len(element)), element, stream)
            self.launch(self.arguments(buffers), stream)
        finally:
            for buffer in scratch.values():
                device.free(buffer, stream)
