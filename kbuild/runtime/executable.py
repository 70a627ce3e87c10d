"""One variant, loaded on a device and worked out for one set of sizes. Probing launches through it too."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from kbuild.backends.devices import Buffer, Device, Launcher
from kbuild.backends.shared.devices.packing import plan_of
from kbuild.core.dtypes import Number
from kbuild.core.manifest import Variant
from kbuild.core.plan import Param, Schedule

Pick = Callable[[list[Any]], Sequence[Any]]


def _picker(places: Sequence[int]) -> Pick:
    if len(places) > 1:
        return itemgetter(*places)
    return lambda values: [values[place] for place in places]


def _of_one(function: Callable[[Any, int], None], place: int) -> Launcher:
    return lambda values, stream: function(values[place], stream)


class Executable:
    def __init__(
        self, device: Device, module: Any, variant: Variant, schedule: Schedule, per_call: Sequence[str] = ()
    ) -> None:
        """`per_call` names the scalars that each run gives anew. The others are the schedule's."""
        self.device, self.schedule = device, schedule
        params = plan_of(variant).params
        self.open_params: tuple[Param, ...] = tuple(
            one for one in params if one.kind != "scalar" or one.name in per_call
        )
        fixed = [param for param in params if param not in self.open_params]
        places = [(*self.open_params, *fixed).index(param) for param in params]
        self._in_order = _picker(places)
        self._fixed_count = len(fixed)
        self._launches = [
            (device.launcher(module, variant, dispatch), [dispatch.scalars[param.name] for param in fixed])
            for dispatch in schedule.dispatches
        ]
        # A copy is queued as a launch is, so that every way of launching does it.
        arrays = [param.name for param in params]
        unread: list[Number] = [0] * len(fixed)
        self._launches[:0] = [
            (_of_one(device.copier(module, symbol, nbytes), arrays.index(name)), unread)
            for name, symbol, nbytes in schedule.copies
        ]
        self.is_only_launches = not (schedule.scratch_bytes or schedule.fills)

    def launch(self, arguments: list[Any], stream: int) -> None:
        """Just the launches, given what a launcher takes for each of `open_params`."""
        with self.device.gathering():
            for launcher, fixed in self._launches:
                launcher(self._in_order(arguments + fixed), stream)

    def launches_from(self, places: Mapping[str, int], length: int) -> list[tuple[Launcher, Pick, list[Any]]]:
        """For a caller that has each of `open_params` at its place in a list of that length.

        A launch is `launcher(pick(that_list + fixed), stream)`.
        """
        sources = [places[param.name] for param in self.open_params]
        sources += range(length, length + self._fixed_count)
        pick = _picker(self._in_order(sources))
        return [(launcher, pick, fixed) for launcher, fixed in self._launches]

    def argument(self, arrays: Mapping[str, Buffer], name: str) -> Any:
        """An optional array that was left out is not among `arrays`."""
        return self.device.argument(arrays[name]) if name in arrays else self.device.absent()

    def run(self, arrays: Mapping[str, Buffer], scalars: Mapping[str, Number], stream: int = 0) -> None:
        """The whole schedule. Scratch that is not among `arrays` lasts for this run."""
        device, scratch = self.device, {}
        try:
            for name, nbytes in self.schedule.scratch_bytes.items():
                if name not in arrays:
                    scratch[name] = device.allocate(nbytes, stream)
            buffers = {**arrays, **scratch}
            for name, element, count in self.schedule.fills:
                device.fill(buffers[name].view(0, count * len(element)), element, stream)
            arguments = [
                scalars[one.name] if one.kind == "scalar" else self.argument(buffers, one.name)
                for one in self.open_params
            ]
            self.launch(arguments, stream)
        finally:
            for buffer in scratch.values():
                device.free(buffer, stream)
