"""The generator: specs in; jobs, the index and the Ninja file out."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kbuild.core import files, json_records
from kbuild.core.errors import Error, UsageError
from kbuild.core.folder import BuildFolder, Index, IndexedKernel
from kbuild.core.identity import code_files, code_sha256
from kbuild.core.installation import TEMPLATES_DIR
from kbuild.core.manifest import schema_for
from kbuild.graph import ninja, unchanged
from kbuild.graph.batching import Batcher
from kbuild.graph.check import check_bodies, read_specs
from kbuild.graph.compile_commands import write_compile_commands
from kbuild.graph.jobs import Job
from kbuild.graph.locking import Locks, read_locks
from kbuild.graph.python_files import PythonFiles
from kbuild.graph.request import Request, relative_to
from kbuild.graph.sweep import WRITTEN
from kbuild.graph.targets import Needs, Targets, choose_targets
from kbuild.spec.default_sizes import with_unequal_sizes
from kbuild.spec.kernel import KernelSpec
from kbuild.spec.project import Project

PROBES_DIR = TEMPLATES_DIR / "probes"
# Ninja's own retries outlast a file server's clock that is ahead by this much.
CLOCK_SLACK_SECONDS = 2


def generate(request: Request, folder: BuildFolder, *, for_ninja: bool = False) -> Targets:
    """Changes no graph unless every spec is sound. With no specs, the graph holds just the probes."""
    started_ns, python = ninja.mark_start(folder), PythonFiles()
    paths = [Path(spec) for spec in request.specs]
    texts = (path for path in paths if path.parent.resolve() == folder.texts_dir.resolve())
    bases = dict.fromkeys(texts if request.texts_from else (), Path(request.texts_from))
    project = Project((), (), (), ())
    if paths:
        is_searched = request.trials is not None or request.takes_every_lock
        project = read_specs(paths, request.kernels, python, bases, is_searched=is_searched)
    with_oracle = [kernel for kernel in project.kernels if request.compile and _needs_oracle(kernel)]
    needs = Needs(project.targets, bool(with_oracle))
    targets = choose_targets(request, needs, meanwhile=lambda: _check_new_bodies(project, folder))
    host, kernels = targets.host, list(map(_completed, project.kernels))
    batcher, locks = Batcher(folder, code_sha256()), Locks(request, read_locks(kernels))
    batches = {kernel.name: batcher.add_kernel(kernel, targets.chosen, locks) for kernel in kernels}
    locks.note_strangers(project.names)
    oracles = {kernel.name: batcher.add_oracle(kernel, host) for kernel in with_oracle if host}
    indexed = {
        kernel.name: IndexedKernel(
            kernel.signature,
            _spec_sha256(kernel),
            python.copy(kernel, folder),
            batches[kernel.name],
            oracles.get(kernel.name, ()),
        )
        for kernel in kernels
    }
    others = [name for name in project.names if name not in indexed and request.trials is None]
    kept = _still_whole(BuildFolder(folder.path), others)
    every = kept | {name: _with_forward_digests(one, indexed) for name, one in indexed.items()}
    index = Index(
        schema=max((schema_for(one.signature) for one in every.values()), default=1),
        targets=tuple(str(build.target) for build in targets.chosen if not build.by_name_only),
        own_targets=tuple(str(build.target) for build in targets.chosen if build.by_name_only),
        kernels={name: every[name] for name in project.names if name in every} if kept else every,
        probes=_add_probes(batcher, targets) if request.compile else {},
        notes=tuple(locks.notes),
        kept=tuple(kept),
    )
    read = [*project.watched, *python.read]
    watched = list(_watched(folder, read, targets))
    if for_ninja:
        _refuse_future_dates(folder, watched)

    unchanged.forget(folder)
    request.save(folder)
    for name, job in batcher.jobs.items():
        files.write_if_changed(folder.job_path(name), json_records.dumps(job))
    folder.write_index(index)
    write_compile_commands(folder, batcher.jobs.values())
    # Ninja starts edges in this order, and kbuild's own take longest, then those for views.
    in_order = sorted(
        batcher.jobs.items(), key=lambda item: (not item[1].is_internal, "-views." not in item[0])
    )
    ninja.write_graph(
        folder, [ninja.Edge(name, _describe(job)) for name, job in in_order], watched, started_ns
    )
    unchanged.remember(request, folder, read, targets, started_ns)
    return targets


def _still_whole(folder: BuildFolder, names: Sequence[str]) -> dict[str, IndexedKernel]:
    """Those of the named kernels that an earlier build has finished."""
    found = {}
    for name in names if folder.index_path.exists() else ():
        with suppress(Error, KeyError):
            kernel = folder.index.kernels[name]
            for batch in (*kernel.batches, *kernel.oracle_batches):
                folder.summary(batch)
            found[name] = kernel
    return found


def _check_new_bodies(project: Project, folder: BuildFolder) -> None:
    """Type-checking needs the compiler, which a build with nothing to do should not even import."""
    record = folder.state / "checked.json"
    keys = [files.digest(code_sha256(), _spec_sha256(kernel)) for kernel in project.kernels]
    sound = set(json_records.read_if_sound(list[str], record) or ())
    unchecked = [kernel for kernel, key in zip(project.kernels, keys, strict=True) if key not in sound]
    project.raise_errors(*check_bodies(unchecked))
    files.write_if_changed(record, json_records.dumps(keys))


def _add_probes(batcher: Batcher, targets: Targets) -> dict[str, IndexedKernel]:
    probes = read_specs([PROBES_DIR], (), PythonFiles()).kernels
    sha256 = files.digest(*(path.read_bytes() for path in code_files() if path.parent == PROBES_DIR))
    batches = batcher.add_probes(probes, targets.chosen)
    return {probe.name: IndexedKernel(probe.signature, sha256, probe.testing, batches) for probe in probes}


def _refuse_future_dates(folder: BuildFolder, watched: Sequence[str]) -> None:
    """Ninja would run the generator a hundred times, and then give up without naming the file."""
    for path in (folder.path / name for name in watched):
        if path.exists() and path.stat().st_mtime > time.time() + CLOCK_SLACK_SECONDS:
            raise UsageError(
                f"{path.resolve()} is dated in the future; touch it, or run kbuild and not ninja"
            )


def _needs_oracle(kernel: KernelSpec) -> bool:
    forms = {one.body.form for one in kernel.implementations}
    return kernel.testing.reference is None and "portable" in forms and "declarative" not in forms


def _completed(kernel: KernelSpec) -> KernelSpec:
    """With its workloads, and with what only its body tells."""
    kernel = replace(kernel, testing=with_unequal_sizes(kernel))
    if not any(one.body.formula for one in kernel.implementations):
        return kernel
    from kbuild.graph import declarative  # the compiler is slow to import

    return declarative.with_batch_size(replace(kernel, testing=declarative.probing(kernel)))


def _with_forward_digests(kernel: IndexedKernel, kernels: dict[str, IndexedKernel]) -> IndexedKernel:
    """So a backward kernel is checked again when the one that it is checked against changes."""
    forwards = {name: kernels[name] for name in kernel.testing.forwards}
    digests = {
        name: files.digest(one.spec_sha256, json_records.dumps(one.testing)) for name, one in forwards.items()
    }
    return replace(kernel, testing=replace(kernel.testing, forwards=digests))


def _spec_sha256(kernel: KernelSpec) -> str:
    """Leaves out where in its file a body stands, which a comment changes."""
    bodies = ((one, one.body.formula and one.body.formula.unplaced()) for one in kernel.implementations)
    described = [replace(one, body=replace(one.body, formula=formula)) for one, formula in bodies]
    return files.digest(json_records.dumps([kernel.signature, kernel.specialize, described]))


def _describe(job: Job) -> str:
    names = {work.signature.name for work in job.work}
    subject = names.pop() if len(names) == 1 else "kbuild's own kernels"
    count = sum(len(work.choices) for work in job.work)
    return f"{'oracle' if job.is_oracle else job.target} {subject} ({count} variant{'s' * (count != 1)})"


def _watched(folder: BuildFolder, read: Sequence[Path], targets: Targets) -> Iterator[str]:
    """What makes a bare `ninja` run the generator again: specs, their folders, the compilers and kbuild."""
    for path in read:
        # Where the specs' folder is the build folder too, each build changes some of its folders.
        name = relative_to(folder, path)
        if not (path.is_dir() and name.partition("/")[0] in (".", *WRITTEN)):
            yield name
    yield from map(str, code_files())
    for build in targets.chosen:
        settings = build.toolchain.settings.values() if build.toolchain else ()
        yield from (value for value in settings if value.startswith("/") and Path(value).is_file())
