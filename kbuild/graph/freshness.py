"""Compares a build folder with its inputs by content, which Ninja's timestamps cannot do."""

from functools import cache
from pathlib import Path

from kbuild.core import files
from kbuild.core.errors import Error
from kbuild.core.folder import BuildFolder


def set_aside_path(folder: BuildFolder, batch: str) -> Path:
    return folder.result_path(batch).with_suffix(".stale")


def set_stale_results_aside(folder: BuildFolder) -> None:
    """Ninja reruns an edge whose output is missing, whatever the timestamps say."""
    digest_of = cache(files.file_digest)

    def is_fresh(batch: str) -> bool:
        try:
            summary = folder.summary(batch)
        except Error:
            return False
        root = folder.path / summary.root
        return (
            digest_of(folder.job_path(batch)) == summary.job_sha256
            and all(digest_of(root / path) == sha256 for path, sha256 in summary.inputs.items())
            and all(digest_of(folder.path / path) == sha256 for path, sha256 in summary.binaries.items())
            and all((folder.path / path).is_file() for path in summary.sources)
        )

    for batch in folder.index.batches:
        if folder.result_path(batch).exists() and not is_fresh(batch):
            folder.result_path(batch).replace(set_aside_path(folder, batch))
