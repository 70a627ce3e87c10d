"""`kbuild explain`."""

from argparse import Namespace

from kbuild.core.folder import BuildFolder
from kbuild.driver import explaining
from kbuild.report.console import Console
from kbuild.report.explanation import explanation


def explain(arguments: Namespace, console: Console) -> int:
    found = explaining.explain(BuildFolder(arguments.build_dir), arguments.name, arguments.target)
    console.answer(found, explanation(found))
    return 0
