"""`kbuild info`."""

from argparse import Namespace
from collections.abc import Iterable, Sequence

from kbuild.core.folder import BuildFolder
from kbuild.driver import inspecting
from kbuild.report import entry_points
from kbuild.report.console import Console


def info(arguments: Namespace, console: Console) -> int:
    folder = BuildFolder(arguments.build_dir)
    records = inspecting.entry_records(folder, arguments.pattern, arguments.target)

    def answer(key: str, values: Sequence[object], listings: Iterable[str | None]) -> None:
        extended = [vars(record) | {key: value} for record, value in zip(records, values, strict=True)]
        console.answer(extended, "\n".join(dict.fromkeys(filter(None, listings))))

    if arguments.ir:
        stages = inspecting.stages(folder, records)
        answer("ir", stages, map(entry_points.stages, records, stages))
    elif arguments.source or arguments.asm:
        key, read = ("asm", inspecting.assembly) if arguments.asm else ("source_text", inspecting.source)
        listings = [read(folder, record) for record in records]
        answer(key, listings, listings)
    elif arguments.pattern:
        console.answer(records, "\n\n".join(map(entry_points.details, records)))
    else:
        console.answer(records, f"{entry_points.overview(records)}\n\n`kbuild info NAME` gives the details.")
    return 0
