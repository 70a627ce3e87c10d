"""Tells, without parsing a spec, that the generator would write just what it wrote last time.

Importing the spec reader and expanding the variants is most of a build that has nothing to do. Any doubt
here means that the generator runs.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from kbuild.core import files, json_records
from kbuild.core.folder import BuildFolder
from kbuild.core.identity import code_sha256
from kbuild.core.records import frozen
from kbuild.graph import ninja
from kbuild.graph.freshness import stale_batches
from kbuild.graph.request import Request, relative_to
from kbuild.graph.targets import Needs, Targets, choose_targets

_RECORD = "generated.json"
_WRITTEN = ("index.json", "build.ninja", "compile_commands.json", ninja.COMPILE_FILE, ".kbuild/request.json")


@frozen
class Generated:
    request_sha256: str
    contents: dict[str, str | None]
    """Digests of the files and folders that the generator read, and of the files that it wrote."""
    written: tuple[str, ...]
    needs: Needs
    targets_sha256: str

    def is_for(self, targets: Targets) -> bool:
        return _targets_sha256(targets) == self.targets_sha256


def _request_sha256(request: Request, folder: BuildFolder) -> str:
    places = [os.path.realpath(path) for path in (str(folder.path), *request.specs)]
    stored = json_records.dumps(request.as_stored(folder))
    return files.digest(code_sha256(), stored, *places, *ninja.commands().values())


def _targets_sha256(targets: Targets) -> str:
    return files.digest(json_records.dumps([targets.chosen, targets.host]))


def _content(path: Path) -> str | None:
    try:
        return files.digest(*sorted(one.name for one in path.iterdir()))
    except OSError:
        return files.file_digest(path)


def forget(folder: BuildFolder) -> None:
    (folder.state / _RECORD).unlink(missing_ok=True)


def remember(
    request: Request, folder: BuildFolder, read: Iterable[Path], targets: Targets, started_ns: int
) -> None:
    """`read` holds files and folders. A file's folder counts too, since a module may appear beside it."""
    inputs = {place for path in read for place in (path, path if path.is_dir() else path.parent)}
    contents = {relative_to(folder, path): _content(path) for path in sorted(inputs)}
    if any(not path.exists() or path.stat().st_ctime_ns >= started_ns for path in inputs):
        return  # it may have changed since it was read
    copies = (str(path.relative_to(folder.path)) for path in sorted(folder.path.glob("python/**/*.py")))
    used = {Path(function.path).parts[:2] for function in folder.index.functions}
    written = (*_WRITTEN, *(name for name in copies if Path(name).parts[:2] in used))
    contents |= {name: _content(folder.path / name) for name in written}
    record = Generated(
        _request_sha256(request, folder), contents, written, targets.needs, _targets_sha256(targets)
    )
    files.write(folder.state / _RECORD, json_records.dumps(record))


def recall(folder: BuildFolder) -> Generated | None:
    return json_records.read_if_sound(Generated, folder.state / _RECORD)


def reuse(request: Request, folder: BuildFolder) -> Targets | None:
    """What the generator would return, or None if it must run."""
    record = recall(folder)
    if record is None or record.request_sha256 != _request_sha256(request, folder):
        return None
    started_ns = ninja.mark_start(folder)
    if any(_content(folder.path / name) != sha256 for name, sha256 in record.contents.items()):
        return None
    stale: list[str] = []  # a job may be damaged, or a file that a spec names may be gone
    targets = choose_targets(request, record.needs, meanwhile=lambda: stale.extend(stale_batches(folder)))
    if stale or not record.is_for(targets):
        return None
    ninja.mark_end(folder, started_ns)
    return targets
