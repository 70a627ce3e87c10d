"""Keeps the batches of kbuild's own kernels whole, since they are the same in every build folder.

Looking a variant up takes its source, and emitting the probes' would be a fifth of a small build.
"""

from kbuild.core import files, json_records
from kbuild.core.folder import BatchSummary, BuildFolder
from kbuild.graph.cache import Cache, Finished


def keep(folder: BuildFolder, batch: str, summary: BatchSummary) -> None:
    if "failed" not in summary.statuses:
        sources = {name: (folder.path / name).read_bytes().decode() for name in summary.sources}
        result = folder.result_path(batch).read_bytes().decode()
        Cache().store_finished(summary.job_sha256, Finished(result, sources))


def restore(folder: BuildFolder, batch: str, job_sha256: str) -> BatchSummary | None:
    """None, with nothing written, unless the cache holds all of it and its inputs are as they were."""
    cache = Cache()
    if (finished := cache.finished(job_sha256)) is None:
        return None
    summary = json_records.loads(BatchSummary, finished.result.partition("\n")[0].encode())
    root = folder.path / summary.root
    if any(files.file_digest(root / path) != sha256 for path, sha256 in summary.inputs.items()):
        return None
    binaries = {name: data for name, sha256 in summary.binaries.items() if (data := cache.binary(sha256))}
    if len(binaries) < len(summary.binaries):
        return None
    for name, text in finished.sources.items():
        files.write_if_changed(folder.path / name, text)
    for name, data in binaries.items():
        files.write_if_changed(folder.path / name, data)
    files.write_if_changed(folder.result_path(batch), finished.result)
    return summary
