"""The generator: specs in; jobs, the index and the Ninja file out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kbuild.core import files, serial
from kbuild.core.errors import UsageError
from kbuild.core.folder import BuildFolder, Index, IndexedKernel
from kbuild.core.identity import code_files, code_sha256
from kbuild.core.manifest import SCHEMA
from kbuild.core.templates import TEMPLATES_DIR
from kbuild.graph import ninja
from kbuild.graph.batching import Batcher
from kbuild.graph.check import check_bodies, read_specs
from kbuild.graph.compile_commands import write_compile_commands
from kbuild.graph.jobs import Job
from kbuild.graph.python_files import PythonFiles
from kbuild.graph.request import Request, relative_to
from kbuild.graph.sweep import SWEPT
from kbuild.graph.targets import Targets, choose_targets
from kbuild.spec.kernel import Kernel
from kbuild.spec.project import Project

PROBES_DIR = TEMPLATES_DIR / "probes"
_WRITTEN = (*SWEPT, "manifests", "index.json", "build.ninja", "compile_commands.json")


def claim(folder: BuildFolder) -> None:
    """Makes the folder a build folder, unless building there would overwrite or sweep away others' files."""
    in_the_way = [name for name in _WRITTEN if (folder.path / name).exists()]
    if in_the_way and not folder.state.is_dir():
        raise UsageError(
            f"{folder.path} holds a '{in_the_way[0]}' that is not kbuild's; choose another with -B"
        )
    if folder.path.is_file():
        raise UsageError(f"{folder.path} is a file; choose a folder with -B")
    folder.state.mkdir(parents=True, exist_ok=True)


def generate(request: Request, folder: BuildFolder) -> Targets:
    """Changes no graph unless every spec is sound. With no specs, the graph holds just the probes."""
    started_ns, python = ninja.mark_start(folder), PythonFiles()
    paths = [Path(spec) for spec in request.specs]
    project = read_specs(paths, request.kernels, python) if paths else Project((), (), (), ())
    with_oracle = [kernel for kernel in project.kernels if request.compile and _needs_oracle(kernel)]
    targets, host = choose_targets(request, project.targets, bool(with_oracle))
    batcher = Batcher(folder, code_sha256())
    batches = {kernel.name: batcher.add_kernel(kernel, targets.chosen) for kernel in project.kernels}
    oracles = {kernel.name: batcher.add_oracle(kernel, host) for kernel in with_oracle if host}
    probes = read_specs([PROBES_DIR], (), python).kernels if request.compile else ()
    probes_sha256 = files.digest(*(path.read_bytes() for path in code_files() if path.parent == PROBES_DIR))
    probe_batches = batcher.add_probes(probes, targets.chosen)

    texts = {name: serial.dumps(job) for name, job in batcher.jobs.items()}
    changed = {
        name for name, text in texts.items() if files.file_digest(folder.job_path(name)) != files.digest(text)
    }
    unchecked = [
        one for one in project.kernels if not batches[one.name] or changed.intersection(batches[one.name])
    ]
    project.raise_errors(*check_bodies(unchecked))

    index = Index(
        schema=SCHEMA,
        targets=tuple(str(build.target) for build in targets.chosen if not build.by_name_only),
        own_targets=tuple(str(build.target) for build in targets.chosen if build.by_name_only),
        kernels={
            kernel.name: IndexedKernel(
                kernel.signature,
                _spec_sha256(kernel),
                python.copy(kernel, folder),
                batches[kernel.name],
                oracles.get(kernel.name, ()),
            )
            for kernel in project.kernels
        },
        probes={
            probe.name: IndexedKernel(probe.signature, probes_sha256, probe.testing, probe_batches)
            for probe in probes
        },
    )
    request.save(folder)
    for name in changed:
        files.write(folder.job_path(name), texts[name])
    files.write_if_changed(folder.index_path, serial.dumps(index))
    write_compile_commands(folder, batcher.jobs.values())
    # Ninja starts edges in this order, and kbuild's own take longest.
    in_order = sorted(batcher.jobs.items(), key=lambda item: not item[1].is_internal)
    edges = [ninja.Edge(name, _describe(job)) for name, job in in_order]
    ninja.write_graph(folder, edges, _watched(folder, [*project.watched, *python.read], targets), started_ns)
    return targets


def _needs_oracle(kernel: Kernel) -> bool:
    return kernel.testing.reference is None and any(
        one.body.form != "native" for one in kernel.implementations
    )


def _spec_sha256(kernel: Kernel) -> str:
    """Leaves out where in its file a body stands, which a comment changes."""
    described = []
    for implementation in kernel.implementations:
        body = implementation.body
        snippets = [(one.name, one.op, one.operand.text) for one in body.reductions]
        bare = replace(implementation, body=replace(body, statements=None, reductions=()))
        described.append([bare, snippets, body.statements and body.statements.text])
    return files.digest(serial.dumps([kernel.signature, kernel.specialize, described]))


def _describe(job: Job) -> str:
    subject = job.work[0].signature.name
    count = sum(len(work.choices) for work in job.work)
    return f"{'oracle' if job.is_oracle else job.target} {subject} ({count} variant{'s' * (count != 1)})"


def _watched(folder: BuildFolder, read: Sequence[Path], targets: Targets) -> Iterator[str]:
    """What makes a bare `ninja` run the generator again: specs, their folders, the compilers and kbuild."""
    yield from (path for path in (relative_to(folder, path) for path in read) if path != ".")
    yield from map(str, code_files())
    for build in targets.chosen:
        settings = build.toolchain.settings.values() if build.toolchain else ()
        yield from (value for value in settings if value.startswith("/") and Path(value).is_file())
