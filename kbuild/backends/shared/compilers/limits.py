"""Holds a unit's groups and shared memory to a target's limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kbuild.backends.emitting import Emitted, OverLimit, Resource
from kbuild.core.info import Info


@dataclass(frozen=True)
class GroupLimits:
    owner: str
    threads: int
    axes: tuple[int, ...]
    shared_bytes: int

    def check(self, unit: Emitted, infos: Sequence[Info]) -> None:
        for entry, info in zip(unit.entries, infos, strict=True):
            check_group(entry.group or (), self.threads, self.axes, self.owner)
            listed = sum(allocation.bytes for allocation in info.shared_memory.allocations)
            least = info.shared_memory.total_bytes or listed + (entry.dynamic_shared_bytes or 0)
            check_shared(least, self.shared_bytes, self.owner)


def check_group(group: Sequence[int], threads: int, axes: Sequence[int], owner: str) -> None:
    _check(math.prod(group), threads, "threads in a group", "threads", owner)
    for size, limit, axis in zip(group, axes, "xyz", strict=False):
        _check(size, limit, f"threads along {axis}", "threads", owner)


def check_shared(nbytes: int, limit: int, owner: str) -> None:
    _check(nbytes, limit, "bytes of shared memory", "shared memory", owner)


def _check(amount: int, limit: int, what: str, resource: Resource, owner: str) -> None:
    if amount > limit:
        raise OverLimit(f"it needs {amount:,} {what}; the limit of {owner} is {limit:,}", resource, amount)
