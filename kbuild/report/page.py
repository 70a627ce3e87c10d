"""`kbuild report`: one HTML page that needs no network and runs no script."""

import os.path
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kbuild.core import searches, templates
from kbuild.core.encoding import decode
from kbuild.core.manifest import KernelRecord, Manifest, Timing, Variant, Winner
from kbuild.core.records import frozen
from kbuild.report import charts, text
from kbuild.report.builds import Build, verdicts
from kbuild.report.summary import UNVERIFIED, case_name, largest_winners

# A browser stays quick with these. Winners' and failures' sources come first.
SOURCE_BYTES = 4 << 20
ROWS_PER_CASE = 100


@frozen
class Row:
    variant: Variant
    times: list[Timing | None]
    """One for each of the table's workloads."""
    wins: list[bool]
    speed: float | None
    """As a share of the fastest, at the last workload."""


@frozen
class Table:
    """A kernel on one hardware, or for one target that did not run."""

    where: str
    workloads: list[str]
    rows_by_case: dict[str, list[Row]]
    statuses: Counter[str]
    remarks: list[str]

    @property
    def has_registers(self) -> bool:
        variants = (row.variant for rows in self.rows_by_case.values() for row in rows)
        return any(entry.info.registers is not None for one in variants for entry in one.entry_points)


def render(build: Build) -> str:
    fastest_first = sorted(build.manifests, key=lambda one: -(one.peaks.copy_gb_per_s if one.peaks else 0))
    build = replace(build, manifests=tuple(fastest_first))
    colours = {name: index for index, name in enumerate(build.kernels)}
    by_place: dict[str, dict[str, list[Variant]]] = {name: {} for name in build.kernels}
    refused: dict[tuple[str, str, str], list[Variant]] = {}
    for name, where, variant in verdicts(build):
        by_place[name].setdefault(where, []).append(variant)
        if variant.reason:
            refused.setdefault((variant.status, where, variant.reason.strip()), []).append(variant)
    tables = {name: list(_tables(name, places, build)) for name, places in by_place.items()}
    return templates.render(
        "report/page.html.j2",
        title=build.path.resolve().name,
        kernels=build.kernels,
        colours=colours,
        statuses=sum((table.statuses for own in tables.values() for table in own), Counter[str]()),
        manifests=build.manifests,
        side_by_side=_side_by_side(build.manifests),
        refused=dict(sorted(refused.items(), key=lambda item: item[0][0])),
        tables=tables,
        histories=searches.histories(build.path),
        sources=_sources(build, [table for own in tables.values() for table in own]),
        rows_per_case=ROWS_PER_CASE,
        standing=_standing,
        charts=charts,
        text=text,
        device_name=lambda manifest: re.sub("-+", " ", manifest.hardware.name).strip(),
    )


def _side_by_side(manifests: Sequence[Manifest]) -> dict[str, dict[str, list[Winner | None]]]:
    """By kernel and case, each hardware's winner at its largest workload."""
    found: dict[str, dict[str, list[Winner | None]]] = {}
    for column, manifest in enumerate(manifests):
        for name, record in manifest.kernels.items():
            for winner in largest_winners(record):
                found.setdefault(name, {}).setdefault(case_name(winner), [None] * len(manifests))[column] = (
                    winner
                )
    return found


def _tables(name: str, places: dict[str, list[Variant]], build: Build) -> Iterator[Table]:
    probed = {one.hardware.id: one.kernels[name] for one in build.manifests if name in one.kernels}
    for where, variants in places.items():
        record = probed.get(where, build.kernels[name])
        winners = sorted(record.winners if where in probed else (), key=lambda one: one.bytes)
        workloads = list({tuple(one.workload.items()): one.workload for one in winners}.values())
        by_case: dict[str, list[Variant]] = {}
        for variant in variants:
            by_case.setdefault(case_name(variant), []).append(variant)
        yield Table(
            where,
            [text.assignments(workload, record.signature.shown_values) for workload in workloads],
            {case: _rows(own, workloads, winners) for case, own in by_case.items()},
            Counter(map(_standing, variants)),
            list(_remarks(record)) if where in probed else [],
        )


def _standing(variant: Variant) -> str:
    return "unverified" if variant.checked_against == "unverified" else variant.status


def _rows(variants: list[Variant], workloads: Sequence[dict[str, float]], winners: list[Winner]) -> list[Row]:
    """Sorted by the time at the largest workload that they were timed at."""
    times = [
        [next((t for t in one.timings if t.workload == own), None) for own in workloads] for one in variants
    ]
    column = max((index for own in times for index, timing in enumerate(own) if timing), default=None)
    medians = [timing.median_us if column is not None and (timing := own[column]) else 0 for own in times]
    best = min(filter(None, medians), default=0)
    rows = []
    for variant, own, median in zip(variants, times, medians, strict=True):
        names = variant.target, variant.entrypoint_name
        won = [one.workload for one in winners if (one.target, one.entrypoint_name) == names]
        rows.append(Row(variant, own, [one in won for one in workloads], best / median if median else None))
    return sorted(rows, key=lambda row: (-(row.speed or 0), not row.variant.is_usable))


def _remarks(record: KernelRecord) -> Iterator[str]:
    for one in record.skipped_workloads:
        yield f"{case_name(one)} {text.assignments(one.workload)} is skipped: {one.reason}".strip()
    for weakness in record.weaknesses:
        example = f"{weakness.entrypoint_name}: {weakness.reason}"
        which = "Some" if weakness.is_disputed else "Every"
        yield f"{which} {case_name(weakness)} variant is wrong on {weakness.inputs}. {example}"
    if any(one.checked_against == "unverified" for one in record.variants):
        yield f"Unverified: {UNVERIFIED}"


def _sources(build: Build, tables: Sequence[Table]) -> dict[str, tuple[int, str]]:
    """A number and the text, by path. A bundle or a manifest has none."""
    rows = [row for table in tables for own in table.rows_by_case.values() for row in own[:ROWS_PER_CASE]]
    rows.sort(key=lambda row: (not any(row.wins), row.variant.status != "failed"))
    sources: dict[str, tuple[int, str]] = {}
    left, root = SOURCE_BYTES, build.path.resolve()
    for name in dict.fromkeys(row.variant.source for row in rows if row.variant.source):
        path = Path(os.path.realpath(root / name))
        # A manifest may come from elsewhere, and must not put this machine's other files on the page.
        if path.is_relative_to(root) and path.is_file() and (size := path.stat().st_size) <= left:
            sources[name] = len(sources), decode(path.read_bytes())
            left -= size
    return sources
