"""`kbuild build` and `kbuild check`."""

from argparse import Namespace

from kbuild.cli import pipeline
from kbuild.cli.arguments import probe_options
from kbuild.cli.console import Console
from kbuild.core.folder import BuildFolder
from kbuild.graph.request import Request
from kbuild.report import text


def build(arguments: Namespace, console: Console) -> int:
    request = Request(
        specs=tuple(arguments.specs),
        targets=tuple(arguments.target),
        kernels=tuple(arguments.kernel),
        compile=not arguments.no_compile,
        probe=None if arguments.no_probe or arguments.no_compile else probe_options(arguments),
    )
    result = pipeline.run(
        request, BuildFolder(arguments.build_dir), arguments.jobs, console, arguments.scheduler
    )
    console.answer(result)
    return result.exit_status


def check(arguments: Namespace, console: Console) -> int:
    # Not at the top: a build with nothing to do never imports the spec reader.
    from kbuild.graph.check import check_bodies, read_specs
    from kbuild.graph.python_files import PythonFiles

    project = read_specs(arguments.specs, (), PythonFiles())
    project.raise_errors(*check_bodies(project.kernels))
    names = [kernel.name for kernel in project.kernels]
    console.answer(
        {"exit_status": 0, "kernels": names},
        f"{text.count(len(names), 'kernel')}, no errors: {', '.join(names)}",
    )
    return 0
