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
    options, afresh = probe_options(arguments), arguments.force
    with holding(folder, console):
        if arguments.scheduler is None:
            result = finish(folder, options, console, afresh=afresh)
        else:
            from kbuild.fleet import session  # a local probe never imports the fleet

            with session.for_probing(arguments.scheduler, folder) as fleet:
                notes = fleet.notes()
                result = finish(folder, options, console, notes=notes, afresh=afresh, prober=fleet.probe)
    if not result.manifests and not result.errors:
        owner = "the workers" if arguments.scheduler else "this machine"
        raise Unavailable(f"no device of {owner} runs {', '.join(result.targets)}")
    console.answer(result)
    return result.exit_status
