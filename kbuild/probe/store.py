"""Keeps finished probing work: cases in the build folder, and peaks in the user's cache."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from kbuild.core import files, json_records
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import DeviceInfo
from kbuild.core.manifest import Peaks
from kbuild.core.records import frozen
from kbuild.core.remote_cache import RemoteCache
from kbuild.probe.messages import CaseResult

# Raise it when a change to the code of the measurements makes earlier peaks wrong.
PEAKS_VERSION = 1


@frozen
class StoredCase:
    key: str
    result: CaseResult


@frozen
class _StoredPeaks:
    by_key: dict[str, Peaks]


class Store:
    def __init__(self, folder: BuildFolder, device: DeviceInfo) -> None:
        self.folder, self.device = folder, device
        self.path = folder.state / "probed" / device.hardware.id
        self._used: set[Path] = set()

    def _file(self, name: str) -> Path:
        self._used.add(path := self.path / f"{name}.json")
        return path

    def case(self, name: str) -> StoredCase | None:
        return json_records.read_if_sound(StoredCase, self._file(name))

    def save_case(self, name: str, stored: StoredCase) -> None:
        files.write(self._file(name), json_records.dumps(stored))

    def targets(self, offered: tuple[str, ...], ask: Callable[[], tuple[str, ...]]) -> tuple[str, ...]:
        """Which of the offered targets the device runs. It is asked only the first time."""
        path = self._file(f"-targets-{files.digest(self.device.driver, *offered)[:16]}")
        if (targets := json_records.read_if_sound(tuple[str, ...], path)) is None:
            files.write(path, json_records.dumps(targets := ask()))
        return targets

    def forget_the_rest(self) -> None:
        for path in set(self.path.glob("*")) - self._used:
            if path.stem.partition(" ")[0] not in self.folder.index.kept:
                path.unlink(missing_ok=True)

    def _shared_name(self, key: str) -> str:
        return f"cases/{self.device.hardware.id}/{key}"

    def fetch(self, keys: Sequence[str]) -> dict[str, CaseResult]:
        """From the remote cache, by the cases' keys."""
        if not (remote := RemoteCache.of(self.folder)):
            return {}
        found = remote.records(CaseResult, map(self._shared_name, keys))
        remote.note_as_held(found)
        return {name.rpartition("/")[2]: one for name, one in found.items()}

    def share(self, by_key: Mapping[str, CaseResult]) -> None:
        if remote := RemoteCache.of(self.folder):
            texts = {key: json_records.dumps(one) for key, one in by_key.items() if one.is_final}
            remote.put({self._shared_name(key): one.encode for key, one in texts.items()})

    @property
    def _peaks_path(self) -> Path:
        name = self.device.hardware.id_with_memory(self.device.memory_bytes or 0)
        return files.cache_dir() / "peaks" / f"{name}.json"

    def _peaks_key(self, targets: tuple[str, ...]) -> str:
        probes = (probe.spec_sha256 for probe in self.folder.index.probes.values())
        return files.digest(str(PEAKS_VERSION), self.device.driver, *targets, *probes)

    def _all_peaks(self) -> dict[str, Peaks]:
        stored = json_records.read_if_sound(_StoredPeaks, self._peaks_path)
        return stored.by_key if stored else {}

    def peaks(self, targets: tuple[str, ...]) -> Peaks | None:
        return self._all_peaks().get(self._peaks_key(targets))

    def save_peaks(self, targets: tuple[str, ...], peaks: Peaks) -> None:
        with suppress(OSError):  # the manifest still gets them
            stored = _StoredPeaks(self._all_peaks() | {self._peaks_key(targets): peaks})
            files.write(self._peaks_path, json_records.dumps(stored, indent=1))
