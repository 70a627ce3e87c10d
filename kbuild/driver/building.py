"""The runs that work in a build folder: generating, compiling and probing."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kbuild import backends
from kbuild.backends.survey import DEVICES, TOOLCHAIN, Survey, survey
from kbuild.core import files, json_records, remote_cache
from kbuild.core.errors import Unavailable, UsageError
from kbuild.core.folder import BuildFolder
from kbuild.core.probing import ProbeOptions
from kbuild.core.remote_cache import Remote, RemoteCache
from kbuild.driver.events import Listener, Progress, Waiting
from kbuild.driver.finish import BuildResult, finish
from kbuild.graph import ninja, settled, sharing, unchanged
from kbuild.graph.cache import Cache, limit_bytes
from kbuild.graph.freshness import set_stale_results_aside
from kbuild.graph.request import Request
from kbuild.graph.sweep import claim, sweep
from kbuild.graph.targets import Targets
from kbuild.probe.results import MachineResult

if TYPE_CHECKING:
    from kbuild.fleet.session import Fleet


class _ThisMachine:
    """Does the compiling and probing that a `Fleet` does with a scheduler."""

    def probe(
        self,
        folder: BuildFolder,
        options: ProbeOptions,
        progress: Callable[[str], None],
        surveys: Mapping[str, Survey],
        afresh: bool = False,
    ) -> MachineResult:
        from kbuild.probe.machine import probe_machine

        return probe_machine(folder, options, progress, surveys, afresh)

    def with_devices(self, request: Request) -> Request:
        return request

    def compile_all(self, folder: BuildFolder, targets: Targets, jobs: int | None, *, is_quiet: bool) -> int:
        return ninja.compile_all(folder, jobs, is_quiet=is_quiet)

    def notes(self) -> list[str]:
        return []


def _workplace(
    scheduler: str | None, work: Request | BuildFolder
) -> "AbstractContextManager[_ThisMachine | Fleet]":
    if scheduler is None:
        return nullcontext(_ThisMachine())
    from kbuild.fleet import session  # a local run never imports the fleet

    return session.connected(scheduler, work)


def _holding(folder: BuildFolder, listen: Listener) -> AbstractContextManager[None]:
    """One command works in a build folder at a time."""
    return files.locked(folder.state / "lock", on_wait=lambda: listen(Waiting(folder.path)))


def _progress(listen: Listener) -> Callable[[str], None]:
    return lambda message: listen(Progress(message))


def build(
    request: Request,
    folder: BuildFolder,
    listen: Listener,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    is_quiet: bool = True,
    remote: Remote | None = None,
) -> BuildResult:
    """Unless it `is_quiet`, Ninja shows its own progress on standard error."""
    if request.sanitize and not request.compile:
        raise UsageError("--sanitize runs the kernels, so it cannot go with --no-compile")
    limit_bytes()  # refuses a bad setting now, and not after the compiling
    claim(folder)
    with _workplace(scheduler, request) as place, _holding(folder, listen):
        request = place.with_devices(request)
        remote_cache.choose(folder, remote)
        may_settle = not (request.probe or request.sanitize or remote or scheduler)
        if may_settle and (answer := settled.answer(request, folder)):
            return replace(json_records.loads(BuildResult, answer), build_dir=str(folder.path))
        started_ns = ninja.mark_start(folder)
        if not (targets := unchanged.reuse(request, folder)):
            targets = _generate(request, folder)
            set_stale_results_aside(folder)
        compiled = place.compile_all(folder, targets, jobs, is_quiet=is_quiet)
        notes = (*targets.left_out, *place.notes())
        result = _last_step(request, folder, listen, place, targets.surveys, compiled, notes, jobs)
        ninja.note_as_made(folder, ninja.GENERATED, ninja.STAMP)
        if may_settle and result.ok and "skipped" not in result.statuses:
            settled.remember(
                request, folder, targets, json_records.dumps(replace(result, compiled=0)), started_ns
            )
        return result


def first_edge(folder: BuildFolder, listen: Listener) -> Sequence[str]:
    """What a bare `ninja` runs before compiling. Returns why any backend is left out."""
    with _holding(folder, listen):
        return _generate(Request.load(folder), folder, for_ninja=True).left_out


def last_edge(folder: BuildFolder, listen: Listener) -> BuildResult:
    """What a bare `ninja` runs after compiling."""
    with _holding(folder, listen):
        return _last_step(Request.load(folder), folder, listen, _ThisMachine(), {})


def _generate(request: Request, folder: BuildFolder, *, for_ninja: bool = False) -> Targets:
    from kbuild.graph.generate import generate  # with pydantic, which is slow to import

    return generate(request, folder, for_ninja=for_ninja)


def _sanitize(
    folder: BuildFolder, options: ProbeOptions, listen: Listener, jobs: int | None, afresh: bool = False
) -> list[str]:
    from kbuild.sanitize.supervisor import sanitize  # no other build needs it

    return sanitize(folder, options.timeout_seconds, _progress(listen), jobs, afresh)


def _last_step(
    request: Request,
    folder: BuildFolder,
    listen: Listener,
    place: "_ThisMachine | Fleet",
    surveys: Mapping[str, Survey],
    compiled: int = 0,
    notes: Sequence[str] = (),
    jobs: int | None = None,
) -> BuildResult:
    """It leaves its stamp only on success, so that a bare `ninja` reports a failure again."""
    from kbuild.graph import rebuilds  # a settled build never gets here

    (folder.path / ninja.STAMP).unlink(missing_ok=True)
    notes = (*notes, *folder.index.notes)
    folder.write_findings({})
    sweep(folder)
    rebuilds.record(folder)
    Cache().trim()
    if remote := RemoteCache.of(folder):
        sharing.send(remote, folder)
    if request.sanitize:
        notes = (*notes, *_sanitize(folder, request.probe or ProbeOptions(), listen, jobs))
    probed = place.probe(folder, request.probe, _progress(listen), surveys) if request.probe else None
    notes = (*notes, *remote_cache.take_trouble(folder))
    result = finish(
        folder, probed, listen, compiled, notes, strict=bool(request.probe and request.probe.strict)
    )
    if result.ok:
        files.write(folder.path / ninja.STAMP, "")
    return result


def probe(
    path: Path,
    options: ProbeOptions,
    listen: Listener,
    *,
    scheduler: str | None = None,
    afresh: bool = False,
    sanitize: bool = False,
    remote: Remote | None = None,
) -> BuildResult:
    """Checks and times a folder that is built already."""
    if not BuildFolder(path).index.probes:
        raise UsageError(f"{path} holds source only; build it without --no-compile")
    folder = BuildFolder(path)  # read anew, once it is ours
    with _holding(folder, listen), _workplace(scheduler, folder) as place:
        remote_cache.choose(folder, remote)
        folder.index = replace(folder.index, kept=())
        notes = place.notes()
        if sanitize:
            notes = [*notes, *_sanitize(folder, options, listen, None, afresh)]
        probed = place.probe(folder, options, _progress(listen), {}, afresh)
        notes = [*notes, *remote_cache.take_trouble(folder)]
        return finish(folder, probed, listen, notes=notes, strict=options.strict)


def peaks(targets: Sequence[str], listen: Listener, *, afresh: bool = False) -> MachineResult:
    """Measures the devices' ceilings. With no targets, those of each backend that works here."""
    if not targets:
        surveys = survey(dict.fromkeys(backends.BACKENDS, (TOOLCHAIN, DEVICES))).values()
        targets = [
            found.backend for found in surveys if found.devices and found.toolchain and not found.mismatch
        ]
    with tempfile.TemporaryDirectory(prefix="kbuild-peaks-") as place:
        folder, options = BuildFolder(Path(place)), ProbeOptions()
        chosen = _generate(Request((), tuple(targets), probe=options), folder)
        ninja.compile_all(folder, None)
        result = _ThisMachine().probe(folder, options, _progress(listen), chosen.surveys, afresh)
    if not result.probed:
        raise Unavailable("; ".join((*result.errors, *result.notes)))
    return result


def check(specs: Sequence[Path]) -> list[str]:
    """The kernels' names. Raises `SpecError` with all that is wrong."""
    # Not at the top: a build with nothing to do never imports the spec reader.
    from kbuild.graph.check import check_bodies, read_specs
    from kbuild.graph.check_portable import check_portable
    from kbuild.graph.python_files import PythonFiles

    project = read_specs(specs, (), PythonFiles())
    in_source = (error for kernel in project.kernels for error in check_portable(kernel, project.targets))
    project.raise_errors(*check_bodies(project.kernels), *in_source)
    return [kernel.name for kernel in project.kernels]
