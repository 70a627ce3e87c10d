"""Binds a call's buffers and scalars, and records its dispatch."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kbuild.backends.devices import Buffer
from kbuild.backends.shared.devices import packing
from kbuild.backends.wgpu.adapters import SLACK_BYTES
from kbuild.backends.wgpu.commands import Commands
from kbuild.backends.wgpu.pipelines import UNIFORM_PADDING_BYTES
from kbuild.backends.wgpu.transfers import WORD_BYTES, Transfers, padded
from kbuild.core.errors import ArgumentError
from kbuild.core.plan import Dispatch, Param, Plan
from kbuild.core.records import frozen

STORAGE_USAGE = "STORAGE|COPY_SRC|COPY_DST"


@dataclass
class Module:
    handle: Any
    pipelines: dict[str, Any] = field(default_factory=dict)
    dispatched: set[str] = field(default_factory=set)


@frozen
class Bound:
    key: tuple[Any, ...]
    steps: tuple[Callable[[], None], ...]
    """The dispatch, between the copies to and from what is bound in the place of a buffer that cannot be."""


class WgpuLauncher:
    def __init__(
        self, commands: Commands, transfers: Transfers, module: Module, plan: Plan, dispatch: Dispatch
    ) -> None:
        self._commands, self._transfers = commands, transfers
        self._module, self._plan, self._dispatch = module, plan, dispatch
        self._device = commands.device
        self._pipeline = module.pipelines[dispatch.entry]
        self._layout = self._pipeline.get_bind_group_layout(0)
        self._arrays = [(index, param) for index, param in enumerate(plan.params) if param.kind != "scalar"]
        self._scalars = [index for index, param in enumerate(plan.params) if param.kind == "scalar"]
        self._uniform = struct.Struct(packing.struct_codes([plan.params[index] for index in self._scalars]))
        self._last: Bound | None = None

    def __call__(self, values: Sequence[Any], stream: int) -> None:
        with self._commands.gathering():
            self._record(self.bound(values))

    def bound(self, values: Sequence[Any]) -> Bound:
        buffers: list[Buffer] = [values[index] for index, _ in self._arrays]
        scalars = self._uniform.pack(*(values[index] for index in self._scalars))
        key = (scalars, *((buffer.handle, buffer.offset, buffer.nbytes) for buffer in buffers))
        if self._last is None or self._last.key != key:
            self._last = self._bind(key, buffers, scalars)
        return self._last

    def _record(self, bound: Bound) -> None:
        entry = self._dispatch.entry
        for step in bound.steps:
            step()
        if entry not in self._module.dispatched:
            self._module.dispatched.add(entry)
            self._commands.first_dispatches += 1

    def _bind(self, key: tuple[Any, ...], buffers: Sequence[Buffer], scalars: bytes) -> Bound:
        pairs = [(param, buffer) for (_, param), buffer in zip(self._arrays, buffers, strict=True)]
        written = [buffer.handle for param, buffer in pairs if param.kind == "write"]
        resources, before, after = [], [], []
        for param, buffer in pairs:
            size = self._binding_bytes(param, buffer)
            # A dispatch may not read and write one buffer through two bindings, and a caller's own buffer
            # may end short of a whole vector.
            is_shared = param.kind == "read" and buffer.handle in written
            if buffer.nbytes and not is_shared and buffer.offset + size <= buffer.handle.size:
                resources.append({"buffer": buffer.handle, "offset": buffer.offset, "size": size})
                continue
            handle = self._device.create_buffer(size=size, usage=STORAGE_USAGE)
            resources.append({"buffer": handle, "offset": 0, "size": size})
            if buffer.nbytes:
                before.append(self._transfers.copier(Buffer(handle, size), buffer, buffer.nbytes))
                if param.kind == "write":
                    after.append(self._transfers.copier(buffer, Buffer(handle, size), buffer.nbytes))
        if scalars:
            data = scalars.ljust(padded(len(scalars), UNIFORM_PADDING_BYTES), b"\0")
            uniform = self._device.create_buffer_with_data(data=data, usage="UNIFORM")
            resources.append({"buffer": uniform, "offset": 0, "size": len(data)})
        entries = [{"binding": index, "resource": resource} for index, resource in enumerate(resources)]
        group = self._device.create_bind_group(layout=self._layout, entries=entries)
        launch = partial(
            self._commands.dispatch, self._dispatch.entry, self._pipeline, group, self._dispatch.grid
        )
        return Bound(key, (*before, launch, *after))

    def _binding_bytes(self, param: Param, buffer: Buffer) -> int:
        """A binding holds whole elements of the shader's type, and at least one."""
        multiple = max(WORD_BYTES, self._plan.alignment_bytes.get(param.name, 1))
        size = padded(buffer.nbytes, multiple) or SLACK_BYTES
        limit = self._device.limits["max-storage-buffer-binding-size"]
        if size > limit:
            raise ArgumentError(f"'{param.name}' has {size:,} bytes; the device binds at most {limit:,}")
        return size
