"""Holds a unit's groups and shared memory to a target's limits."""

import math
import sys
from collections.abc import Sequence

from kbuild.backends.emitting import Emitted, OverLimit, Resource
from kbuild.core.info import Info
from kbuild.core.records import frozen

UNLIMITED = sys.maxsize


@frozen
class GroupLimits:
    owner: str
    threads: int
    axes: tuple[int, ...]
    shared_bytes: int

    def check(self, unit: Emitted, infos: Sequence[Info]) -> None:
        for entry, info in zip(unit.entries, infos, strict=True):
            self._check(math.prod(entry.group or ()), self.threads, "threads in a group", "threads")
            for size, limit, axis in zip(entry.group or (), self.axes, "xyz", strict=False):
                self._check(size, limit, f"threads along {axis}", "threads")
            listed = sum(allocation.bytes for allocation in info.shared_memory.allocations)
            least = info.shared_memory.total_bytes or listed + (entry.dynamic_shared_bytes or 0)
            self._check(least, self.shared_bytes, "bytes of shared memory", "shared memory")

    def _check(self, amount: int, limit: int, what: str, resource: Resource) -> None:
        if amount > limit:
            message = f"it needs {amount:,} {what}; the limit of {self.owner} is {limit:,}"
            raise OverLimit(message, resource, amount)
