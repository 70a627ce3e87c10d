"""The work of a compile edge. Under a bare `ninja` it is a process: `python -m kbuild.graph.edge BATCH`."""

import os
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from kbuild.core import files
from kbuild.core.errors import Error
from kbuild.core.folder import BatchSummary, BuildFolder
from kbuild.core.process import collect_seldom, die_with_parent, machine_lock

if TYPE_CHECKING:
    from kbuild.graph.batch import Compile

# Ninja takes each line that starts so as the path of an input. Unlike a depfile, that needs no escaping.
INPUT_PREFIX = "kbuild-input:"


def _inputs(folder: BuildFolder, summary: BatchSummary) -> Iterator[Path]:
    """The files that were read, and the folders where an include that was looked for in vain may appear."""
    for name, sha256 in summary.inputs.items():
        path = Path(summary.root, name)
        if sha256:
            yield path
        elif (place := next(one for one in path.parents if os.path.isdir(folder.path / one))) != Path():  # noqa: PTH112
            yield place


def run(folder: BuildFolder, name: str, tally: Path | None = None, elsewhere: "Compile | None" = None) -> int:
    """Returns the edge's exit status. `tally` gains a line with how many variants were compiled."""
    from kbuild.graph.batch import Batch

    collect_seldom()
    # A worker on this machine may be waiting to time, so it cannot be waited for with the lock held.
    turn = nullcontext() if elsewhere else machine_lock(shared=True)
    try:
        with files.locked(folder.state / "outputs.lock", shared=True), turn:
            batch = Batch(folder, name, elsewhere)
            summary = batch.run()
        if tally and not batch.job.is_internal:
            with tally.open("a") as file:
                file.write(f"{len(batch.compiled)}\n")
    except (Error, OSError) as error:
        print(f"kbuild: {error}", file=sys.stderr)
        return 1
    for path in sorted(set(_inputs(folder, summary))):
        os.write(1, os.fsencode(f"{INPUT_PREFIX} {path}\n"))
    return 0


if __name__ == "__main__":
    die_with_parent()
    try:
        sys.exit(run(BuildFolder(Path.cwd()), sys.argv[1]))
    except KeyboardInterrupt:
        sys.exit(130)
