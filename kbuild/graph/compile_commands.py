"""Writes compile_commands.json, so that editors and linters understand the generated source."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from kbuild import backends
from kbuild.core import files, json_records
from kbuild.core.folder import BuildFolder
from kbuild.graph.jobs import Job


def write_compile_commands(folder: BuildFolder, jobs: Iterable[Job]) -> None:
    build_dir = folder.path.resolve()
    commands = [command for job in jobs if not job.is_internal for command in _commands(build_dir, job)]
    files.write_if_changed(folder.path / "compile_commands.json", json_records.dumps(commands))


def _commands(build_dir: Path, job: Job) -> Iterator[dict[str, object]]:
    if job.toolchain is None:
        return
    backend, directory = backends.get(job.target.backend), str((build_dir / job.root).resolve())
    for work in job.work:
        options = work.options(job.target)
        if work.body.form == "native":  # its quoted includes lie beside the original, not the generated file
            options = replace(
                options, include_dirs=(str(PurePath(work.body.path).parent), *options.include_dirs)
            )
        if command := backend.compiler().command(job.toolchain, options):
            for choice in work.choices:
                file = f"{build_dir}/{job.source_dir}/{choice.name}{backend.source_suffix}"
                yield {"directory": directory, "file": file, "arguments": [*command, file]}
