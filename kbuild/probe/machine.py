"""Probes a build on each kind of device that this machine has."""

from collections.abc import Mapping
from dataclasses import dataclass

from kbuild.backends.survey import DEVICES, Survey, survey
from kbuild.core import files, serial
from kbuild.core.errors import DeviceError
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import DeviceInfo, Target
from kbuild.core.manifest import Manifest
from kbuild.core.testing import ProbeOptions
from kbuild.probe.hardware import HardwareProbe, Probed, Progress


@dataclass(frozen=True)
class MachineResult:
    probed: tuple[Probed, ...] = ()
    notes: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()


@dataclass(frozen=True)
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
    targets: dict[str, list[str]] = {}
    for target in folder.index.targets:
        targets.setdefault(Target.parse(target).backend, []).append(target)
    found = {**survey({name: (DEVICES,) for name in targets if name not in surveys}), **surveys}
    probed, notes, errors = [], [], []
    for backend, own in targets.items():
        if not found[backend].devices:
            notes.append(f"{', '.join(own)} is built but not run: {found[backend].device_problem}")
        for hardware_id, devices in _by_identity(found[backend].devices).items():
            try:
                result = HardwareProbe(folder, devices, options, progress, afresh).run()
            except DeviceError as error:
                errors.append(f"{hardware_id} cannot be probed: {error}")
                continue
            if result is None:
                notes.append(f"{', '.join(own)} is built but not run: it is not for {hardware_id}")
                continue
            probed.append(result)
            if result.peaks_problem:
                notes.append(f"{hardware_id} has no peaks: {result.peaks_problem}")
    here = _Here(tuple(one.manifest.hardware.id for one in probed))
    files.write_if_changed(folder.state / "here.json", serial.dumps(here))
    return MachineResult(tuple(probed), tuple(notes), tuple(errors))


def _by_identity(devices: tuple[DeviceInfo, ...]) -> dict[str, list[DeviceInfo]]:
    """Beside a GPU, a backend's software fallback is not worth a manifest."""
    groups: dict[str, list[DeviceInfo]] = {}
    for device in [one for one in devices if one.kind == "gpu"] or devices:
        if device.kind == "gpu" or device.hardware.id not in groups:
            groups.setdefault(device.hardware.id, []).append(device)
    return groups


def manifests_from_here(folder: BuildFolder) -> list[Manifest]:
    """Those of the machine that last probed the folder."""
    here = serial.read_if_sound(_Here, folder.state / "here.json") or _Here(())
    return [manifest for manifest in folder.manifests() if manifest.hardware.id in here.hardware_ids]
