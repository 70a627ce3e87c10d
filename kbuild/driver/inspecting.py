"""What a build folder holds: its entry points, and their code at each stage."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import pairwise

from kbuild import backends
from kbuild.core import json_records
from kbuild.core.errors import CompileError, Unsupported, UsageError, did_you_mean
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import Target
from kbuild.core.identity import code_sha256
from kbuild.core.info import Info
from kbuild.core.manifest import EntryPoint, Status
from kbuild.core.records import frozen
from kbuild.core.sources import Copies
from kbuild.graph.jobs import Job, Work
from kbuild.probe.machine import manifests_from_here
from kbuild.spec.kernel import Choice


@frozen
class EntryRecord:
    kernel: str
    target: str
    entrypoint_name: str
    debug_name: str
    status: Status
    reason: str | None
    source: str | None
    binary: str | None
    info: Info

    def matches(self, pattern: str) -> bool:
        """A kernel's name, a glob, or the start of an entry point's name up to a '_'."""
        return fnmatchcase(self.kernel, pattern) or any(
            fnmatchcase(self.entrypoint_name, pattern + end) for end in ("", "_*")
        )


@frozen
class Stage:
    name: str
    text: str | None
    """The IR after the pass of that name, or None if it changed nothing."""


def entry_records(folder: BuildFolder, pattern: str | None, targets: Collection[str]) -> list[EntryRecord]:
    """One for each entry point and target that match."""
    kernels, manifests = folder.index.kernels, manifests_from_here(folder)
    every = (
        EntryRecord(
            name,
            one.target,
            entry.name,
            one.debug_name,
            one.status,
            one.reason,
            one.source,
            one.binary,
            entry.info,
        )
        for name in ([pattern] if pattern in kernels and pattern else kernels)
        for one in folder.record(kernels[name]).as_probed(manifests)
        for entry in one.entry_points or (EntryPoint(one.entrypoint_name),)
    )
    records = [
        record
        for record in every
        if record.matches(pattern or "*")
        and (not targets or {record.target, Target.parse(record.target).backend} & {*targets})
    ]
    if not records and (pattern or targets):
        hint = did_you_mean(pattern or "", kernels) if pattern not in kernels else None
        built = f"{folder.path} has {', '.join(kernels)} for {', '.join(folder.index.targets)}"
        raise UsageError(f"no entry point matches; {hint or built}")
    return records


def source(folder: BuildFolder, record: EntryRecord) -> str | None:
    return record.source and (folder.path / record.source).read_text(encoding="utf-8", errors="replace")


def assembly(folder: BuildFolder, record: EntryRecord) -> str | None:
    if record.binary is None:
        return None
    inspector = backends.get(Target.parse(record.target).backend).inspector()
    listing = inspector.disassemble((folder.path / record.binary).read_bytes(), record.entrypoint_name)
    return f"// {record.entrypoint_name} on {record.target}\n{listing}"


def stages(folder: BuildFolder, records: Sequence[EntryRecord]) -> list[list[Stage] | None]:
    """For each record, the passes as far as they got, which are run again. None for native source."""
    wanted = {(one.target, one.debug_name) for one in records}
    found: dict[tuple[str, str], list[Stage]] = {}
    for batch in {batch for one in records for batch in folder.index.kernels[one.kernel].batches}:
        job = json_records.read(Job, folder.job_path(batch))
        if job.code_sha256 != code_sha256():
            raise UsageError(f"another version of kbuild built {folder.path}; build it again to see its IR")
        sources = folder.copies(batch)
        for work in (one for one in job.work if one.body.form != "native"):
            for choice in work.candidates:
                if (key := (str(job.target), choice.debug_name)) in wanted:
                    found[key] = _stages(work, choice, job.target, sources)
    if records and not found:
        raise UsageError(f"{records[0].entrypoint_name} is native source, which has no IR; try --source")
    return [found.get((one.target, one.debug_name)) for one in records]


def _stages(work: Work, choice: Choice, target: Target, sources: Copies) -> list[Stage]:
    from kbuild.graph.emit import emit  # the compiler is slow to import, and the rest of `info` needs none
    from kbuild.ir.text import show

    shown: list[tuple[str, str]] = []
    with suppress(CompileError, Unsupported):  # the variant's record has the reason
        emit(
            work.signature,
            work.body,
            choice,
            target,
            sources,
            after=lambda name, state: shown.append((name, show(state))),
        )
    return [
        Stage(name, None if text == before else text)
        for (_, before), (name, text) in pairwise([("", ""), *shown])
    ]
