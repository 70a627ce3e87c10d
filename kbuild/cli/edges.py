"""The commands of the graph's first and last edges, which Ninja runs in the build folder.

Every build.ninja that was ever written names this module.
"""

import sys
from pathlib import Path

from kbuild.cli.main import guarded
from kbuild.core.folder import BuildFolder
from kbuild.core.process import die_with_parent
from kbuild.driver import building
from kbuild.report import summary
from kbuild.report.console import Console


def run(edge: str, console: Console) -> int:
    folder, listen = BuildFolder(Path()), summary.narrator(console)
    if edge == "finish":
        summary.conclude(console, result := building.last_edge(folder, listen))
        return result.exit_status
    for line in building.first_edge(folder, listen):
        console.note(line)
    return 0


if __name__ == "__main__":
    die_with_parent()
    sys.exit(guarded(lambda console: run(sys.argv[1], console), Console()))
