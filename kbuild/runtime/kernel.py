"""A kernel as an application calls it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kbuild.backends.running import Device
from kbuild.core import plan as plans
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError, Unavailable
from kbuild.core.hardware import Target
from kbuild.core.manifest import Variant
from kbuild.core.signature import Signature
from kbuild.runtime.arrays import KINDS
from kbuild.runtime.call import Call, arrange, examine
from kbuild.runtime.catalog import Catalog
from kbuild.runtime.devices import Devices
from kbuild.runtime.executable import Executable, plan_of
from kbuild.runtime.prepared import Prepared
from kbuild.runtime.selection import Ranking, Selection, rank

# Layouts remembered for each kernel. An application with ever new sizes must not grow without bound.
MAX_PREPARED = 1024
# No variant asks for more alignment than a vector of sixteen 8-byte elements.
ALIGNMENT_MASK = 127

_ARRAY, _SCALAR, _CONSTANT = range(3)


class Kernel:
    def __init__(self, name: str, catalog: Catalog, devices: Devices) -> None:
        self.name, self._catalog, self._devices = name, catalog, devices
        self._record = catalog.record(name)
        self._usable = [variant for variant in self._record.variants if variant.is_usable]
        self._arrangements: dict[tuple[Any, ...], tuple[tuple[str, ...], tuple[int, ...]]] = {}
        self._prepared: dict[tuple[Any, ...], Prepared] = {}
        self._rankings: dict[tuple[Device, object], Ranking] = {}
        self._lock = threading.Lock()

    @property
    def signature(self) -> Signature:
        return self._record.signature

    @property
    def variants(self) -> tuple[Variant, ...]:
        return self._record.variants

    def __repr__(self) -> str:
        args = (
            f"{arg.name}: {arg.role} {arg.dtype}[{', '.join(arg.shape)}]"
            if arg.is_array
            else f"{arg.name}: {arg.dtype}"
            for arg in self.signature.args
        )
        return f"<kbuild.Kernel {self.name}({', '.join(args)})>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the best variant for these arguments, and returns the `out` and `inout` arrays."""
        prepared, slots, _, result = self._ready(args, kwargs)
        prepared.run(slots)
        return result

    def bind(self, /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        """Checks the arguments once. Each call of the result runs the kernel on those same arrays."""
        prepared, slots, values, result = self._ready(args, kwargs)
        repeat = prepared.repeater(slots)

        def bound(_keep_alive: object = values) -> Any:
            repeat()
            return result

        return bound

    def select(self, /, *args: Any, **kwargs: Any) -> Selection:
        """The variant that a call with these arguments would run."""
        try:
            names = self._arrange(args, kwargs)[0]
            return self._choose(self._examine(names, [*args, *kwargs.values()]))[1]
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from None

    def _ready(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Prepared, list[Any], list[Any], Any]:
        try:
            names, roles = self._arrangements.get((len(args), *kwargs)) or self._arrange(args, kwargs)
            values = [*args, *kwargs.values()]
            try:
                key, slots = self._glance(names, roles, values)
                prepared = self._prepared.get(key)
            except Exception:  # an array of a new type, or a bad one; the full check says which
                self._examine(names, values)
                key, slots = self._glance(names, roles, values)
                prepared = None
            if prepared is None or (prepared.pinned and not prepared.fits(values)):
                prepared = self._prepare(key, names, values)
            return prepared, slots, values, prepared.complete(values, slots)
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from None

    def _glance(
        self, names: tuple[str, ...], roles: tuple[int, ...], values: list[Any]
    ) -> tuple[tuple[Any, ...], list[Any]]:
        """The key of the call's layout, and its arrays' addresses."""
        key: list[Any] = [names]
        slots = values.copy()
        for place, role in enumerate(roles):
            if role == _SCALAR:
                continue
            value = values[place]
            if role == _CONSTANT or value is None:
                key.append(value)
            elif (kind := KINDS.get(type(value))) is not None:
                address, layout = kind.glance(value)
                slots[place] = address
                key += layout, address & ALIGNMENT_MASK, kind
            elif (buffer := self._devices.adopt(value)) is not None:
                slots[place] = buffer
                key.append(buffer.nbytes)
            else:
                raise KeyError(type(value))
        return tuple(key), slots

    def _arrange(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[str, ...], tuple[int, ...]]:
        if not self._usable:
            raise Unavailable(
                f"{self._catalog.origin} has no usable variant of '{self.name}'{self._first_reason()}"
            )
        signature = self.signature
        names = arrange(signature, list(self._usable[0].dtypes), len(args), list(kwargs))
        roles = {arg.name: _ARRAY for arg in signature.arrays} | {
            arg.name: _SCALAR for arg in signature.scalars
        }
        self._arrangements[len(args), *kwargs] = names, tuple(roles.get(name, _CONSTANT) for name in names)
        return self._arrangements[len(args), *kwargs]

    def _first_reason(self) -> str:
        return next((f": {variant.reason}" for variant in self.variants if variant.reason), "")

    def _examine(self, names: Sequence[str], values: Sequence[Any]) -> Call:
        return examine(
            self.signature, self._usable, dict(zip(names, values, strict=True)), self._devices.adopt
        )

    def _prepare(self, key: tuple[Any, ...], names: Sequence[str], values: Sequence[Any]) -> Prepared:
        call = self._examine(names, values)
        device, selection, schedule, consulted = self._choose(call)
        variant, scalars = selection.variant, [arg.name for arg in self.signature.scalars]
        for arg in self.signature.arrays:
            if (limit := device.info.max_buffer_bytes) and call.nbytes(arg.name) > limit:
                raise ArgumentError(
                    f"'{arg.name}' takes {call.nbytes(arg.name):,} bytes; the device's limit is {limit:,}"
                )
        with self._lock:
            module = self._devices.module(device, variant, self._catalog)
            executable = Executable(
                device, module, variant, schedule, [name for name in scalars if name not in consulted]
            )
            pinned = [name for name in scalars if name in consulted]
            prepared = Prepared(call, names, executable, pinned, self._devices.stages(device, call.place))
            if len(self._prepared) >= MAX_PREPARED:
                del self._prepared[next(iter(self._prepared))]
            self._prepared[key] = prepared
        return prepared

    def _choose(self, call: Call) -> tuple[Device, Selection, plans.Schedule, set[str]]:
        """Also gives the names that the plans tried so far read on the host."""
        sizes = {name: call.values[name] for name in self.signature.sizes}
        consulted: set[str] = set()
        refusals: list[str] = []
        seen: list[str] = []
        for device in self._devices.for_call(call, seen):
            for selection in self._ranking(device, call).for_sizes(sizes):
                plan = plan_of(selection.variant)
                consulted |= plans.names_used(plan)
                try:
                    self._check_alignment(call, plan, device)
                    return device, selection, plans.resolve(plan, call.values), consulted
                except ArgumentError as error:
                    refusals.append(str(error))
            if refusals:
                raise ArgumentError("; ".join(list(dict.fromkeys(refusals))[:3]))
        raise Unavailable("\n".join(self._mismatch(call, seen)))

    def _ranking(self, device: Device, call: Call) -> Ranking:
        if (key := (device, call.variants[0].case)) not in self._rankings:
            targets = {one.key: Target.parse(one.target) for one in call.variants}
            own = [one for one in call.variants if targets[one.key].backend == device.info.backend]
            preferences = {one.key: device.preference(targets[one.key].arch) for one in own}
            runnable = [one for one in own if preferences[one.key] is not None and not device.lacks(one)]
            probed = self._catalog.probed(self._record)
            self._rankings[key] = rank(
                runnable, device.info.hardware, probed, lambda one: preferences[one.key] or 0
            )
        return self._rankings[key]

    def _check_alignment(self, call: Call, plan: plans.Plan, device: Device) -> None:
        for name, one in call.passed.items():
            needed = plan.alignment_bytes.get(name, DTYPES[call.dtypes[name]].size_bytes)
            if one.buffer and -(-call.nbytes(name) // needed) * needed > one.buffer.nbytes:
                raise ArgumentError(f"the size of '{name}' is not a multiple of {needed} bytes")
            if (
                one.kind
                and not self._devices.stages(device, call.place)
                and one.kind.glance(one.value)[0] % needed
            ):
                raise ArgumentError(f"'{name}' is not aligned to {needed} bytes")

    def _mismatch(self, call: Call, seen: Sequence[str]) -> Iterator[str]:
        case = call.variants[0].case
        values = ", ".join(f"{name}={value}" for name, value in case)
        yield f"no variant of '{self.name}' ({values}) can run here"
        yield f"  {self._catalog.origin} has: {', '.join(dict.fromkeys(one.target for one in call.variants))}"
        yield f"  this machine has: {'; '.join(seen) or 'no device for any of them'}"
        records = [self._record, *(record for _, record in self._catalog.probed(self._record))]
        refused = (one for record in records for one in record.variants if one.case == case and one.reason)
        for target, one in {one.target: one for one in refused}.items():
            yield f"  on {target}, {one.entrypoint_name} is {one.status}: {one.reason}"
