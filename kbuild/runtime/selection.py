"""Puts a kernel's variants in order of merit for each hardware. The core then chooses for each call."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from kbuild.core.dtypes import DTYPES, Number
from kbuild.core.hardware import Hardware
from kbuild.core.info import Info
from kbuild.core.manifest import KernelRecord, Variant
from kbuild.core.records import frozen
from kbuild.core.signature import Signature

Probed = Sequence[tuple[Hardware, KernelRecord]]
Match = Literal["exact", "fingerprint", "untuned"]

# What wins most often, for ordering variants that nobody has timed.
LIKELY_VECTOR_BYTES = 16
LIKELY_GROUP_SIZE = 256


@frozen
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
    """One case's variants on one hardware."""

    hardware: Hardware
    by_workload: list[tuple[dict[str, Number], list[Variant]]]
    """The best first."""
    passed: list[Variant]
    """Those that passed their checks there, with what was found. Both lists go by `prior`."""
    unchecked: list[Variant]


def row_counts(signature: Signature) -> set[str]:
    """The sizes that count the rows of some array, and decide the length of none."""
    shapes = [arg.shape for arg in signature.arrays if arg.shape[1:]]
    within = {name for shape in shapes for axis in shape[1:] for name in re.findall(r"\w+", axis)}
    return {shape[0] for shape in shapes if shape[0] in signature.sizes} - within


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


def rankings(variants: Sequence[Variant], backend: str, probed: Probed) -> list[Ranking]:
    """For each hardware that the backend was tuned on, and last for any other."""
    tuned = [hardware for hardware, record in probed if hardware.runtime == backend and record.variants]
    return [rank(variants, one, probed) for one in (*tuned, Hardware.of(backend, "", "", 0))]


def rank(variants: Sequence[Variant], hardware: Hardware, probed: Probed) -> Ranking:
    """A variant that failed anywhere is left out, unless it passed on this hardware."""
    record = next((own for other, own in probed if other == hardware), None)
    keys = {variant.key for variant in variants}
    found = {one.key: one for one in (record.every_variant if record else ()) if one.status == "ok"}
    seen = (one for _, other in probed for one in other.every_variant)
    failed = {
        one.key for one in seen if one.status == "failed" or (one.status == "skipped" and one.failed_check)
    }
    winners = [(one.workload, one.target, one.entrypoint_name) for one in (record.winners if record else ())]
    by_name = {(one.target, one.debug_name): one for one in found.values()}
    timed: dict[tuple[tuple[str, Number], ...], list[tuple[bool, float, Variant]]] = {}
    for variant in (one for one in found.values() if one.key in keys):
        model = by_name.get((variant.target, variant.twin_of), variant)
        for timing in model.timings:
            lost = (timing.workload, model.target, model.entrypoint_name) not in winners
            timed.setdefault(tuple(timing.workload.items()), []).append((lost, timing.median_us, variant))
    by_workload = [
        (dict(workload), [entry[2] for entry in sorted(entries, key=lambda entry: entry[:2])])
        for workload, entries in sorted(timed.items(), key=lambda item: item[0])
    ]
    likely = sorted(variants, key=prior)
    passed = [found[one.key] for one in likely if one.key in found]
    return Ranking(
        hardware,
        by_workload,
        passed,
        [one for one in likely if one.key not in found and one.key not in failed],
    )
