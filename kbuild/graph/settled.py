"""Tells, without reading a file, that a finished build and all that it came from are as they were.

A file stands for its place, size and times, as in git's index. One of those is the time of its last change,
which no program can set back.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kbuild.core import files, json_records
from kbuild.core.folder import BuildFolder
from kbuild.core.identity import code_files
from kbuild.core.records import frozen
from kbuild.graph import ninja, unchanged
from kbuild.graph.request import Request
from kbuild.graph.targets import Targets, choose_targets

_RECORD = "settled.json"
_SHELLS_OWN = ("_", "OLDPWD", "SHLVL")


@frozen
class _Settled:
    paths: list[str]
    """From the build folder."""
    stamps_sha256: str
    answer: str
    covers_toolchains: bool


def _stamps_sha256(request: Request, folder: BuildFolder, paths: list[str]) -> str:
    environment = sorted(f"{name}={value}" for name, value in os.environ.items() if name not in _SHELLS_OWN)
    stamps, start = [json_records.dumps(request), str(Path.cwd()), *sys.path, *environment], folder.path
    stamps += ninja.commands().values()
    for path in paths:
        try:
            found = os.stat(f"{start}/{path}" if path[0] != "/" else path)  # noqa: PTH116 (Path is slow)
            stamps.append(f"{path} {found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}")
        except OSError:
            stamps.append(path)
    return files.digest(*stamps)


def _inputs(folder: BuildFolder, generated: unchanged.Generated) -> Iterator[str]:
    yield from (name for name in generated.contents if name not in generated.written)
    yield from (str(place) for path in code_files() for place in (path, path.parent))
    for summary in map(folder.summary, folder.index.batches):
        yield from (str(Path(summary.root, path)) for path in summary.inputs)


def _outputs(folder: BuildFolder, generated: unchanged.Generated) -> Iterator[str]:
    yield from (*generated.written, ninja.STAMP)
    for batch in folder.index.batches:
        summary = folder.summary(batch)
        own = [str(one(batch).relative_to(folder.path)) for one in (folder.job_path, folder.result_path)]
        yield from (*own, *summary.binaries)
        yield from (name.rpartition("/")[0] for name in (*own, *summary.binaries, *summary.sources))


def _toolchain_paths(targets: Targets) -> list[str]:
    """Their files, and where others could appear. None where a program or a driver has to be asked."""
    settings = [build.toolchain.settings if build.toolchain else {} for build in targets.chosen]
    if targets.surveys or targets.needs.host or not all("library" in one for one in settings):
        return []
    named = (path for one in settings for value in one.values() for path in value.split(os.pathsep))
    return [path for path in (*named, *sys.path, *os.get_exec_path()) if path.startswith("/")]


def remember(request: Request, folder: BuildFolder, targets: Targets, answer: str, started_ns: int) -> None:
    """Unless an input may have changed since the build read it."""
    if (generated := unchanged.recall(folder)) is None:
        return
    inputs, toolchains = list(dict.fromkeys(_inputs(folder, generated))), _toolchain_paths(targets)
    paths = [*inputs, *dict.fromkeys([*toolchains, *_outputs(folder, generated)])]
    record = _Settled(paths, _stamps_sha256(request, folder, paths), answer, bool(toolchains))
    for path in inputs:
        with suppress(OSError):
            if (folder.path / path).stat().st_ctime_ns >= started_ns:
                return
    files.write(folder.state / _RECORD, json_records.dumps(record))


def answer(request: Request, folder: BuildFolder) -> str | None:
    """What was remembered, if it still holds."""
    record = json_records.read_if_sound(_Settled, folder.state / _RECORD)
    if record is None or _stamps_sha256(request, folder, record.paths) != record.stamps_sha256:
        return None
    if record.covers_toolchains:
        return record.answer
    generated = unchanged.recall(folder)
    return record.answer if generated and generated.is_for(choose_targets(request, generated.needs)) else None
