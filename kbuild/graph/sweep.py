"""Removes from a build folder what its graph no longer makes."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath

from kbuild.core import files, serial
from kbuild.core.folder import INTERNAL, BuildFolder
from kbuild.core.manifest import Manifest

SWEPT = ("jobs", "results", "src", "bin", "python", INTERNAL)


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
        functions = [
            one
            for kernel in index.kernels.values()
            for one in (kernel.testing.reference, kernel.testing.inputs)
        ]
        kept.update(str(PurePath(function.path).parent) for function in functions if function)
        for name in SWEPT:
            _sweep_tree(folder.path, name, kept)
        for place in (folder.path, folder.state, folder.manifests_dir):
            for leftover in place.glob(f".*{files.TEMPORARY_SUFFIX}"):
                leftover.unlink(missing_ok=True)
    _prune_manifests(folder)


def _sweep_tree(root: Path, name: str, kept: set[str]) -> None:
    if not (root / name).is_dir():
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
        if (manifest := serial.read_if_sound(Manifest, path)) is not None:
            kernels = {
                name: one.restricted_to(built[name])
                for name, one in manifest.kernels.items()
                if name in built
            }
            folder.write_manifest(
                replace(manifest, kernels={name: one for name, one in kernels.items() if one.variants})
            )
    files.write(stamp, state)
