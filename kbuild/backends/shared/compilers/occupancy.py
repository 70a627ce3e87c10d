"""Theoretical occupancy on any vendor's multiprocessor, from the room that each of its resources leaves."""

from collections.abc import Callable
from dataclasses import replace

from kbuild.core.info import Info
from kbuild.core.records import frozen


@frozen
class Occupancy:
    """Of one entry point. A subgroup is a warp or a wave."""

    subgroup_threads: int
    most_subgroups: int
    room: Callable[[int], dict[str, int]]
    """By resource, how many groups of so many subgroups fit at once."""

    def of(self, threads: int) -> tuple[float, str]:
        """The share of the subgroups that are resident, and what runs out first."""
        subgroups = -(-threads // self.subgroup_threads)
        limiter, groups = min(self.room(subgroups).items(), key=lambda item: item[1])
        return groups * subgroups / self.most_subgroups, limiter

    def best_group_size(self, bound: int) -> int | None:
        """The size that keeps the most threads resident. Of equals, a driver takes the largest."""
        sizes = enumerate((*range(self.subgroup_threads, bound, self.subgroup_threads), bound), start=1)
        resident, size = max((size * min(self.room(subgroups).values()), size) for subgroups, size in sizes)
        return size if resident else None

    def added_to(self, info: Info, threads: int | None, bound: int | None) -> Info:
        """With the figures for a group of `threads`, and for the best within `bound`."""
        share, limiter = self.of(threads) if threads else (None, None)
        best = self.best_group_size(bound) if bound else None
        return replace(info, occupancy=share, occupancy_limiter=limiter, min_group_size=best)
