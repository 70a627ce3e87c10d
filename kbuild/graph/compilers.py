"""Runs a backend's compiler on this machine. One that is a library gets a process of its own to crash."""

from collections.abc import Sequence
from contextlib import chdir, suppress
from functools import cache
from pathlib import Path
from typing import cast

from kbuild import backends
from kbuild.backends.compiling import Compiled, Options, Toolchain
from kbuild.backends.emitting import Emitted
from kbuild.core.errors import Crashed
from kbuild.core.isolation import Isolated, serve


def compile(
    backend: backends.Backend, toolchain: Toolchain, units: Sequence[Emitted], options: Options
) -> Compiled:
    if not backend.compiler().IS_LIBRARY:
        return backend.compiler().compile(toolchain, units, options)
    child = _child(toolchain.description)
    request = (Path.cwd(), backend.name, toolchain, units, options)
    if child.is_warm and len(units) == 1:
        # A variant is not blamed for the state in which earlier ones left the process.
        with suppress(Crashed):
            return cast(Compiled, child.call(*request))
    return cast(Compiled, child.call(*request))


@cache
def _child(compiler: str) -> Isolated:
    return Isolated(compiler, __name__)


def _compile(
    folder: Path, backend: str, toolchain: Toolchain, units: Sequence[Emitted], options: Options
) -> Compiled:
    with chdir(folder):
        return backends.get(backend).compiler().compile(toolchain, units, options)


def main() -> None:
    serve(_compile)
