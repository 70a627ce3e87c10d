"""`kbuild probe`."""

from argparse import Namespace

from kbuild.cli.arguments import probe_options
from kbuild.cli.console import Console
from kbuild.cli.finish import finish
from kbuild.cli.pipeline import holding
from kbuild.core.errors import Unavailable, UsageError
from kbuild.core.folder import BuildFolder


def probe(arguments: Namespace, console: Console) -> int:
    if not BuildFolder(arguments.build_dir).index.probes:
        raise UsageError(f"{arguments.build_dir} holds source only; build it without --no-compile")
    folder = BuildFolder(arguments.build_dir)  # read anew, once it is ours
    with holding(folder, console):
        if arguments.scheduler is None:
            result = finish(folder, probe_options(arguments), console, afresh=arguments.force)
        else:
            from kbuild.cli import distributing

            options = probe_options(arguments)
            result = distributing.probe(arguments.scheduler, folder, options, console, arguments.force)
    if not result.manifests and not result.errors:
        owner = "the workers" if arguments.scheduler else "this machine"
        raise Unavailable(f"no device of {owner} runs {', '.join(result.targets)}")
    console.answer(result)
    return result.exit_status
