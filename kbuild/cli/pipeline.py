"""The whole build, for the command and for `kbuild.build`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from kbuild.backends.survey import Survey
from kbuild.cli.console import Console
from kbuild.cli.finish import BuildResult, finish
from kbuild.core import files
from kbuild.core.folder import BuildFolder
from kbuild.core.probing import ProbeOptions
from kbuild.graph import ninja, unchanged
from kbuild.graph.cache import Cache, limit_bytes
from kbuild.graph.freshness import set_stale_results_aside
from kbuild.graph.request import Request
from kbuild.graph.sweep import claim, sweep
from kbuild.graph.targets import Targets
from kbuild.probe.machine import MachineResult, probe_machine

if TYPE_CHECKING:
    from kbuild.fleet.session import Fleet

PathLike = str | os.PathLike[str]


@contextmanager
def holding(folder: BuildFolder, console: Console) -> Iterator[None]:
    """One command works in a build folder at a time."""
    with files.locked(
        folder.state / "lock", on_wait=lambda: console.note(f"waiting for another kbuild in {folder.path}")
    ):
        yield


class _ThisMachine:
    """Does the compiling and probing that a `Fleet` does with `--scheduler`."""

    probe = staticmethod(probe_machine)

    def with_devices(self, request: Request) -> Request:
        return request

    def compile_all(self, folder: BuildFolder, targets: Targets, jobs: int | None, *, is_quiet: bool) -> int:
        return ninja.compile_all(folder, jobs, is_quiet=is_quiet)

    def notes(self) -> list[str]:
        return []


def _workplace(scheduler: str | None, request: Request) -> "AbstractContextManager[_ThisMachine | Fleet]":
    if scheduler is None:
        return nullcontext(_ThisMachine())
    from kbuild.fleet import session  # a local build never imports the fleet

    return session.for_building(scheduler, request)


def run(
    request: Request, folder: BuildFolder, jobs: int | None, console: Console, scheduler: str | None = None
) -> BuildResult:
    limit_bytes()  # refuses a bad setting now, and not after the compiling
    claim(folder)
    with _workplace(scheduler, request) as place, holding(folder, console):
        request = place.with_devices(request)
        targets = update_graph(request, folder)
        compiled = place.compile_all(folder, targets, jobs, is_quiet=console.is_quiet)
        notes = (*targets.left_out, *place.notes())
        result = last_step(request, folder, console, targets.surveys, compiled, notes, place.probe)
        ninja.note_as_made(folder, ninja.GENERATED, ninja.STAMP)
        return result


def update_graph(request: Request, folder: BuildFolder) -> Targets:
    if targets := unchanged.reuse(request, folder):
        return targets
    from kbuild.graph.generate import generate  # with pydantic, which is slow to import

    targets = generate(request, folder)
    set_stale_results_aside(folder)
    return targets


def last_step(
    request: Request,
    folder: BuildFolder,
    console: Console,
    surveys: Mapping[str, Survey] | None = None,
    compiled: int = 0,
    notes: Sequence[str] = (),
    prober: Callable[..., MachineResult] = probe_machine,
) -> BuildResult:
    """It leaves its stamp only on success, so that a bare `ninja` reports a failure again."""
    (folder.path / ninja.STAMP).unlink(missing_ok=True)
    sweep(folder)
    Cache().trim()
    result = finish(
        folder, request.probe, console, surveys=surveys, compiled=compiled, notes=notes, prober=prober
    )
    if result.ok:
        files.write(folder.path / ninja.STAMP, "")
    return result


def build(
    *specs: PathLike,
    build_dir: PathLike = "build",
    targets: str | Sequence[str] = (),
    kernels: str | Sequence[str] = (),
    compile: bool = True,
    probe: bool = True,
    jobs: int | None = None,
    budget_seconds: float | None = None,
    caches: Literal["cold", "warm"] = "cold",
    timeout_seconds: float = ProbeOptions.timeout_seconds,
    quiet: bool = True,
    scheduler: str | None = None,
) -> BuildResult:
    """Does what `kbuild SPECS...` does. A bad spec raises `SpecError`; a failed variant is in the result."""
    request = Request(
        specs=tuple(os.fspath(spec) for spec in specs) or ("specs",),
        targets=(targets,) if isinstance(targets, str) else tuple(targets),
        kernels=(kernels,) if isinstance(kernels, str) else tuple(kernels),
        compile=compile,
        probe=ProbeOptions(budget_seconds, caches, timeout_seconds) if compile and probe else None,
    )
    return run(request, BuildFolder(Path(build_dir)), jobs, Console(is_quiet=quiet), scheduler)
