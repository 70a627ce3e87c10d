"""Takes a checked call to the device and the variant that run it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from kbuild.backends.devices import Device
from kbuild.backends.shared.devices.packing import plan_of
from kbuild.core import plan as plans
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError, DeviceError, Unavailable
from kbuild.core.hardware import Hardware, Target
from kbuild.core.manifest import KernelRecord, Variant
from kbuild.runtime.call import Call, examine
from kbuild.runtime.catalog import Catalog
from kbuild.runtime.devices import Devices
from kbuild.runtime.dlpack import ON_HOST
from kbuild.runtime.executable import Executable
from kbuild.runtime.selection import Ranking, Selection, rank, row_counts

# What every framework's allocator gives a new array: malloc's alignment on the host, and cudaMalloc's.
NEW_HOST_ALIGNMENT_BYTES, NEW_DEVICE_ALIGNMENT_BYTES = 16, 256
WIDEST_ELEMENT_BYTES = 8
# Variants mostly refuse a call for the same few reasons.
SHOWN_REFUSALS = 3


class Dispatcher:
    def __init__(self, name: str, catalog: Catalog, devices: Devices) -> None:
        self.name, self.devices, self._catalog = name, devices, catalog
        self.record = catalog.record(name)
        self._rankings: dict[tuple[Device, object], Ranking] = {}

    @cached_property
    def usable(self) -> list[Variant]:
        if usable := [variant for variant in self.record.variants if variant.is_usable]:
            return usable
        reason = next((f": {variant.reason}" for variant in self.record.variants if variant.reason), "")
        raise Unavailable(f"{self._catalog.origin} has no usable variant of '{self.name}'{reason}")

    @cached_property
    def alignment_bytes(self) -> int:
        """The most that any variant asks of an array."""
        needs = (size for variant in self.usable for size in plan_of(variant).alignment_bytes.values())
        return max([WIDEST_ELEMENT_BYTES, *needs])

    @cached_property
    def host_scalars(self) -> set[str]:
        """The scalars that some plan computes with. The others only pass through to the launches."""
        scalars = {arg.name for arg in self.record.signature.scalars}
        return {name for one in self.usable if scalars for name in plans.names_used(plan_of(one)) & scalars}

    @cached_property
    def _probed(self) -> list[tuple[Hardware, KernelRecord]]:
        return self._catalog.probed(self.record)

    @cached_property
    def _row_counts(self) -> set[str]:
        return row_counts(self.record.signature)

    def examine(self, given: Mapping[str, Any]) -> Call:
        return examine(self.record.signature, self.usable, given, self.devices.adopt)

    def select(self, call: Call) -> tuple[Selection, Executable]:
        sizes = {name: call.values[name] for name in call.signature.sizes}
        seen: list[str] = []
        for device in self.devices.for_call(call, seen):
            refusals: list[str] = []
            for selection in self._ranking(device, call).for_sizes(sizes, self._row_counts):
                try:
                    return selection, self._executable(call, device, selection.variant)
                except ArgumentError as error:
                    refusals.append(str(error))
                except DeviceError as error:
                    # A driver may turn down a binary, such as PTX that is newer than it is.
                    seen.append(str(error))
            if refusals:
                raise ArgumentError("; ".join(list(dict.fromkeys(refusals))[:SHOWN_REFUSALS]))
        raise Unavailable("\n".join(self._mismatch(call, list(dict.fromkeys(seen)))))

    def _executable(self, call: Call, device: Device, variant: Variant) -> Executable:
        plan = plan_of(variant)
        self._check_arrays(call, plan, device)
        schedule = plans.resolve(plan, call.values)
        module = self.devices.module(device, variant, self._catalog)
        per_call = [arg.name for arg in call.signature.scalars if arg.name not in self.host_scalars]
        try:
            return Executable(device, module, variant, schedule, per_call)
        except ArgumentError as error:
            arrays = [f"'{name}' of shape {shape}" for name, shape in call.shapes.items()]
            sizes = [f"{name}={call.values[name]}" for name in call.signature.sizes]
            raise ArgumentError(f"with {', '.join(arrays + sizes)}, {error}") from None

    def _ranking(self, device: Device, call: Call) -> Ranking:
        if (key := (device, call.variants[0].case)) not in self._rankings:
            targets = {one.key: Target.parse(one.target) for one in call.variants}
            own = [one for one in call.variants if targets[one.key].backend == device.info.backend]
            preferences = {one.key: device.preference(targets[one.key].arch) for one in own}
            runnable = [one for one in own if preferences[one.key] is not None and not device.lacks(one)]
            self._rankings[key] = rank(
                runnable, device.info.hardware, self._probed, lambda one: preferences[one.key] or 0
            )
        return self._rankings[key]

    def _check_arrays(self, call: Call, plan: plans.Plan, device: Device) -> None:
        is_staged = self.devices.stages(device, call.place)
        if_new = NEW_HOST_ALIGNMENT_BYTES if call.place == ON_HOST else NEW_DEVICE_ALIGNMENT_BYTES
        for name in call.shapes:
            nbytes, one = call.nbytes(name), call.passed.get(name)
            if (limit := device.info.max_buffer_bytes) and nbytes > limit:
                raise ArgumentError(f"'{name}' takes {nbytes:,} bytes; the device's limit is {limit:,}")
            if one and one.buffer:
                device.require_reachable(name, one.buffer.view(0, nbytes))
            needed = plan.alignment_bytes.get(name, DTYPES[call.dtypes[name]].size_bytes)
            if not is_staged and (one.address if one else if_new) % needed:
                raise ArgumentError(f"'{name}' is not aligned to {needed} bytes")

    def _mismatch(self, call: Call, seen: Sequence[str]) -> Iterator[str]:
        case = call.variants[0].case
        values = ", ".join(f"{name}={value}" for name, value in case)
        yield f"no variant of '{self.name}'{f' ({values})' if values else ''} can run here"
        yield f"  {self._catalog.origin} has: {', '.join(dict.fromkeys(one.target for one in call.variants))}"
        yield f"  this machine has: {'; '.join(seen) or 'no device for any of them'}"
        records = [self.record, *(record for _, record in self._probed)]
        refused = (one for record in records for one in record.variants if one.case == case and one.reason)
        for target, one in {one.target: one for one in refused}.items():
            yield f"  on {target}, {one.entrypoint_name} is {one.status}: {one.reason}"
