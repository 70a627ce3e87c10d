"""The command of a compile edge: `python -m kbuild.graph.edge BATCH`, in the build folder."""

import gc
import os
import sys
from pathlib import Path

from kbuild.core import files
from kbuild.core.errors import Error
from kbuild.core.folder import BatchSummary, BuildFolder
from kbuild.core.process import die_with_parent, machine_lock

# Ninja takes each line that starts so as the path of an input. Unlike a depfile, that needs no escaping.
INPUT_PREFIX = "kbuild-input:"
# Names a file to which each edge adds a line with how many variants it compiled.
TALLY_VARIABLE = "KBUILD_TALLY"


def _inputs(summary: BatchSummary) -> set[str]:
    paths = {Path(summary.root, path): sha256 for path, sha256 in summary.inputs.items()}
    found = {str(path) for path, sha256 in paths.items() if sha256}
    if "failed" in summary.statuses:  # a missing include may appear, which changes its folder
        found.update(
            str(path.parent) for path, sha256 in paths.items() if not sha256 and path.parent.is_dir()
        )
    return found


def run(name: str) -> None:
    from kbuild.graph.batch import Batch

    folder = BuildFolder(Path.cwd())
    with files.locked(folder.state / "outputs.lock", shared=True), machine_lock(shared=True):
        batch = Batch(folder, name)
        summary = batch.run()
    for path in sorted(_inputs(summary)):
        sys.stdout.buffer.write(os.fsencode(f"{INPUT_PREFIX} {path}\n"))
    if (tally := os.environ.get(TALLY_VARIABLE)) and not batch.job.is_internal:
        with Path(tally).open("a") as file:
            file.write(f"{len(batch.compiled)}\n")


def main() -> int:
    die_with_parent()
    gc.set_threshold(100_000)  # an edge makes many small objects and hardly any cycles
    try:
        run(sys.argv[1])
    except (Error, OSError) as error:
        print(f"kbuild: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
