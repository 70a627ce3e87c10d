"""`kbuild replay`: finds a variant's failed check in the manifests, and has a worker run it again."""

import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path

from kbuild import backends
from kbuild.core import files
from kbuild.core.errors import Unavailable, UsageError, did_you_mean
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import Target
from kbuild.core.manifest import KernelRecord, Manifest, Variant
from kbuild.core.probing import ProbeOptions
from kbuild.core.records import frozen
from kbuild.graph.request import Request
from kbuild.probe.messages import AskReplay, variant_id
from kbuild.probe.supervisor import Supervisor, WorkerLost


@frozen
class Replayed:
    exit_status: int
    entrypoint_name: str
    hardware: str
    reason: str | None
    """None if it passed this time."""
    output: str
    arrays: tuple[str, ...]


def replay(folder: BuildFolder, name: str, targets: Collection[str], output: Path | None) -> Replayed:
    probed = list(_probed(folder, targets))
    named = [
        one
        for one in probed
        if name in (one[2].entrypoint_name, *(entry.name for entry in one[2].entry_points))
    ]
    if not named:
        failed = [variant.entrypoint_name for _, _, variant in probed if variant.failed_check]
        hint = did_you_mean(name, failed) or f"those with a failed check: {', '.join(failed[:8]) or 'none'}"
        raise UsageError(f"no variant named '{name}' has been checked in {folder.path}; {hint}")
    if not (found := [one for one in named if one[2].failed_check]):
        reason = next((f": {variant.reason}" for _, _, variant in named if variant.reason), "")
        raise UsageError(f"{name} has no failed check to run again{reason}")
    for manifest, record, variant in found:
        devices = backends.get(manifest.hardware.runtime).driver().devices()
        if device := next((one for one in devices if one.hardware.id == manifest.hardware.id), None):
            assert variant.failed_check is not None
            voters = (one for one in record.variants if one.case == variant.case and one.status == "ok")
            output = output or Path(f"{name}.npz")
            files.write(output, b"")  # a place that cannot be written is the caller's mistake, and no crash
            ask = AskReplay(
                record.signature.name,
                variant_id(variant),
                tuple(map(variant_id, voters)),
                variant.failed_check,
                output.absolute(),
                Request.load(folder).probe or ProbeOptions(),
            )
            with closing(Supervisor(folder, device)) as supervisor:
                fault = _fault(supervisor, ask)
            return Replayed(int(bool(fault)), name, device.hardware.id, fault, str(output), _arrays(output))
    raise Unavailable(f"{name} failed on {found[0][0].hardware.id}, which this machine does not have")


def _probed(
    folder: BuildFolder, targets: Collection[str]
) -> Iterator[tuple[Manifest, KernelRecord, Variant]]:
    """The verdicts that hold for the code as it is built now."""
    kernels = folder.index.kernels
    for manifest in folder.manifests():
        for name in (one for one in manifest.kernels if one in kernels):
            record = manifest.kernels[name].restricted_to(folder.record(kernels[name]))
            for variant in record.every_variant:
                if not targets or {variant.target, Target.parse(variant.target).backend} & {*targets}:
                    yield manifest, record, variant


def _fault(supervisor: Supervisor, ask: AskReplay) -> str | None:
    try:
        return supervisor.ask(ask)
    except WorkerLost as error:
        return str(error)


def _arrays(path: Path) -> tuple[str, ...]:
    if not path.stat().st_size:
        path.unlink()
        raise Unavailable("the check's inputs could not be made again")
    with zipfile.ZipFile(path) as archive:
        return tuple(name.removesuffix(".npy") for name in archive.namelist())
