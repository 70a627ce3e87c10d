"""Copies and fills. WebGPU's own move whole words and need the COPY usages, so a shader does the rest."""

import struct
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from kbuild.backends.devices import VIEW_ALIGNMENT_BYTES, Buffer
from kbuild.backends.wgpu.commands import Commands
from kbuild.backends.wgpu.pipelines import create_pipeline
from kbuild.core.plan import Param
from kbuild.core.rounding import round_up

WORD_BYTES = 4
# WebGPU's GPUBufferUsage.
COPY_SRC, COPY_DST = 4, 8
# wgpu can only clear to zero. Other fills copy from a pattern of this size, of which a few are kept.
PATTERN_BYTES = 4 << 20
KEPT_PATTERNS = 4
# Every device allows these.
GROUP_THREADS, MAX_GROUPS = 64, 65535

PARAMS = (Param("source", "read", "u32"), Param("to", "write", "u32"), Param("last_mask", "scalar", "u32"))
SHADER = f"""
@group(0) @binding(0) var<storage, read> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> to: array<u32>;
@group(0) @binding(2) var<uniform> last_mask: u32;

@compute @workgroup_size({GROUP_THREADS})
fn transfer(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {{
  let count = arrayLength(&to);
  for (var i = id.x; i < count; i += groups.x * {GROUP_THREADS}u) {{
    let word = source[i % arrayLength(&source)];
    if (i + 1u < count) {{ to[i] = word; }} else {{ to[i] = (word & last_mask) | (to[i] & ~last_mask); }}
  }}
}}
"""


def padded(nbytes: int, multiple: int = WORD_BYTES) -> int:
    return round_up(nbytes, multiple)


class Transfers:
    def __init__(self, commands: Commands) -> None:
        self._commands, self._device = commands, commands.device
        self._patterns: dict[bytes, Any] = {}

    def copier(self, to: Buffer, source: Buffer, nbytes: int) -> Callable[[], None]:
        """A function that records the copy, of whole words, between two different buffers."""
        if source.handle.usage & COPY_SRC and to.handle.usage & COPY_DST:
            return partial(self._commands.copy, to, source, padded(nbytes))
        return self._by_shader(to.view(0, padded(nbytes)), source.view(0, nbytes))

    def fill(self, buffer: Buffer, element: bytes) -> None:
        """What follows the buffer in its last word is left as it is: it may be a caller's."""
        direct = buffer.nbytes if buffer.handle.usage & COPY_DST else 0
        if direct % WORD_BYTES:
            direct -= direct % VIEW_ALIGNMENT_BYTES
        with self._commands.gathering():
            if direct:
                self._fill_directly(buffer.view(0, direct), element)
            if rest := buffer.nbytes - direct:
                pattern = self._pattern(element, WORD_BYTES)
                self._by_shader(buffer.view(direct, rest), Buffer(pattern, pattern.size))()

    def _fill_directly(self, buffer: Buffer, element: bytes) -> None:
        with self._commands.recording() as encoder:
            if not any(element):
                encoder.clear_buffer(buffer.handle, buffer.offset, buffer.nbytes)
                return
            pattern = self._pattern(element, min(buffer.nbytes, PATTERN_BYTES))
            for start in range(0, buffer.nbytes, pattern.size):
                length = min(pattern.size, buffer.nbytes - start)
                encoder.copy_buffer_to_buffer(pattern, 0, buffer.handle, buffer.offset + start, length)

    def _pattern(self, element: bytes, nbytes: int) -> Any:
        pattern = self._patterns.pop(element, None)
        if pattern is None or pattern.size < nbytes:
            data = element * (padded(nbytes, 2 * WORD_BYTES) // len(element))
            pattern = self._device.create_buffer_with_data(data=data, usage="COPY_SRC|STORAGE")
        if len(self._patterns) >= KEPT_PATTERNS:
            del self._patterns[next(iter(self._patterns))]
        self._patterns[element] = pattern
        return pattern

    @cached_property
    def _pipeline(self) -> Any:
        module = self._device.create_shader_module(label="transfer", code=SHADER)
        return create_pipeline(self._device, module, "transfer", PARAMS)

    def _by_shader(self, to: Buffer, source: Buffer) -> Callable[[], None]:
        """`source` repeats if it is the shorter."""
        last_mask = struct.pack("<I", 0xFFFFFFFF >> 8 * (-to.nbytes % WORD_BYTES))
        uniform = Buffer(self._device.create_buffer_with_data(data=last_mask, usage="UNIFORM"), WORD_BYTES)
        resources = (
            {"buffer": one.handle, "offset": one.offset, "size": padded(one.nbytes)}
            for one in (source, to, uniform)
        )
        group = self._device.create_bind_group(
            layout=self._pipeline.get_bind_group_layout(0),
            entries=[{"binding": index, "resource": resource} for index, resource in enumerate(resources)],
        )
        groups = min(-(-to.nbytes // (WORD_BYTES * GROUP_THREADS)), MAX_GROUPS)
        return partial(self._commands.dispatch, "transfer", self._pipeline, group, (groups,))
