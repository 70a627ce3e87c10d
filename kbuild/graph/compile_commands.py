"""Writes compile_commands.json, so that editors and linters understand the generated source."""

from collections.abc import Iterable
from pathlib import Path

from kbuild import backends
from kbuild.core import files, serial
from kbuild.core.folder import BuildFolder
from kbuild.graph.jobs import Job

# A backend's command is asked for once a body, and each variant's file is put in this one's place.
_ANY_SOURCE = "kbuild-source"


def write_compile_commands(folder: BuildFolder, jobs: Iterable[Job]) -> None:
    build_dir, commands = folder.path.resolve(), []
    for job in jobs:
        if job.toolchain is None or job.is_internal:
            continue
        backend, directory = backends.get(job.target.backend), str((build_dir / job.root).resolve())
        for work in job.work:
            command = backend.compiler().command(job.toolchain, Path(_ANY_SOURCE), work.options(job.target))
            for choice in work.choices if command else ():
                file = f"{build_dir}/{job.source_dir}/{choice.name}{backend.source_suffix}"
                arguments = [word.replace(_ANY_SOURCE, file) for word in command or ()]
                commands.append({"directory": directory, "file": file, "arguments": arguments})
    files.write_if_changed(folder.path / "compile_commands.json", serial.dumps(commands))
