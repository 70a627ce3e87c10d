"""`kbuild info`."""

from argparse import Namespace

from kbuild import backends
from kbuild.core.errors import UsageError, did_you_mean
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import Target
from kbuild.probe.machine import manifests_from_here
from kbuild.report import entry_points
from kbuild.report.console import Console
from kbuild.report.entry_points import EntryRecord


def info(arguments: Namespace, console: Console) -> int:
    folder = BuildFolder(arguments.build_dir)
    records = _records(folder, arguments.pattern, arguments.target)
    if arguments.source or arguments.asm:
        key = "asm" if arguments.asm else "source_text"
        listings = [_assembly(folder, one) if arguments.asm else _source(folder, one) for one in records]
        values = [vars(record) | {key: listing} for record, listing in zip(records, listings, strict=True)]
        console.answer(values, "\n".join(dict.fromkeys(filter(None, listings))))
    elif arguments.pattern:
        console.answer(records, "\n\n".join(map(entry_points.details, records)))
    else:
        console.answer(records, f"{entry_points.overview(records)}\n\n`kbuild info NAME` gives the details.")
    return 0


def _records(folder: BuildFolder, pattern: str | None, targets: list[str]) -> list[EntryRecord]:
    kernels, manifests = folder.index.kernels, manifests_from_here(folder)
    records = [
        record
        for name in ([pattern] if pattern in kernels and pattern else kernels)
        for record in entry_points.entry_records(name, folder.record(kernels[name]).as_probed(manifests))
        if record.matches(pattern or "*")
        and (not targets or {record.target, Target.parse(record.target).backend} & {*targets})
    ]
    if not records and (pattern or targets):
        hint = did_you_mean(pattern or "", kernels) if pattern not in kernels else None
        built = f"{folder.path} has {', '.join(kernels)} for {', '.join(folder.index.targets)}"
        raise UsageError(f"no entry point matches; {hint or built}")
    return records


def _source(folder: BuildFolder, record: EntryRecord) -> str | None:
    return record.source and (folder.path / record.source).read_text(encoding="utf-8", errors="replace")


def _assembly(folder: BuildFolder, record: EntryRecord) -> str | None:
    if record.binary is None:
        return None
    inspector = backends.get(Target.parse(record.target).backend).inspector()
    listing = inspector.disassemble((folder.path / record.binary).read_bytes(), record.entrypoint_name)
    return f"// {record.entrypoint_name} on {record.target}\n{listing}"
