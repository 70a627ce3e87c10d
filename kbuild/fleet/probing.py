"""Probes a build on each kind of device that the workers have."""

import socket
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import cast

from kbuild.core.errors import DeviceError
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import DeviceInfo, Target
from kbuild.core.probing import ProbeOptions
from kbuild.fleet import channel
from kbuild.fleet.messages import Member, Place, ProbeJob
from kbuild.probe.hardware import HardwareProbe, Progress
from kbuild.probe.machine import probe_all, targets_by_backend
from kbuild.probe.messages import Answer, Ask, AskCase, AskTargets, variant_id
from kbuild.probe.results import MachineResult


class RemoteStation:
    """A device of some worker. Each question carries all the files it needs, so any equal can answer it."""

    def __init__(self, link: socket.socket, folder: BuildFolder, place: Place, device: DeviceInfo) -> None:
        self.link, self.folder, self.place, self.device = link, folder, place, device
        self._is_closed = False

    def ask(self, about: Ask[Answer]) -> Answer:
        if self._is_closed:
            raise DeviceError("probing was stopped")
        return cast(Answer, channel.call(self.link, ProbeJob(self.place, about, dict(self._files(about)))))

    def close(self) -> None:
        self._is_closed = True

    def _files(self, about: Ask[Answer]) -> Iterator[tuple[str, bytes]]:
        folder, index = self.folder, self.folder.index
        if isinstance(about, AskTargets):
            return
        batches = [batch for probe in index.probes.values() for batch in probe.batches]
        variants = [
            variant
            for name, probe in index.probes.items()
            for variant in folder.variants(name, probe.batches)
            if Target.parse(variant.target).backend == self.device.backend
        ]
        paths = {folder.index_path}
        if isinstance(about, AskCase):
            kernel, wanted = index.kernels[about.kernel], set(about.variant_ids)
            batches += [*kernel.batches, *kernel.oracle_batches]
            variants += [
                one for one in folder.variants(about.kernel, kernel.batches) if variant_id(one) in wanted
            ]
            variants += folder.variants(about.kernel, kernel.oracle_batches)
            forwards = [index.kernels[name] for name in kernel.testing.forwards]
            batches += [name for one in forwards for name in one.batches]
            testings = (one.testing for one in (kernel, *forwards))
            for function in (own for one in testings for own in (one.reference, one.inputs) if own):
                paths.update((folder.path / function.path).parent.rglob("*.py"))
        for path in paths.union(map(folder.result_path, batches)):
            yield str(path.relative_to(folder.path)), path.read_bytes()
        for name, variant in {one.binary: one for one in variants if one.binary}.items():
            yield name, folder.binary(variant)


def probe_fleet(
    link: socket.socket,
    members: Sequence[Member],
    folder: BuildFolder,
    options: ProbeOptions,
    progress: Progress,
    afresh: bool,
) -> MachineResult:
    targets = targets_by_backend(folder)
    by_identity: dict[str, dict[Place, DeviceInfo]] = {}
    for member in members:
        for place, device in member.report.places.items():
            if device.backend in targets:
                by_identity.setdefault(place.hardware_id, {}).setdefault(place, device)
    probes, notes = [], []
    for hardware_id, devices in sorted(by_identity.items()):
        # A manifest speaks of one driver.
        drivers = Counter(place.driver for place in devices)
        driver = max(drivers, key=lambda name: (drivers[name], name))
        if others := sorted(drivers.keys() - {driver}):
            notes.append(f"{hardware_id} is probed with driver {driver}, and not with {', '.join(others)}")
        stations = [
            RemoteStation(link, folder, *pair) for pair in devices.items() if pair[0].driver == driver
        ]
        infos = [station.device for station in stations]
        probes.append(HardwareProbe(folder, infos, options, progress, afresh, elsewhere=stations))
    for backend in sorted(targets.keys() - {probe.device.backend for probe in probes}):
        notes.append(f"{', '.join(targets[backend])} is built but not run: no worker has a {backend} device")
    return probe_all(folder, probes, notes, at_once=True)
