"""Processes that do the compile edges' work for as long as one `kbuild` command lasts.

Starting Python and a compiler costs as much as a small batch, so `kbuild` pays for it once a core and not
once an edge. Ninja still decides what runs and when. The socket is inherited and has no name, so no other
program can reach it, and a death at either end closes it.
"""

import os
import socket
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from kbuild.core import files, process
from kbuild.core.folder import BuildFolder
from kbuild.graph import edge

if TYPE_CHECKING:
    from kbuild.graph.batch import Compile

# A batch's name is a path under the build folder.
MAX_NAME_BYTES = 4096


@contextmanager
def running(folder: BuildFolder, count: int, program: Sequence[str] = ()) -> Iterator[tuple[int, Path]]:
    """Gives the descriptor that the edges send their requests to, and the file that `edge.run` tallies in.

    `program` is a module whose `main` wraps the one here, and its further arguments.
    """
    module, *more = program or [__name__]
    if process.can_fork():
        import kbuild.graph.batch  # noqa: F401 (once, for all the workers)
    with ExitStack() as stack:
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="kbuild-", ignore_cleanup_errors=True)
        )
        tally = Path(scratch, "tally")
        tally.touch()
        sending, listening = socket.socketpair()
        stack.enter_context(sending)
        with listening, Path(os.devnull).open("w") as nowhere:
            streams = (listening.fileno(), nowhere.fileno(), nowhere.fileno())
            for _ in range(count):
                child = process.Child(module, (str(folder.path.absolute()), str(tally), *more), streams)
                stack.callback(child.stop)
        yield sending.fileno(), tally


def _serve(batch: str, output: int, folder: BuildFolder, tally: Path, elsewhere: "Compile | None") -> int:
    with process.writing_to(output):
        try:
            return edge.run(folder, batch, tally, elsewhere)
        except Exception:  # a bug in kbuild, shown as an edge that ran by itself would show it
            traceback.print_exc()
            return 1


def main(folder: str, tally: str, elsewhere: "Compile | None" = None) -> None:
    # The command removes this folder, with whatever a compiler that was cut short left in it.
    os.environ["TMPDIR"] = tempfile.tempdir = str(Path(tally).parent)
    process.removed_if_orphaned.append(Path(tally).parent)
    os.environ[files.CACHE_VARIABLE] = str(files.cache_dir())  # it may be a relative path
    os.chdir(folder)
    listening = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(listening, 1, 3)[1]:
        with os.fdopen(descriptors[0], "rb", 0) as request, os.fdopen(descriptors[1], "wb", 0) as answer:
            batch = os.fsdecode(request.read(MAX_NAME_BYTES))
            status = _serve(batch, descriptors[2], BuildFolder(Path(folder)), Path(tally), elsewhere)
            answer.write(bytes([status]))
