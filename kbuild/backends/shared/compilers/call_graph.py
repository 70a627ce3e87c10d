"""Call depth and recursion, from who calls whom."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from kbuild.core.info import FunctionInfo

Calls = Mapping[str, Collection[str]]
"""The callees of each function with a body. A callee that is no key is in a library, and counts as a leaf."""

INDIRECT = "(indirect call)"
"""A callee that is only known at run time, which leaves its callers' depth unknown."""


def reachable(calls: Calls, start: str) -> list[str]:
    """`start`, then all that it can call, nearest first."""
    found, seen = [start], {start}
    for function in found:
        new = sorted(set(calls.get(function, ())) - seen)
        seen.update(new)
        found += new
    return found


def describe(
    calls: Calls, entry: str, local_bytes: Mapping[str, int | None], shown: Callable[[str], str] = str
) -> tuple[FunctionInfo, ...]:
    """The entry point, and each function with a body that it reaches."""
    functions = reachable(calls, entry)
    depths = _depths({function: calls.get(function, ()) for function in functions})
    return tuple(
        FunctionInfo(
            shown(function),
            local_bytes.get(function),
            depths.get(function),
            recursive=function not in depths and _calls_itself(calls, function),
        )
        for function in functions
        if function in calls
    )


def _calls_itself(calls: Calls, function: str) -> bool:
    return any(function in calls.get(callee, ()) for callee in reachable(calls, function))


def _depths(calls: Calls) -> dict[str, int]:
    """Leaves out each function that leads to a cycle or to an indirect call."""
    sorter = TopologicalSorter(calls)
    # After a cycle, the sorter still hands out all that the cycle does not block.
    with suppress(CycleError):
        sorter.prepare()
    depths: dict[str, int] = {}
    while ready := [function for function in sorter.get_ready() if function != INDIRECT]:
        for function in ready:
            depths[function] = max((depths[callee] + 1 for callee in calls[function]), default=0)
        sorter.done(*ready)
    return depths
