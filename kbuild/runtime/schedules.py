"""A plan worked out for one call, for what Python launches itself."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import lru_cache
from typing import Any

from kbuild.core import plan as plans
from kbuild.core.dtypes import DTYPES, Number
from kbuild.core.plan import Dispatch, Plan, Schedule
from kbuild.core.records import frozen
from kbuild.runtime import tables
from kbuild.runtime.extension import core

_WORD_BYTES = 8
# Probing tries each variant at many sizes.
KEPT_TABLES = 512


@frozen
class _ByIdentity:
    """A plan takes as long to hash as to walk."""

    plan: Plan = field(compare=False)
    identity: int


@lru_cache(maxsize=KEPT_TABLES)
def _tables_of(key: _ByIdentity, values: tuple[str, ...]) -> tuple[tuple[bytes, bytes], list[str]]:
    steps = list(plans.walk(key.plan.steps))
    names = [one.name for one in key.plan.params if one.kind != "scalar"]
    names += [one.array for one in steps if isinstance(one, plans.Fill | plans.Copy)]
    scratch = {one.array for one in steps if isinstance(one, plans.Scratch)}
    arrays = [name for name in dict.fromkeys(names) if name not in scratch]
    return tables.of_plan(key.plan, values, arrays), arrays


def resolve(plan: Plan, values: Mapping[str, Number]) -> Schedule:
    """Runs the host's part of a plan. It touches no device, so an error here comes before any launch."""
    own, arrays = _tables_of(_ByIdentity(plan, id(plan)), tuple(values))
    numbers = tuple(one if hasattr(one, "__index__") else float(one) for one in values.values())
    return schedule_from(core.resolve(*own, numbers), plan, arrays)


def schedule_from(walked: Sequence[Any], plan: Plan, given_arrays: Sequence[str]) -> Schedule:
    """From what the core recorded."""
    (scratch_bytes, actions), arrays, entries = (
        walked,
        tables.array_names(given_arrays, plan),
        tables.entry_names(plan),
    )
    schedule = Schedule(dict(zip(arrays[len(given_arrays) :], scratch_bytes, strict=True)))
    for op, place, *rest in actions:
        if op == "launch":
            grid, group, shared_bytes, words = rest
            scalars = {
                one.name: DTYPES[one.dtype].storage.from_bytes(
                    words[_WORD_BYTES * at :][: DTYPES[one.dtype].size_bytes]
                )
                for at, one in enumerate(plan.params)
                if one.kind == "scalar"
            }
            schedule.dispatches.append(Dispatch(entries[place], grid, group, shared_bytes, scalars))
        else:
            (schedule.fills if op == "fill" else schedule.copies).append((arrays[place], *rest))
    return schedule
