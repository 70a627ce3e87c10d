"""Writes the Ninja file and runs Ninja.

Only kbuild's own file names and the path of Python reach a command. Users' paths appear once, escaped,
as inputs of the generator.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kbuild.core import files, templates
from kbuild.core.errors import Interrupted, UsageError
from kbuild.core.folder import BuildFolder
from kbuild.core.process import OWNER_VARIABLE, python_command
from kbuild.graph.edge import INPUT_PREFIX, TALLY_VARIABLE

STAMP = "finished.stamp"


@dataclass(frozen=True)
class Edge:
    batch: str
    description: str


def escape_path(path: str) -> str:
    if re.search(r"[|\n\r]", path):
        raise UsageError(f"Ninja cannot name a path with '|' or a line break in it: {path!r}")
    return re.sub(r"[$ :]", r"$\g<0>", path)


def write_graph(folder: BuildFolder, edges: Sequence[Edge], watched: Iterable[str]) -> None:
    text = templates.render(
        "build.ninja.in",
        python=shlex.join(python_command("")[:-1]).replace("$", "$$"),
        input_prefix=INPUT_PREFIX,
        stamp=STAMP,
        edges=edges,
        watched=[escape_path(path) for path in dict.fromkeys(watched)],
    )
    # Even when it is unchanged: its timestamp tells Ninja that the generator has seen the specs.
    files.write(folder.path / "build.ninja", text)


def _command(*arguments: str) -> list[str]:
    import ninja

    return [str(Path(ninja.BIN_DIR, "ninja")), *arguments]


def note_as_made(folder: BuildFolder, output: str) -> None:
    """Tells Ninja's log that `kbuild` itself has just done an edge's work."""
    if (folder.path / ".ninja_log").exists():
        subprocess.run(_command("-t", "restat", output), cwd=folder.path, capture_output=True, check=False)


def compile_all(folder: BuildFolder, jobs: int | None, *, is_quiet: bool = False) -> int:
    """Runs the compile edges, and returns how many variants a compiler ran for."""
    note_as_made(folder, "build.ninja")
    with tempfile.NamedTemporaryFile("r", prefix="kbuild-tally-") as tally:
        environment = os.environ | {OWNER_VARIABLE: str(os.getpid()), TALLY_VARIABLE: tally.name}
        command = _command("-j", str(jobs or _usable_cores()), *["--quiet"] * is_quiet, "compiled")
        status = subprocess.run(command, cwd=folder.path, env=environment, stdout=2, check=False).returncode
        if status:
            raise Interrupted("the build stopped before its end; what was finished is kept")
        return sum(map(int, tally))


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
