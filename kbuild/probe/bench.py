"""An open device with a build folder's binaries. Checks, timings and peaks all launch through it."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from kbuild.backends.devices import Buffer, Device
from kbuild.backends.shared.devices.packing import plan_of
from kbuild.core.dtypes import Number
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import Target
from kbuild.core.manifest import Variant
from kbuild.probe.problems import Array
from kbuild.runtime.executable import Executable
from kbuild.runtime.schedules import resolve


def as_bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class Bench:
    def __init__(self, device: Device, folder: BuildFolder) -> None:
        self.device, self.folder = device, folder
        self._modules: dict[str, Any] = {}

    def runs(self, variant: Variant) -> bool:
        target = Target.parse(variant.target)
        is_ours = target.backend == self.device.info.backend
        return variant.is_usable and is_ours and self.device.preference(target.arch) is not None

    def module(self, variant: Variant) -> Any:
        if variant.key not in self._modules:
            self._modules[variant.key] = self.device.load(variant, self.folder.binary(variant))
        return self._modules[variant.key]

    def executable(self, variant: Variant, values: Mapping[str, Number]) -> Executable:
        return Executable(self.device, self.module(variant), variant, resolve(plan_of(variant), values))

    def work(self, executable: Executable, buffers: Mapping[str, Buffer]) -> Callable[[], None]:
        """A run with its arguments worked out ahead, as a bound call's are. `buffers` has the scratch too."""
        if executable.schedule.fills:
            return lambda: executable.run(buffers)
        arguments = executable.arguments(buffers)
        return lambda: executable.launch(arguments, 0)

    @cached_property
    def _probes(self) -> dict[str, list[Variant]]:
        probes = self.folder.index.probes.items()
        return {name: list(self.folder.variants(name, probe.batches)) for name, probe in probes}

    def probes(self, name: str) -> list[Variant]:
        """The variants of one of kbuild's own kernels that run here, for the best arch of each."""
        built = self._probes.get(f"kbuild_{name}", [])  # an older build has fewer
        own = [one for one in built if self.runs(one) and not self.device.lacks(one)]
        own.sort(key=lambda one: self.device.preference(Target.parse(one.target).arch) or 0)
        return list({variant.entrypoint_name: variant for variant in own}.values())

    def probe_failures(self) -> list[Variant]:
        backend = self.device.info.backend
        failed = (one for own in self._probes.values() for one in own if one.status == "failed")
        return [one for one in failed if Target.parse(one.target).backend == backend]

    @contextmanager
    def buffer(self, nbytes: int) -> Iterator[Buffer]:
        buffer = self.device.allocate(nbytes)
        yield buffer
        self.device.free(buffer)  # not after an error, which may have killed the context

    def read(
        self, buffer: Buffer, dtype: "np.typing.DTypeLike" = np.uint8, shape: tuple[int, ...] | None = None
    ) -> Array:
        itemsize = np.dtype(dtype).itemsize
        array = np.empty((buffer.nbytes // itemsize,) if shape is None else shape, dtype)
        if array.size:
            self.device.download(buffer.view(0, math.prod(array.shape) * itemsize), as_bytes(array))
        return array
