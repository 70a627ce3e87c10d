"""Compares a build folder with its inputs by content, which Ninja's timestamps cannot do."""

import os
from functools import cache
from pathlib import Path

from kbuild.core import files
from kbuild.core.errors import Error
from kbuild.core.folder import BuildFolder


def set_aside_path(folder: BuildFolder, batch: str) -> Path:
    return folder.result_path(batch).with_suffix(".stale")


def stale_batches(folder: BuildFolder) -> list[str]:
    """Those whose result is missing, damaged, of a crash, or not of its job and inputs as they are now."""
    digest_of = cache(files.file_digest)

    @cache
    def names_in(place: str) -> set[str]:
        return {path.name for path in (folder.path / place).iterdir()}

    def is_fresh(batch: str) -> bool:
        try:
            summary = folder.summary(batch)
            root = folder.path / summary.root
            return (
                not summary.has_crashed
                and digest_of(folder.job_path(batch)) == summary.job_sha256
                and all(digest_of(root / path) == sha256 for path, sha256 in summary.inputs.items())
                and all(digest_of(folder.path / path) == sha256 for path, sha256 in summary.binaries.items())
                and all(name in names_in(place) for place, name in map(os.path.split, summary.sources))
            )
        except (Error, OSError):
            return False

    return [batch for batch in folder.index.chosen_batches if not is_fresh(batch)]


def set_stale_results_aside(folder: BuildFolder) -> None:
    """Ninja reruns an edge whose output is missing, whatever the timestamps say."""
    for batch in stale_batches(folder):
        if folder.result_path(batch).exists():
            folder.result_path(batch).replace(set_aside_path(folder, batch))
