"""The commands of the graph's first and last edges, which Ninja runs in the build folder."""

import sys
from pathlib import Path

from kbuild.cli import pipeline
from kbuild.cli.console import Console
from kbuild.cli.main import guarded
from kbuild.core.folder import BuildFolder
from kbuild.core.process import die_with_parent
from kbuild.graph.request import Request


def run(edge: str, console: Console) -> int:
    folder = BuildFolder(Path())
    with pipeline.holding(folder, console):
        request = Request.load(folder)
        if edge == "finish":
            return pipeline.last_step(request, folder, console).exit_status
        from kbuild.graph.generate import generate

        for line in generate(request, folder, for_ninja=True).left_out:
            console.note(line)
        return 0


if __name__ == "__main__":
    die_with_parent()
    sys.exit(guarded(lambda console: run(sys.argv[1], console), Console()))
