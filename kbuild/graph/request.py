"""What `kbuild` was asked for. The build folder keeps it, so that a bare `ninja` does the same."""

import os.path
from dataclasses import replace
from pathlib import Path
from typing import Self

from kbuild.core import files, json_records
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import DeviceInfo
from kbuild.core.lockfile import Entry
from kbuild.core.probing import ProbeOptions
from kbuild.core.records import frozen


@frozen
class Request:
    specs: tuple[str, ...]
    targets: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    """Patterns that narrow the build."""
    compile: bool = True
    probe: ProbeOptions | None = None
    """None to stop after compiling."""
    devices: tuple[DeviceInfo, ...] = ()
    """A fleet's. Where a backend has some, its bare target means their archs and not this machine's."""
    sanitize: bool = False
    is_for_fleet: bool = False
    """Then this machine's drivers need not be able to run what is built."""
    texts_from: str = ""
    """The folder that paths are relative to in the specs that came as text."""
    trials: tuple[Entry, ...] | None = None
    """In a round of a search, all that is built. With none, the first variant of each body and case is."""
    takes_every_lock: bool = False
    """Whether even a small space is built as kbuild.lock says."""

    def as_stored(self, folder: BuildFolder) -> Self:
        return replace(self, specs=tuple(relative_to(folder, Path(spec)) for spec in self.specs))

    def save(self, folder: BuildFolder) -> None:
        files.write_if_changed(folder.state / "request.json", json_records.dumps(self.as_stored(folder)))

    @classmethod
    def load(cls, folder: BuildFolder) -> Self:
        request = json_records.read(cls, folder.state / "request.json")
        return replace(request, specs=tuple(str(folder.path / spec) for spec in request.specs))


def relative_to(folder: BuildFolder, path: Path) -> str:
    """The way from the build folder to a path. A link at its end stays one, so that repointing it shows."""
    real = path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name
    return os.path.relpath(real, folder.path.resolve())
