"""A build folder as it was at one moment. All that a call may need is read at once, and decoded later."""

from contextlib import suppress
from pathlib import Path

from kbuild.core.errors import Error
from kbuild.core.folder import BatchSummary, BuildFolder

# A build that is running may remove a binary just after its name was read.
ATTEMPTS = 3


class Snapshot(BuildFolder):
    """A file that is missing or damaged is an error only for the kernel that needs it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._files: dict[Path, bytes | OSError] = {}
        self._manifest_paths = super().manifest_paths()
        wanted = list(self._manifest_paths)
        for batch in dict.fromkeys(name for one in self.index.kernels.values() for name in one.batches):
            with suppress(Error, OSError):
                wanted += (path / name for name in self.summary(batch).binaries)
        for file in wanted:
            with suppress(OSError):
                self.read(file)

    @property
    def is_whole(self) -> bool:
        return all(isinstance(data, bytes) for data in self._files.values())

    def read(self, path: Path) -> bytes:
        if path not in self._files:
            try:
                self._files[path] = path.read_bytes()
            except OSError as error:
                self._files[path] = error
        if isinstance(data := self._files[path], OSError):
            raise data
        return data

    def manifest_paths(self) -> list[Path]:
        return self._manifest_paths

    def summary(self, batch: str) -> BatchSummary:
        return self._read_summary(batch)


def take_snapshot(path: Path) -> Snapshot:
    for _ in range(ATTEMPTS):
        if (snapshot := Snapshot(path)).is_whole:
            break
    return snapshot
