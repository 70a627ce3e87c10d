"""Writes the Ninja files and runs Ninja.

Only kbuild's own file names and the path of Python reach a command. Users' paths appear once, escaped,
as inputs of the generator.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from kbuild.backends.cpu.host import usable_cores
from kbuild.core import files, templates
from kbuild.core.errors import Interrupted, Unavailable, UsageError
from kbuild.core.folder import MARKER, BuildFolder
from kbuild.core.process import python_command
from kbuild.core.records import frozen
from kbuild.graph import client, depfile, workers

STAMP = "finished.stamp"
# The compile edges without the first and last, whose work `kbuild` does itself while it holds the lock.
COMPILE_FILE = f"{MARKER}/compile.ninja"
# Touched when the generator starts. Until it ends, that leaves build.ninja out of date.
STARTED = f"{MARKER}/generating"
GENERATED = f"{MARKER}/generated.stamp"


@frozen
class Edge:
    batch: str
    description: str


def escape_path(path: str) -> str:
    if re.search(r"[\n\r]", path):
        raise UsageError(f"Ninja cannot name a path with a line break in it: {path!r}")
    return re.sub(r"[$ :]", r"$\g<0>", path).replace("|", "${bar}")


def _escape_command(words: Sequence[str]) -> str:
    return shlex.join(words).replace("$", "$$")


def commands() -> dict[str, str]:
    """How the edges start, which depends on where Python and kbuild are installed."""
    return {
        "python": _escape_command(python_command("")[:-1]),
        "client": _escape_command([sys.executable, "-I", "-S", client.__file__]),
    }


def mark_start(folder: BuildFolder) -> int:
    """Returns the file system's own time, in nanoseconds."""
    files.write(folder.path / STARTED, "")
    return (folder.path / STARTED).stat().st_mtime_ns


def mark_end(folder: BuildFolder, started_ns: int) -> None:
    """Dated from before the specs were read, so that Ninja sees an edit that was made meanwhile."""
    files.write(folder.path / GENERATED, "", mtime_ns=started_ns)


def write_graph(folder: BuildFolder, edges: Sequence[Edge], watched: Iterable[str], started_ns: int) -> None:
    values = {
        **commands(),
        "depfile_suffix": depfile.SUFFIX,
        "stamp": STAMP,
        "generated": GENERATED,
        "compile_file": COMPILE_FILE,
        "edges": edges,
        "watched": [escape_path(path) for path in dict.fromkeys([STARTED, *watched])],
    }
    compile_text = templates.render("build.ninja.in", compile_edges=True, **values)
    files.write_if_changed(folder.path / COMPILE_FILE, compile_text)
    text = templates.render("build.ninja.in", compile_edges=False, **values)
    files.write(folder.path / "build.ninja", text)
    mark_end(folder, started_ns)


def _program() -> str:
    import ninja

    if found := shutil.which("ninja", path=ninja.BIN_DIR) or shutil.which("ninja"):
        return str(Path(found).absolute())
    raise Unavailable("there is no ninja program; pip install ninja")


def _quietly(folder: BuildFolder, *arguments: str) -> bytes:
    command = [_program(), "-f", COMPILE_FILE, *arguments]
    environment = os.environ | {"NINJA_STATUS": "[%f/%t] "}
    return subprocess.run(command, cwd=folder.path, env=environment, capture_output=True, check=False).stdout


def note_as_made(folder: BuildFolder, *outputs: str) -> None:
    """Tells Ninja's log that `kbuild` itself has just done these edges' work."""
    if (folder.path / ".ninja_log").exists():
        _quietly(folder, "-t", "restat", *outputs)


def compile_all(
    folder: BuildFolder, jobs: int | None, *, is_quiet: bool = False, program: Sequence[str] = ()
) -> int:
    """Runs the compile edges, and returns how many variants a compiler ran for."""
    planned = _quietly(folder, "-n")
    if planned.endswith(b"no work to do.\n"):
        return 0
    jobs = min(jobs or usable_cores(), max(1, planned.count(b"\n")))
    with workers.running(folder, jobs, program) as (descriptor, tally):
        done = subprocess.run(
            [_program(), "-f", COMPILE_FILE, "-j", str(jobs), *["--quiet"] * is_quiet],
            cwd=folder.path,
            env=os.environ | {client.WORKERS_VARIABLE: str(descriptor)},
            pass_fds=[descriptor],
            stdout=2,
            check=False,
        )
        if done.returncode:
            raise Interrupted("the build stopped before its end; what was finished is kept")
        return sum(map(int, tally.read_text().split()))
