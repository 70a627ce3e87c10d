"""Removes from a build folder what its graph no longer makes, and nothing that is not kbuild's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath

from kbuild import backends
from kbuild.core import files, json_records
from kbuild.core.errors import UsageError
from kbuild.core.folder import INTERNAL, BuildFolder
from kbuild.core.manifest import Manifest

SWEPT = ("jobs", "results", "src", "bin", "python", INTERNAL)
WRITTEN = (*SWEPT, "manifests", "index.json", "build.ninja", "compile_commands.json")
_DIGEST_NAME = "[0-9a-f]" * 16


def claim(folder: BuildFolder) -> None:
    """Makes the folder a build folder, unless building there would overwrite or sweep away others' files."""
    in_the_way = [name for name in WRITTEN if os.path.lexists(folder.path / name)]
    if in_the_way and not folder.state.is_dir():
        raise UsageError(
            f"{folder.path} holds a '{in_the_way[0]}' that is not kbuild's; choose another with -B"
        )
    if folder.path.is_file():
        raise UsageError(f"{folder.path} is a file; choose a folder with -B")
    folder.state.mkdir(parents=True, exist_ok=True)


def sweep(folder: BuildFolder) -> None:
    index = folder.index
    with files.locked(folder.state / "outputs.lock"):
        kept: set[str] = set()
        for batch in index.batches:
            summary = folder.summary(batch)
            own = (folder.job_path(batch), folder.result_path(batch))
            kept.update(
                summary.sources, summary.binaries, (str(path.relative_to(folder.path)) for path in own)
            )
        kept.update(str(PurePath(function.path).parent) for function in index.functions)
        for name in _own_folders(folder):
            _sweep_tree(folder.path, name, kept)
        for name in SWEPT:
            with suppress(OSError):  # unless it is empty
                (folder.path / name).rmdir()
        for place in (folder.path, folder.state, folder.manifests_dir):
            for leftover in place.glob(f".*{files.TEMPORARY_SUFFIX}"):
                leftover.unlink(missing_ok=True)
    _prune_manifests(folder)


def _own_folders(folder: BuildFolder) -> Iterator[str]:
    """A user's src/ or bin/ may have grown around these since the first build, as with `-B .`."""
    for jobs in sorted(folder.path.glob("jobs/*")):
        if jobs.name.partition("-")[0] in backends.BACKENDS:
            # The jobs are written first and swept last, so they tell of a target after any kill.
            yield from (f"{name}/{jobs.name}" for name in ("src", "bin", "results", "jobs"))
    yield from (f"{INTERNAL}/src", f"{INTERNAL}/bin", f"results/{INTERNAL}", f"jobs/{INTERNAL}")
    yield from (f"python/{path.name}" for path in folder.path.glob(f"python/{_DIGEST_NAME}"))


def _sweep_tree(root: Path, name: str, kept: set[str]) -> None:
    if name in kept or not (root / name).is_dir():
        return
    for entry in list(os.scandir(root / name)):
        if (inner := f"{name}/{entry.name}") in kept:
            continue
        if entry.is_dir(follow_symlinks=False):
            _sweep_tree(root, inner, kept)
        else:
            Path(entry).unlink(missing_ok=True)
    with suppress(OSError):  # unless it is empty
        (root / name).rmdir()


def _prune_manifests(folder: BuildFolder) -> None:
    """Manifests of hardware that is not probed now must not speak of code that is gone."""
    results = (files.file_digest(folder.result_path(batch)) or "" for batch in folder.index.batches)
    paths = sorted(folder.manifests_dir.glob("*.json"))
    state, stamp = files.digest(*results, *(path.name for path in paths)), folder.state / "pruned"
    if not paths or files.file_digest(stamp) == files.digest(state):
        return
    built = {name: folder.record(kernel) for name, kernel in folder.index.kernels.items()}
    for path in paths:
        if (manifest := json_records.read_if_sound(Manifest, path)) is not None:
            kernels = {
                name: one.restricted_to(built[name])
                for name, one in manifest.kernels.items()
                if name in built
            }
            folder.write_manifest(
                replace(manifest, kernels={name: one for name, one in kernels.items() if one.variants})
            )
    files.write(stamp, state)
