"""What a build or a probe says on its way, and what it ends on."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import assert_never

from kbuild.core.manifest import KernelRecord, Manifest, Peaks, SkippedWorkload, Variant, Weakness, Winner
from kbuild.core.searches import History
from kbuild.driver import events
from kbuild.driver.finish import BuildResult
from kbuild.report import text
from kbuild.report.console import Console

# Variants named for one reason; a mistake in a source file gives all of its variants the same.
NAMES_SHOWN = 8
UNVERIFIED = "there is nothing to compare the results with; add a `reference`"


def narrator(console: Console) -> events.Listener:
    def show(event: events.Event) -> None:
        match event:
            case events.Waiting(folder):
                console.note(f"waiting for another kbuild in {folder}")
            case events.Progress(message):
                console.progress(message)
            case events.Refused(variants):
                for paragraph in refusals(variants):
                    console.note(paragraph)
            case events.Probed(manifests, not_run, kernels):
                tables = [resources(target, kernels) for target in not_run]
                for table in (*tables, *(winners(one) for one in manifests if one.kernels)):
                    console.result(f"{table}\n")
            case events.Round(histories, most):
                for one in histories:
                    console.note(_best_so_far(one, most))
            case _:
                assert_never(event)

    return show


def _best_so_far(history: History, most: int | None) -> str:
    """At the workload that takes longest."""
    case = f"{history.kernel} {history.case}".strip()
    head = f"[{len(history.trials)}{f'/{most}' if most else ''}] {history.target} {case}"
    leaders = [(history.fastest_first(name)[0], name) for name in history.objectives]
    if not leaders:
        return f"{head}: none has passed"
    trial, name = max(leaders, key=lambda pair: pair[0].times_us[pair[1]])
    return f"{head}: best {text.figure(trial.times_us[name])} us, {trial.variant.entrypoint_name}"


def conclude(console: Console, result: BuildResult) -> None:
    warnings = (f"warning: {warning}" for warning in result.warnings)
    for line in (*result.notes, *warnings, *(f"error: {error}" for error in result.errors)):
        console.note(line)
    variants = text.count(sum(result.statuses.values()), "variant")
    counts = ", ".join(f"{number:,} {status}" for status, number in sorted(result.statuses.items()))
    console.result(f"{variants} ({counts}); {result.compiled:,} compiled, {result.timed:,} timed")


def refusals(variants: Iterable[tuple[str, Variant]]) -> Iterator[str]:
    """A paragraph for each reason. The pairs hold where the verdict fell, and the variant."""
    names: dict[tuple[str, str, str], list[str]] = {}
    for where, variant in variants:
        names.setdefault((variant.status, where, variant.reason or ""), []).append(variant.entrypoint_name)
    for (status, where, reason), own in names.items():
        more = f" and {len(own) - NAMES_SHOWN} more" if len(own) > NAMES_SHOWN else ""
        heading = f"{status} on {where}: {', '.join(own[:NAMES_SHOWN])}{more}"
        yield f"{heading}\n{textwrap.indent(reason.strip(), '  ')}"


def case_name(one: Variant | Winner | SkippedWorkload | Weakness) -> str:
    """What the caller chooses: the dtypes and the specialised constants, such as `f32 ORDER=3`."""
    return " ".join([*one.dtypes.values(), text.assignments(one.specialize)]).strip()


def largest_winners(record: KernelRecord) -> list[Winner]:
    """Each case's winner at its largest workload."""
    largest = {case_name(one): one for one in sorted(record.winners, key=lambda one: one.bytes)}
    return [one for one in record.winners if largest[case_name(one)] is one]


def winners(manifest: Manifest) -> str:
    """Each case's winner at its largest workload."""
    rows = []
    for name, record in manifest.kernels.items():
        for winner in largest_winners(record):
            workload = text.assignments(winner.workload, record.signature.shown_values)
            figures = [
                text.figure(winner.median_us),
                text.figure(winner.gb_per_s),
                text.percent(winner.roofline_share),
            ]
            dtype = case_name(winner) or record.signature.arrays[0].dtype
            rows.append([name, dtype, workload, winner.entrypoint_name, *figures])
    peaks = f"  (copy peak {text.figure(manifest.peaks.copy_gb_per_s)} GB/s)" if manifest.peaks else ""
    header = ["kernel", "dtype", "workload", "winner", ">us", ">GB/s", ">of peak"]
    return "\n".join(
        [f"{text.bold(manifest.hardware.id)}{peaks}", text.table(header, rows), *_left_undone(manifest)]
    )


def is_overstated(manifest: Manifest, winner: Winner) -> bool:
    return manifest.peaks is not None and winner.roofline_share is None


def _left_undone(manifest: Manifest) -> Iterator[str]:
    for name, record in manifest.kernels.items():
        for one in record.skipped_workloads:
            case = " ".join([name, *one.dtypes.values()])
            yield f"{case}: the workload {text.assignments(one.workload)} is skipped: {one.reason}"
        if lone := [one.entrypoint_name for one in record.variants if one.checked_against == "unverified"]:
            yield f"{name}: {', '.join(lone)} {'are' if lone[1:] else 'is'} unverified: {UNVERIFIED}"
        if untimed := {variant for winner in record.winners for variant in winner.untimed}:
            yield f"{name}: the budget left {text.count(len(untimed), 'variant')} untimed at some workload"
        if any(is_overstated(manifest, one) for one in record.winners):
            yield f"{name}: it far outruns the peaks; if it skips data or work, state its `bytes` and `flops`"


def resources(target: str, records: Sequence[KernelRecord]) -> str:
    """For a target that did not run here, the range of what each kernel's entry points use."""
    rows = []
    for record in records:
        variants = [one for one in record.variants if one.target == target and one.is_usable]
        infos = [entry.info for one in variants for entry in one.entry_points]
        if variants:
            used = [
                (
                    one.registers,
                    one.spill_bytes,
                    one.shared_bytes,
                    one.occupancy and round(100 * one.occupancy),
                )
                for one in infos
            ]
            rows.append([record.signature.name, len(variants), *map(_span, zip(*used, strict=True))])
    header = ["kernel", ">variants", ">registers", ">spill bytes", ">shared bytes", ">occupancy %"]
    return f"{text.bold(target)}  (built, not run)\n{text.table(header, rows)}"


def _span(values: Iterable[float | None]) -> str | None:
    known = [value for value in values if value is not None]
    return "-".join(dict.fromkeys((str(min(known)), str(max(known))))) if known else None


def peaks(hardware_id: str, found: Peaks) -> str:
    arithmetic = [
        [one.dtype, one.unit, one.vector_size, text.figure(one.ops_per_s / 1e9)] for one in found.arithmetic
    ]
    curve = [
        [
            text.size(one.working_set_bytes),
            *map(text.figure, (one.read_gb_per_s, one.write_gb_per_s, one.copy_gb_per_s, one.cold_gb_per_s)),
            *map(text.figure, (one.update_gb_per_s, one.cold_update_gb_per_s)),
        ]
        for one in found.memory_curve
    ]
    in_place = [">update GB/s", ">cold update GB/s"]
    return "\n\n".join(
        [
            f"{text.bold(hardware_id)}  (launch overhead {text.figure(found.launch_overhead_us)} us)",
            text.table(["dtype", "unit", ">vector size", ">Gop/s"], arithmetic),
            text.table(
                [">working set", ">read GB/s", ">write GB/s", ">copy GB/s", ">cold GB/s", *in_place], curve
            ),
        ]
    )
