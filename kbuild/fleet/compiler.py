"""The child process in which a worker compiles.

A compiler needs a working directory of its own, and one that is a library may crash its process.
"""

import os
import pickle
import tempfile
from contextlib import chdir
from pathlib import Path, PurePath

from kbuild import backends
from kbuild.backends.compiling import Compiled, Toolchain
from kbuild.backends.shared.compilers import tools
from kbuild.backends.shared.text.framing import user_file
from kbuild.core import files
from kbuild.core.errors import CompileError, Unsupported
from kbuild.core.isolation import Isolated, serve
from kbuild.fleet.messages import CompileInputs


def start(scratch: Path) -> Isolated:
    """It is called with what `_compile` takes. Its temporary files go to `scratch`."""
    return Isolated("the compiler", __name__, str(scratch))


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


def _compile(backend: str, toolchain: Toolchain, pickled: bytes) -> Compiled | None:
    """None if the compiler refuses the source."""
    inputs: CompileInputs = pickle.loads(pickled)
    try:
        with tools.scratch_folder() as folder, chdir(_lay_out(inputs, folder)):
            return backends.get(backend).compiler().compile(toolchain, inputs.units, inputs.options)
    except (CompileError, Unsupported):
        return None


def main(scratch: str) -> None:
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
    serve(_compile)
