"""The child process in which a worker compiles.

A compiler needs a working directory of its own, and one that is a library may crash its process.
"""

import os
import pickle
import tempfile
from contextlib import chdir
from multiprocessing.connection import Connection, Pipe
from pathlib import Path, PurePath

from kbuild import backends
from kbuild.backends.compiling import Compiled, Toolchain
from kbuild.backends.shared.compilers import tools
from kbuild.backends.shared.text.framing import user_file
from kbuild.core import files
from kbuild.core.errors import CompileError, Error, Interrupted, Unsupported
from kbuild.core.process import Child, collect_seldom
from kbuild.fleet.messages import CompileInputs


class CompilerProcess:
    """Compiles one job at a time. Its temporary files go to `scratch`."""

    def __init__(self, scratch: Path) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._child = Child(__name__, (str(scratch),), (theirs.fileno(),))

    def compile(self, backend: str, toolchain: Toolchain, inputs: bytes) -> Compiled | None:
        """None if the compiler refuses the source. After raising `Interrupted`, the process is closed."""
        try:
            self._connection.send((backend, toolchain, inputs))
            answer: Compiled | Interrupted | None = self._connection.recv()
        except (OSError, EOFError):
            answer = Interrupted("the compiler's process was killed or crashed")
        if isinstance(answer, Interrupted):
            self.close()
            raise answer
        return answer

    def close(self) -> None:
        self._child.stop()


def _lay_out(inputs: CompileInputs, folder: Path) -> Path:
    """Returns the project's folder, deep enough that paths which leave it stay within `folder`."""
    # `#include "../x.h"` needs the folder that it starts from, even if no header lies there.
    origins = filter(None, (user_file(unit.text) for unit in inputs.units))
    searched = {*inputs.options.include_dirs, *(str(PurePath(path).parent) for path, _ in origins)}
    folders = [name for name in searched if not PurePath(name).is_absolute()]
    depth = max((PurePath(name).parts.count(os.pardir) for name in (*inputs.headers, *folders)), default=0)
    project = folder.joinpath(*["kbuild-project"] * depth)
    for name in (os.curdir, *folders):
        (project / name).mkdir(parents=True, exist_ok=True)
    for name, data in inputs.headers.items():
        files.write(project / name, data)
    return project


def _compile(backend: str, toolchain: Toolchain, inputs: CompileInputs) -> Compiled | Interrupted | None:
    try:
        with tools.scratch_folder() as folder, chdir(_lay_out(inputs, folder)):
            return backends.get(backend).compiler().compile(toolchain, inputs.units, inputs.options)
    except (CompileError, Unsupported):
        return None
    except Error as error:
        return Interrupted(str(error))


def main(scratch: str) -> None:
    collect_seldom()
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
    with Connection(0) as worker:
        while True:
            try:
                backend, toolchain, inputs = worker.recv()
            except EOFError:
                return
            worker.send(_compile(backend, toolchain, pickle.loads(inputs)))
