"""Puts a kernel's variants in order of merit for one device and one call. It touches no device."""

import math
import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kbuild.core.dtypes import DTYPES, Number
from kbuild.core.evaluate import evaluate
from kbuild.core.expr import ExprError
from kbuild.core.hardware import Hardware
from kbuild.core.info import Info
from kbuild.core.manifest import KernelRecord, Variant
from kbuild.core.signature import Signature

Match = Literal["exact", "fingerprint", "untuned"]

# What wins most often, for ordering variants that nobody has timed.
LIKELY_VECTOR_BYTES = 16
LIKELY_GROUP_SIZE = 256
# Distances are compared in steps this fine, so that rounding never settles a tie, here or in exported C.
DISTANCE_STEPS = 1e6
# So many rows fill any device. More of them change the winner far less than their length does.
MANY_ROWS = 256
EXTRA_ROWS_WEIGHT = 0.25


@dataclass(frozen=True)
class Selection:
    """The variant that a call runs."""

    variant: Variant
    match: Match
    """Whether it was tuned on this very hardware, on some with the same fingerprint, or not at all."""

    @property
    def entrypoint_name(self) -> str:
        return self.variant.entrypoint_name

    @property
    def debug_name(self) -> str:
        return self.variant.debug_name

    @property
    def target(self) -> str:
        return self.variant.target

    @property
    def info(self) -> Info:
        return self.variant.entry_points[0].info


class Ranking(NamedTuple):
    """One case's variants on one device."""

    by_workload: tuple[tuple[dict[str, Number], tuple[Selection, ...]], ...]
    untimed: tuple[Selection, ...]
    tiers: tuple[tuple[bool, int], ...]
    """For each of `untimed`, what counts before its cost."""

    def for_sizes(self, sizes: Mapping[str, Number], rows: Container[str]) -> list[Selection]:
        """The best first. The caller takes the first whose constraints and alignment hold."""
        nearest = sorted(
            self.by_workload, key=lambda timed: log_distance(timed[0], sizes, rows) * DISTANCE_STEPS // 1
        )
        timed = {one.variant.key: one for _, selections in nearest for one in selections}
        rest = [
            pair for pair in zip(self.tiers, self.untimed, strict=True) if pair[1].variant.key not in timed
        ]
        rest.sort(key=lambda pair: (pair[0], cost(pair[1].variant, sizes)))
        return [*timed.values(), *(selection for _, selection in rest)]


def cost(variant: Variant, sizes: Mapping[str, Number]) -> Number:
    try:
        return evaluate(variant.cost or "0", sizes)
    except ExprError:
        return math.inf


def row_counts(signature: Signature) -> set[str]:
    """The sizes that count the rows of some array, and decide the length of none."""
    shapes = [arg.shape for arg in signature.arrays if arg.shape[1:]]
    within = {name for shape in shapes for axis in shape[1:] for name in re.findall(r"\w+", axis)}
    return {shape[0] for shape in shapes if shape[0] in signature.sizes} - within


def _log_size(size: Number, counts_rows: bool) -> float:
    if counts_rows and size > MANY_ROWS:
        return math.log(MANY_ROWS) + EXTRA_ROWS_WEIGHT * math.log(size / MANY_ROWS)
    return math.log(max(1, size))


def log_distance(workload: Mapping[str, Number], sizes: Mapping[str, Number], rows: Container[str]) -> float:
    return sum(
        (_log_size(workload.get(name, 1), name in rows) - _log_size(size, name in rows)) ** 2
        for name, size in sizes.items()
    )


def prior(variant: Variant) -> tuple[float, ...]:
    """A sort key that puts the likelier winner first, among variants of equal cost."""
    element_bytes = max((DTYPES[dtype].size_bytes for dtype in variant.dtypes.values()), default=4)
    vector_bytes = variant.tuning.get("VEC", 1) * element_bytes
    group_size = math.prod(variant.tuning.get(f"INNER_{axis}", 1) for axis in "XYZ")
    return (
        any(entry.info.spill_bytes for entry in variant.entry_points),
        abs(math.log2(vector_bytes / LIKELY_VECTOR_BYTES)),
        abs(math.log2(group_size / LIKELY_GROUP_SIZE)),
    )


def closest_manifest(
    hardware: Hardware, probed: Sequence[tuple[Hardware, KernelRecord]]
) -> tuple[Match, KernelRecord | None]:
    kind = (hardware.runtime, hardware.fingerprint)
    related = [pair for pair in probed if (pair[0].runtime, pair[0].fingerprint) == kind and pair[1].variants]
    if not related:
        return "untuned", None
    other, record = min(
        related,
        key=lambda pair: (pair[0].name != hardware.name, abs(pair[0].parallelism - hardware.parallelism)),
    )
    return "exact" if other.id == hardware.id else "fingerprint", record


def rank(
    variants: Sequence[Variant],
    hardware: Hardware,
    probed: Sequence[tuple[Hardware, KernelRecord]],
    preference: Callable[[Variant], int],
) -> Ranking:
    """Orders variants of one case that the device can run. One that failed anywhere is left out, unless
    it passed on the hardware whose manifest applies."""
    match, record = closest_manifest(hardware, probed)
    keys = {variant.key for variant in variants}
    passed = {
        one.key: one for one in (record.variants if record else ()) if one.status == "ok" and one.key in keys
    }
    failed = {one.key for _, other in probed for one in other.variants if one.status == "failed"}
    winners = [(one.workload, one.target, one.entrypoint_name) for one in (record.winners if record else ())]
    timed: dict[tuple[tuple[str, Number], ...], list[tuple[bool, float, Selection]]] = {}
    for variant in passed.values():
        for timing in variant.timings:
            lost = (timing.workload, variant.target, variant.entrypoint_name) not in winners
            entry = (lost, timing.median_us, Selection(variant, match))
            timed.setdefault(tuple(timing.workload.items()), []).append(entry)
    by_workload = tuple(
        (dict(workload), tuple(entry[2] for entry in sorted(entries, key=lambda entry: entry[:2])))
        for workload, entries in sorted(timed.items(), key=lambda item: item[0])
    )
    rest = [one for one in variants if one.key in passed or one.key not in failed]
    tiers = {one.key: (one.key not in passed, -preference(one)) for one in rest}
    rest.sort(key=lambda one: (tiers[one.key], prior(one)))
    untimed = (
        Selection(passed[one.key], match) if one.key in passed else Selection(one, "untuned") for one in rest
    )
    return Ranking(by_workload, tuple(untimed), tuple(tiers[one.key] for one in rest))
