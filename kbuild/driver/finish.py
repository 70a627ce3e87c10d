"""The last step of a build: report what failed, and settle the exit status."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kbuild.core.folder import BuildFolder
from kbuild.core.manifest import Manifest, Variant, Weakness, counted_statuses
from kbuild.core.records import frozen
from kbuild.driver.events import Listener, Probed, Refused
from kbuild.probe.results import MachineResult

if TYPE_CHECKING:
    from kbuild.runtime.library import Library

SUCCESS, VARIANT_FAILED, BAD_USAGE = 0, 1, 2


@frozen
class Failure:
    kernel: str
    entrypoint_name: str
    target: str
    reason: str | None
    hardware: str | None
    """None where it failed to build, or under a sanitizer."""


@frozen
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
    warnings: tuple[str, ...] = ()
    """Constant memory that nothing fills, and each class of hard input on which all variants of a case are
    wrong. With `strict` they are errors."""

    @property
    def ok(self) -> bool:
        return self.exit_status == SUCCESS

    def __fspath__(self) -> str:
        """So `kbuild.load` and `kbuild.bundle` take it as its folder."""
        return self.build_dir

    def load(self, backend: str | None = None, *, device: Any = None) -> "Library":
        from kbuild.runtime.library import load

        return load(self, backend, device=device)


def finish(
    folder: BuildFolder,
    probed: MachineResult | None,
    listen: Listener,
    compiled: int = 0,
    notes: Sequence[str] = (),
    *,
    strict: bool = False,
) -> BuildResult:
    """`probed` is None where the build stops after compiling."""
    machine = probed or MachineResult()
    manifests = [
        replace(
            one, kernels={name: own for name, own in one.kernels.items() if name not in folder.index.kept}
        )
        for one in (each.manifest for each in machine.probed)
    ]
    statuses: Counter[str] = Counter()
    unusable, has_failed = [], False
    for name in folder.index.chosen:
        statuses += (own := _statuses(folder, name, manifests))
        has_failed |= bool(own["failed"])
        if own.total() == own["skipped"]:
            unusable.append(f"'{name}' has no usable variant on {', '.join(folder.index.targets)}")
    refused = list(_refused(folder, manifests))
    listen(Refused([(hardware or variant.target, variant) for _, hardware, variant in refused]))
    weaknesses = (*_unfilled_constants(folder), *_weaknesses(manifests))
    errors = (*machine.errors, *weaknesses * strict)
    if probed:
        listen(_probed(folder, manifests))
    return BuildResult(
        exit_status=VARIANT_FAILED if has_failed or errors else BAD_USAGE if unusable else SUCCESS,
        build_dir=str(folder.path),
        targets=folder.index.targets,
        compiled=compiled,
        timed=sum(one.timed for one in machine.probed),
        statuses=dict(statuses),
        manifests=tuple(str(folder.manifest_path(manifest.hardware.id)) for manifest in manifests),
        failures=tuple(
            Failure(name, one.entrypoint_name, one.target, one.reason, hardware)
            for name, hardware, one in refused
            if one.status == "failed"
        ),
        errors=(*errors, *unusable),
        notes=(*notes, *machine.notes),
        warnings=() if strict else weaknesses,
    )


def _unfilled_constants(folder: BuildFolder) -> Iterator[str]:
    for name, kernel in folder.index.chosen.items():
        unfilled = {one for batch in kernel.batches for one in folder.summary(batch).unfilled_constants}
        for variable in sorted(unfilled):
            yield (
                f"'{name}' reads the __constant__ variable '{variable}', which nothing fills\n"
                f"  add it to `args`, as `{variable}: in constant DTYPE[SIZE]`"
            )


def _weaknesses(manifests: Sequence[Manifest]) -> Iterator[str]:
    """One message for each kernel and class, with its first example."""
    found: dict[tuple[str, str], list[tuple[Manifest, Weakness]]] = {}
    for manifest in manifests:
        for name, record in manifest.kernels.items():
            for one in record.weaknesses:
                found.setdefault((name, one.inputs), []).append((manifest, one))
    for (name, inputs), own in found.items():
        (manifest, first), others = own[0], len(own) - 1
        more = f", and in {others} more case{'s' * (others > 1)}" if others else ""
        yield (
            f"{'some' if first.is_disputed else 'every'} variant of '{name}' is wrong on {inputs}, "
            f"on {manifest.hardware.id}{more}\n"
            f"  {first.entrypoint_name}: {first.reason}\n"
            f"  `kbuild replay {first.entrypoint_name}` saves it, and a `domain` would rule it out"
        )


def _statuses(folder: BuildFolder, name: str, manifests: Sequence[Manifest]) -> Counter[str]:
    kernel = folder.index.kernels[name]
    if manifests or folder.findings:
        return counted_statuses(folder.record(kernel).as_probed(manifests, with_views=True))
    return sum((Counter(folder.summary(batch).statuses) for batch in kernel.batches), Counter())


def _is_told(variant: Variant) -> bool:
    """Nobody asked for a variant for views, so one that was skipped is no news."""
    return bool(variant.reason) and not (variant.is_for_views and variant.status == "skipped")


def _refused(folder: BuildFolder, manifests: Sequence[Manifest]) -> Iterator[tuple[str, str | None, Variant]]:
    """Each failed or skipped variant, with its kernel and the hardware that refused it, if any did."""
    for name, kernel in folder.index.chosen.items():
        troubled = [
            batch
            for batch in kernel.batches
            if folder.findings or folder.summary(batch).statuses.keys() & {"failed", "skipped"}
        ]
        unbuilt = [variant for variant in folder.variants(name, troubled) if _is_told(variant)]
        yield from ((name, None, variant) for variant in unbuilt)
        known = {(variant.target, variant.entrypoint_name) for variant in unbuilt}
        for manifest in (one for one in manifests if name in one.kernels):
            for variant in manifest.kernels[name].every_variant:
                if _is_told(variant) and (variant.target, variant.entrypoint_name) not in known:
                    yield name, manifest.hardware.id, variant


def _probed(folder: BuildFolder, manifests: Sequence[Manifest]) -> Probed:
    judged = (record for manifest in manifests for record in manifest.kernels.values())
    run = {one.target for record in judged for one in record.variants}
    records = [folder.record(kernel) for kernel in folder.index.chosen.values()]
    built = {one.target for record in records for one in record.variants if one.is_usable}
    return Probed(manifests, [target for target in folder.index.targets if target in built - run], records)
