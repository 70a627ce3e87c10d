"""Tells Ninja which files a compile edge read.

A depfile has no escapes for many characters, and Ninja takes `link/..` for `.`. Such a path is named through
a symbolic link, which Ninja follows. (`deps = msvc` needs no escapes, but drops paths with "program files".)
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kbuild.core import files
from kbuild.core.folder import MARKER, BatchSummary, BuildFolder

SUFFIX = ".d"
"""After the name of the edge's result. Ninja removes the file once it has read it."""
_LINKS = Path(MARKER, "inputs")
# What every Ninja from 1.11 on reads back, given the escapes below.
_EXPRESSIBLE = re.compile(rb"[\w+,/:.~(){}%=@\[\]!\x80-\xff #$-]+(?<!:)")


def write(folder: BuildFolder, batch: str, summary: BatchSummary) -> None:
    names = [_spelled(folder, path) for path in sorted(set(_inputs(folder, summary)))]
    result = folder.result_path(batch)
    files.write(result.with_name(result.name + SUFFIX), b" ".join([b"result:", *names]) + b"\n")


def _inputs(folder: BuildFolder, summary: BatchSummary) -> Iterator[Path]:
    """The files that were read, and the folders where an include that was looked for in vain may appear."""
    for name, sha256 in summary.inputs.items():
        path = Path(summary.root, name)
        if sha256:
            yield path
        elif (place := next(one for one in path.parents if os.path.isdir(folder.path / one))) != Path():  # noqa: PTH112
            yield place


def _spelled(folder: BuildFolder, path: Path) -> bytes:
    name = os.fsencode(path)
    is_misread = os.path.realpath(folder.path / os.path.normpath(path)) != os.path.realpath(
        folder.path / path
    )
    if _EXPRESSIBLE.fullmatch(name) and not is_misread:
        return re.sub(rb"[ #]", rb"\\\g<0>", name).replace(b"$", b"$$")
    link = _LINKS / files.digest(name)[:16]
    # Another edge may have made it. Where there can be none, an input is missing, so the edge always runs.
    with suppress(OSError):
        (folder.path / _LINKS).mkdir(exist_ok=True)
        (folder.path / link).symlink_to(Path(*[os.pardir] * len(_LINKS.parts), path))
    return os.fsencode(link)
