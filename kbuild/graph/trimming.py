"""Compiles binaries again without the variants that a bundle leaves out."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from pathlib import Path
from queue import SimpleQueue

from kbuild import backends
from kbuild.backends.cpu.host import usable_cores
from kbuild.backends.emitting import Emitted
from kbuild.core import files, json_records
from kbuild.core.errors import Error, Unavailable
from kbuild.core.folder import BuildFolder
from kbuild.core.info import Info
from kbuild.core.isolation import Isolated, serve
from kbuild.core.manifest import Variant
from kbuild.core.sources import Sources
from kbuild.graph.cache import Built, Cache
from kbuild.graph.emit import emit
from kbuild.graph.jobs import Job, Work

# Variants that share a binary, each with its batch.
_Held = list[tuple[str, Variant]]


def trimmed(folder: BuildFolder, groups: Sequence[Sequence[Variant]]) -> list[bytes | str]:
    """For each group of variants, a binary that holds no others, or why there is none."""
    batches = {
        variant.key: batch
        for name, kernel in folder.index.kernels.items()
        for batch in kernel.batches
        for variant in folder.variants(name, [batch])
    }
    idle: SimpleQueue[Isolated] = SimpleQueue()

    def trim(group: Sequence[Variant]) -> bytes | str:
        cache, key = Cache(), files.digest("trimmed", *(one.key for one in group))
        if (built := cache.lookup(key)) and (binary := cache.binary(built.binary_sha256)):
            return binary
        child = idle.get()
        try:
            binary = bytes(child.call(folder.path, [(batches[one.key], one) for one in group]))
        except Error as error:
            return str(error).partition("\n")[0]
        finally:
            idle.put(child)
        cache.store(binary, {key: Built(files.digest(binary), "", ())})
        return binary

    with ExitStack() as stack, ThreadPoolExecutor(count := usable_cores()) as threads:
        for _ in range(count):
            idle.put(child := Isolated("the compiler", __name__))
            stack.callback(child.close)
        return list(threads.map(trim, groups))


def _units(folder: BuildFolder, held: _Held) -> Iterator[tuple[Job, Work, Emitted]]:
    jobs = {batch: json_records.read(Job, folder.job_path(batch)) for batch in dict(held)}
    for batch, variant in held:
        job = jobs[batch]
        work, choice = next(
            (work, one)
            for work in job.work
            for one in work.candidates
            if one.debug_name == variant.debug_name
        )
        is_native = work.body.form == "native"
        sources, inputs = Sources() if is_native else folder.copies(batch), folder.summary(batch).inputs
        with chdir(_working_folder(folder, job, work)):
            emitted = emit(work.signature, work.body, choice, job.target, sources)
        if changed := [path for path, sha256 in sources.digests.items() if sha256 != inputs.get(path)]:
            raise Unavailable(f"{changed[0]} has changed since the build")
        if files.digest(emitted.text) != files.file_digest(folder.path / str(variant.source)):
            raise Unavailable("the generated source is missing, or is not what this kbuild writes")
        yield job, work, emitted


def _working_folder(folder: BuildFolder, job: Job, work: Work) -> Path:
    """Only what the compiler reads for itself needs the project."""
    return folder.path / (job.root if work.body.form == "native" or work.body.flags else "")


def _footprint(info: Info) -> object:
    return info.registers, info.spill_bytes, info.shared_bytes, info.binary_bytes


def _compile(path: Path, held: _Held) -> bytes:
    """With the compiler that the build recorded, as a bare `ninja` would."""
    found = list(_units(folder := BuildFolder(path), held))
    (job, work, _), units = found[0], [emitted for _, _, emitted in found]
    assert job.toolchain is not None
    backend, options = backends.get(job.target.backend), work.options(job.target)
    with chdir(_working_folder(folder, job, work)):
        compiled = backend.compiler().compile(job.toolchain, units, options)
    infos = backend.inspector().inspect(compiled, units, options.arch)
    for entry in (entry for _, variant in held for entry in variant.entry_points):
        if _footprint(infos[entry.name]) != _footprint(entry.info):
            raise Unavailable(f"the compiler now makes other code of {entry.name} than was checked")
    return compiled.binary


def main() -> None:
    serve(_compile)
