"""Probes a build on each kind of device that this machine has."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from kbuild.backends.survey import DEVICES, Survey, survey
from kbuild.core import files, json_records
from kbuild.core.errors import DeviceError
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import DeviceInfo, Target
from kbuild.core.manifest import Manifest
from kbuild.core.probing import ProbeOptions
from kbuild.core.records import frozen
from kbuild.probe.hardware import HardwareProbe, Progress
from kbuild.probe.results import MachineResult, Probed


@frozen
class _Here:
    hardware_ids: tuple[str, ...]


def probe_machine(
    folder: BuildFolder,
    options: ProbeOptions,
    progress: Progress,
    surveys: Mapping[str, Survey],
    afresh: bool = False,
) -> MachineResult:
    """`surveys` holds the backends whose devices have been looked for already."""
    targets = targets_by_backend(folder)
    found = {**survey({name: (DEVICES,) for name in targets if name not in surveys}), **surveys}
    probes, notes = [], []
    for backend, own in targets.items():
        if not found[backend].devices:
            notes.append(f"{', '.join(own)} is built but not run: {found[backend].device_problem}")
        for devices in by_identity(found[backend].devices).values():
            probes.append(HardwareProbe(folder, devices, options, progress, afresh))
    return probe_all(folder, probes, notes)


def targets_by_backend(folder: BuildFolder) -> dict[str, list[str]]:
    targets: dict[str, list[str]] = {}
    for target in folder.index.targets:
        targets.setdefault(Target.parse(target).backend, []).append(target)
    return targets


def by_identity(devices: Sequence[DeviceInfo]) -> dict[str, list[DeviceInfo]]:
    """One backend's devices on one machine. Beside a GPU, a software fallback is not worth a manifest."""
    groups: dict[str, list[DeviceInfo]] = {}
    for device in [one for one in devices if one.kind == "gpu"] or devices:
        if device.kind == "gpu" or device.hardware.id not in groups:
            groups.setdefault(device.hardware.id, []).append(device)
    return groups


def probe_all(
    folder: BuildFolder, probes: Sequence[HardwareProbe], notes: Sequence[str], *, at_once: bool = False
) -> MachineResult:
    """Hardware that cannot be probed is an error in the result, and does not stop the rest."""
    if at_once and probes:
        # Not a `with` block: on Ctrl-C it would wait for the probes to end.
        pool = ThreadPoolExecutor(len(probes))
        results = list(pool.map(_attempt, probes))
        pool.shutdown()
    else:
        results = list(map(_attempt, probes))
    probed, notes, errors = [], list(notes), []
    for probe, result in zip(probes, results, strict=True):
        hardware_id, targets = probe.device.hardware.id, targets_by_backend(folder)[probe.device.backend]
        if isinstance(result, DeviceError):
            errors.append(f"{hardware_id} cannot be probed: {result}")
        elif result is None:
            notes.append(f"{', '.join(targets)} is built but not run: it is not for {hardware_id}")
        else:
            probed.append(result)
            if result.peaks_problem:
                notes.append(f"{hardware_id} has no peaks: {result.peaks_problem}")
            if result.left_out:
                notes.append(
                    f"{hardware_id} only stands in for a GPU, so {result.left_out:,} variants are built but "
                    "not run; --exhaustive runs them"
                )
    here = _Here(tuple(one.manifest.hardware.id for one in probed))
    files.write_if_changed(folder.state / "here.json", json_records.dumps(here))
    return MachineResult(tuple(probed), tuple(notes), tuple(errors))


def _attempt(probe: HardwareProbe) -> Probed | DeviceError | None:
    try:
        return probe.run()
    except DeviceError as error:
        return error


def manifests_from_here(folder: BuildFolder) -> list[Manifest]:
    """Those of the machine or fleet that last probed the folder."""
    here = json_records.read_if_sound(_Here, folder.state / "here.json") or _Here(())
    return [manifest for manifest in folder.manifests() if manifest.hardware.id in here.hardware_ids]
