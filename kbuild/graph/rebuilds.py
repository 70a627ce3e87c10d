"""Remembers why each kernel's variants last changed.

That is history, so it lies apart from the results, which are the same bytes however a build came about.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from kbuild.core import files, json_records
from kbuild.core.folder import BatchSummary, BuildFolder
from kbuild.core.records import frozen
from kbuild.graph.jobs import Job

_RECORD = "rebuilds.json"


@frozen
class Cause:
    kind: Literal["first", "spec", "source", "flags", "toolchain", "kbuild", "retry"]
    message: str


@frozen
class Rebuild:
    target: str
    time: str
    """In UTC, as ISO 8601."""
    causes: tuple[Cause, ...]


@frozen
class _Inputs:
    """Of one kernel on one target. All but the flags and the toolchain's name are digests."""

    code: str
    bodies: str
    choices: str
    flags: tuple[str, ...]
    toolchain: str | None
    toolchain_name: str
    sources: dict[str, str | None]


@frozen
class _Built:
    inputs: _Inputs
    variants_sha256: str
    rebuild: Rebuild


@frozen
class _History:
    summaries_sha256: str
    """While it stays, no job needs to be read."""
    by_target: dict[str, _Built]


def _read(folder: BuildFolder) -> dict[str, _History]:
    return json_records.read_if_sound(dict[str, _History], folder.state / _RECORD) or {}


def last_rebuilds(folder: BuildFolder, kernel: str) -> list[Rebuild]:
    """One for each target, as of the last build that finished."""
    history = _read(folder).get(kernel)
    return [one.rebuild for one in history.by_target.values()] if history else []


def record(folder: BuildFolder) -> None:
    """Once every batch has its result."""
    earlier, now = _read(folder), {}
    for name, kernel in folder.index.kernels.items():
        summaries = {batch: folder.summary(batch) for batch in kernel.batches}
        sha256 = files.digest(json_records.dumps(summaries))
        history = earlier.get(name, _History("", {}))
        if history.summaries_sha256 != sha256:
            by_target: dict[str, list[tuple[Job, BatchSummary]]] = {}
            for batch, summary in summaries.items():
                job = json_records.read(Job, folder.job_path(batch))
                by_target.setdefault(str(job.target), []).append((job, summary))
            built = {target: _built(own, history.by_target.get(target)) for target, own in by_target.items()}
            history = _History(sha256, built)
        now[name] = history
    if now != earlier:
        files.write(folder.state / _RECORD, json_records.dumps(now))


def _built(batches: Sequence[tuple[Job, BatchSummary]], before: _Built | None) -> _Built:
    inputs = _inputs(batches)
    sha256 = files.digest(*(summary.variants_sha256 for _, summary in batches))
    if before and before.variants_sha256 == sha256:  # as after a comment
        return replace(before, inputs=inputs)
    causes = tuple(_causes(before.inputs, inputs)) if before else (Cause("first", "it was the first build"),)
    causes = causes or (Cause("retry", "it was compiled again, after a crash or the loss of a binary"),)
    time = datetime.now(UTC).isoformat(timespec="seconds")
    return _Built(inputs, sha256, Rebuild(str(batches[0][0].target), time, causes))


def _inputs(batches: Sequence[tuple[Job, BatchSummary]]) -> _Inputs:
    first, works = batches[0][0], [work for job, _ in batches for work in job.work]
    bodies = (
        replace(work.body, flags={}, formula=work.body.formula and work.body.formula.unplaced())
        for work in works
    )
    flags = dict.fromkeys(work.options(first.target).flags for work in works)
    return _Inputs(
        code=first.code_sha256,
        bodies=files.digest(*dict.fromkeys(map(json_records.dumps, (works[0].signature, *bodies)))),
        choices=files.digest(json_records.dumps([choice for work in works for choice in work.choices])),
        flags=tuple(flag for own in flags for flag in own),
        toolchain=first.toolchain.identity if first.toolchain else None,
        toolchain_name=first.toolchain.description if first.toolchain else "none",
        sources={path: sha256 for _, summary in batches for path, sha256 in summary.inputs.items()},
    )


def _causes(old: _Inputs, new: _Inputs) -> Iterator[Cause]:
    # Another kbuild may pick other candidates from the same spec.
    if old.bodies != new.bodies or (old.choices != new.choices and old.code == new.code):
        yield Cause("spec", "the spec changed")
    for path, sha256 in new.sources.items():
        # A file that is read for the first time was brought in by some other change.
        if (was := old.sources.get(path, sha256)) != sha256:
            yield Cause("source", f"{path} {'appeared' if not was else 'changed' if sha256 else 'went'}")
    if old.flags != new.flags:
        yield Cause("flags", f"the flags changed from [{' '.join(old.flags)}] to [{' '.join(new.flags)}]")
    if old.toolchain != new.toolchain:
        names = f" from {old.toolchain_name} to {new.toolchain_name}"
        yield Cause("toolchain", "the toolchain changed" + names * (old.toolchain_name != new.toolchain_name))
    if old.code != new.code:
        yield Cause("kbuild", "kbuild itself changed")
