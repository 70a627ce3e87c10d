"""The work of a compile edge. Under a bare `ninja` it is a process: `python -m kbuild.graph.edge BATCH`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from kbuild.core import files
from kbuild.core.errors import Error
from kbuild.core.folder import BuildFolder
from kbuild.core.process import collect_seldom, die_with_parent, machine_lock
from kbuild.graph import depfile

if TYPE_CHECKING:
    from kbuild.graph.batch import Compile


def run(folder: BuildFolder, name: str, tally: Path | None = None, elsewhere: "Compile | None" = None) -> int:
    """Returns the edge's exit status. `tally` gains a line with how many variants were compiled."""
    from kbuild.graph.batch import Batch

    collect_seldom()
    # A worker on this machine may be waiting to time, so it cannot be waited for with the lock held.
    turn = nullcontext() if elsewhere else machine_lock(shared=True)
    try:
        with files.locked(folder.state / "outputs.lock", shared=True), turn:
            batch = Batch(folder, name, elsewhere)
            depfile.write(folder, name, batch.run())
        if tally and not batch.job.is_internal:
            with tally.open("a") as file:
                file.write(f"{len(batch.compiled)}\n")
    except (Error, OSError) as error:
        print(f"kbuild: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    die_with_parent()
    try:
        sys.exit(run(BuildFolder(Path.cwd()), sys.argv[1]))
    except KeyboardInterrupt:
        sys.exit(130)
