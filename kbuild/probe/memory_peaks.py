"""Read, write, copy and in-place bandwidth over working sets from the first cache to far beyond the last."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import numpy as np

from kbuild.backends.devices import VIEW_ALIGNMENT_BYTES, Buffer, Trial
from kbuild.core.manifest import MemoryPoint, Variant
from kbuild.probe.bench import Bench, as_bytes
from kbuild.probe.effort import is_stand_in
from kbuild.probe.sampling import PeakError, plateau, seconds_each
from kbuild.probe.timing import cache_bytes

SMALLEST_BYTES = 32 << 10
GROWTH = 4
# In last-level caches. Past this, what stays in the cache no longer flatters the figure.
LARGEST_CACHES = {"cpu": 4, "gpu": 40}
LARGEST_BYTES = {"cpu": 256 << 20, "gpu": 2 << 30}
# A software adapter is too slow for memory to hold it back, so its curve is flat by then.
STAND_IN_BYTES = 32 << 20
# Random words, so that neither untouched pages nor compression flatter the figure. The largest is planted.
PATTERN_WORDS = 1 << 18
LARGEST_WORD, WRITTEN_WORD = 2**32 - 1, 0x12345678
# The bytes that each probe moves, for each byte of its array.
PASSES = {"read": 1, "write": 1, "copy": 2, "update": 2}

Work = Callable[[], None]


class MemoryProbe:
    def __init__(self, bench: Bench, memory: ExitStack, evict: Work) -> None:
        self.bench, self.device, self.memory, self.evict = bench, bench.device, memory, evict
        info = self.device.info
        limits = [
            LARGEST_CACHES[info.kind] * cache_bytes(self.device),
            STAND_IN_BYTES if is_stand_in(info) else LARGEST_BYTES[info.kind],
            info.max_buffer_bytes,
            info.memory_bytes and info.memory_bytes // 8,
        ]
        self.largest = 1 << (min(limit for limit in limits if limit).bit_length() - 1)
        self.source, self.destination, self.result = map(self._allocate, (self.largest, self.largest, 4))
        self.pattern = np.random.default_rng(0).integers(LARGEST_WORD, size=PATTERN_WORDS, dtype=np.uint32)
        self.device.upload(self.source.view(0, self.pattern.nbytes), as_bytes(self.pattern))
        filled = self.pattern.nbytes
        while filled < self.largest:  # through the other buffer, since WebGPU cannot copy within one
            self.device.copy(self.destination.view(0, filled), self.source.view(0, filled))
            self.device.copy(self.source.view(filled, filled), self.destination.view(0, filled))
            filled *= 2

    def _allocate(self, nbytes: int) -> Buffer:
        return self.memory.enter_context(self.bench.buffer(nbytes))

    def curve(self) -> Iterator[MemoryPoint]:
        operations = ["read", "write", "copy", *["update"] * bool(self.bench.probes("update"))]
        fastest = [self._fastest(operation) for operation in operations]
        sizes = [self.largest]
        while sizes[0] > SMALLEST_BYTES:
            sizes.insert(0, sizes[0] // GROWTH)
        for nbytes in sizes:
            works = [make(nbytes) for make in fastest]
            warm = [nbytes / seconds_each(self.device, work, self.evict) / 1e9 for work in works]
            cold = warm
            if nbytes < self.largest:  # a cache may hold it
                cold = [nbytes / plateau(self.device, Trial(work, self.evict)) / 1e9 for work in works]
            rates = (*warm[:3], max(cold[:3]), *warm[3:], *cold[3:])
            yield MemoryPoint(nbytes, *(round(rate, 3) for rate in rates))

    def _fastest(self, operation: str) -> Callable[[int], Work]:
        """The best of the probe's variants at the largest working set, as a maker of work for any."""
        # A probe's scalar form serves only the arrays that are not aligned, which these never are.
        variants = [one for one in self.bench.probes(operation) if one.tuning["VEC"] > 1]
        if not variants:
            raise PeakError(f"the {operation} probe does not run here")
        for variant in variants:
            self._check(operation, variant)

        def seconds(variant: Variant) -> float:
            return plateau(self.device, Trial(self._work(operation, variant, self.largest)))

        best = min(variants, key=seconds) if variants[1:] else variants[0]
        return lambda nbytes: self._work(operation, best, nbytes)

    def _work(self, operation: str, variant: Variant, working_set_bytes: int) -> Work:
        nbytes = working_set_bytes // PASSES[operation]
        executable = self.bench.executable(variant, {"n": nbytes // 4, "value": WRITTEN_WORD})
        x, y = self.source.view(0, nbytes), self.destination.view(0, nbytes)
        buffers = {"x": x, "y": y, "largest": self.result}
        buffers |= {name: self._allocate(size) for name, size in executable.schedule.scratch_bytes.items()}
        return self.bench.work(executable, buffers)

    def _check(self, operation: str, variant: Variant) -> None:
        """The probe must reach the very end of the largest working set."""
        words = VIEW_ALIGNMENT_BYTES // 4
        end = self.largest // PASSES[operation] - VIEW_ALIGNMENT_BYTES
        last = np.append(self.pattern[: words - 1], np.uint32(LARGEST_WORD))
        self.device.upload(self.source.view(end, last.nbytes), as_bytes(last))
        self.device.fill(written := self.destination.view(end, last.nbytes), bytes(4))
        self.device.fill(self.result, bytes(4))
        self._work(operation, variant, self.largest)()
        got = self.bench.read(self.result if operation == "read" else written, np.uint32)
        if (got != {"read": LARGEST_WORD, "copy": last}.get(operation, WRITTEN_WORD)).any():
            raise PeakError(f"{variant.entrypoint_name} gave a wrong result")
