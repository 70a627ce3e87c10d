"""A build and a probe with `--scheduler`. Only they import this module, and with it the fleet."""

from kbuild.cli import pipeline
from kbuild.cli.console import Console
from kbuild.cli.finish import BuildResult, finish
from kbuild.core.folder import BuildFolder
from kbuild.core.testing import ProbeOptions
from kbuild.fleet import session
from kbuild.graph import ninja
from kbuild.graph.request import Request


def build(
    scheduler: str, request: Request, folder: BuildFolder, jobs: int | None, console: Console
) -> BuildResult:
    with session.for_building(scheduler, request) as fleet, pipeline.holding(folder, console):
        request = fleet.with_devices(request)
        targets = pipeline.update_graph(request, folder)
        compiled = fleet.compile_all(folder, targets, jobs, is_quiet=console.is_quiet)
        notes = (*targets.left_out, *fleet.notes())
        result = pipeline.last_step(request, folder, console, None, compiled, notes, fleet.probe)
        ninja.note_as_made(folder, "build.ninja", ninja.STAMP)
        return result


def probe(
    scheduler: str, folder: BuildFolder, options: ProbeOptions, console: Console, afresh: bool
) -> BuildResult:
    with session.for_probing(scheduler, folder) as fleet:
        return finish(folder, options, console, notes=fleet.notes(), afresh=afresh, prober=fleet.probe)
