"""The last step of a build: probe, report what failed, and settle the exit status."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from kbuild.backends.survey import Survey
from kbuild.cli.console import Console
from kbuild.core.folder import BuildFolder
from kbuild.core.manifest import Manifest, Variant
from kbuild.core.probing import ProbeOptions
from kbuild.probe.machine import MachineResult, probe_machine
from kbuild.report import summary, text
from kbuild.report.entry_points import as_probed

SUCCESS, VARIANT_FAILED, BAD_USAGE = 0, 1, 2


@dataclass(frozen=True)
class Failure:
    kernel: str
    entrypoint_name: str
    target: str
    reason: str | None
    hardware: str | None
    """None where it failed to build."""


@dataclass(frozen=True)
class BuildResult:
    """What `kbuild --json` prints, and what `kbuild.build` returns."""

    exit_status: int
    build_dir: str
    targets: tuple[str, ...]
    compiled: int
    """The variants that a compiler really ran for."""
    timed: int
    """The variants that a timer really ran for."""
    statuses: dict[str, int]
    """How many variants have each."""
    manifests: tuple[str, ...]
    failures: tuple[Failure, ...]
    errors: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return self.exit_status == SUCCESS


def finish(
    folder: BuildFolder,
    options: ProbeOptions | None,
    console: Console,
    *,
    surveys: Mapping[str, Survey] | None = None,
    compiled: int = 0,
    notes: Sequence[str] = (),
    afresh: bool = False,
    prober: Callable[..., MachineResult] = probe_machine,
) -> BuildResult:
    machine = prober(folder, options, console.progress, surveys or {}, afresh) if options else MachineResult()
    manifests = [one.manifest for one in machine.probed]
    statuses: Counter[str] = Counter()
    unusable, has_failed = [], False
    for name in folder.index.kernels:
        statuses += (own := _statuses(folder, name, manifests))
        has_failed |= bool(own["failed"])
        if own.total() == own["skipped"]:
            unusable.append(f"'{name}' has no usable variant on {', '.join(folder.index.targets)}")
    refused = list(_refused(folder, manifests))
    for paragraph in summary.refusals(
        (hardware or variant.target, variant) for _, hardware, variant in refused
    ):
        console.note(paragraph)
    if options:
        _show_tables(folder, manifests, console)
    errors = (*machine.errors, *unusable)
    for line in (*notes, *machine.notes, *(f"error: {error}" for error in errors)):
        console.note(line)
    timed = sum(one.timed for one in machine.probed)
    counts = ", ".join(f"{number:,} {status}" for status, number in sorted(statuses.items()))
    console.result(
        f"{text.count(statuses.total(), 'variant')} ({counts}); {compiled:,} compiled, {timed:,} timed"
    )
    return BuildResult(
        exit_status=VARIANT_FAILED if has_failed or machine.errors else BAD_USAGE if unusable else SUCCESS,
        build_dir=str(folder.path),
        targets=folder.index.targets,
        compiled=compiled,
        timed=timed,
        statuses=dict(statuses),
        manifests=tuple(str(folder.manifest_path(manifest.hardware.id)) for manifest in manifests),
        failures=tuple(
            Failure(name, one.entrypoint_name, one.target, one.reason, hardware)
            for name, hardware, one in refused
            if one.status == "failed"
        ),
        errors=errors,
        notes=(*notes, *machine.notes),
    )


def _statuses(folder: BuildFolder, name: str, manifests: Sequence[Manifest]) -> Counter[str]:
    kernel = folder.index.kernels[name]
    if manifests:
        return Counter(variant.status for variant in as_probed(folder.record(kernel), manifests))
    return sum((Counter(folder.summary(batch).statuses) for batch in kernel.batches), Counter())


def _refused(folder: BuildFolder, manifests: Sequence[Manifest]) -> Iterator[tuple[str, str | None, Variant]]:
    """Each failed or skipped variant, with its kernel and the hardware that refused it, if any did."""
    for name, kernel in folder.index.kernels.items():
        troubled = [
            batch for batch in kernel.batches if folder.summary(batch).statuses.keys() & {"failed", "skipped"}
        ]
        unbuilt = [variant for variant in folder.variants(name, troubled) if variant.reason]
        yield from ((name, None, variant) for variant in unbuilt)
        known = {(variant.target, variant.entrypoint_name) for variant in unbuilt}
        for manifest in (one for one in manifests if name in one.kernels):
            for variant in manifest.kernels[name].variants:
                if variant.reason and (variant.target, variant.entrypoint_name) not in known:
                    yield name, manifest.hardware.id, variant


def _show_tables(folder: BuildFolder, manifests: Sequence[Manifest], console: Console) -> None:
    run = {
        one.target
        for manifest in manifests
        for record in manifest.kernels.values()
        for one in record.variants
    }
    records = [folder.record(kernel) for kernel in folder.index.kernels.values()]
    built = {one.target for record in records for one in record.variants if one.is_usable}
    tables = [summary.resources(target, records) for target in folder.index.targets if target in built - run]
    for table in (*tables, *(summary.winners(manifest) for manifest in manifests if manifest.kernels)):
        console.result(f"{table}\n")
