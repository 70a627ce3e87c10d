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
        result = finish(folder, probe_options(arguments), console, afresh=arguments.force)
    if not result.manifests and not result.errors:
        raise Unavailable(f"no device of this machine runs {', '.join(result.targets)}")
    console.answer(result)
    return result.exit_status
