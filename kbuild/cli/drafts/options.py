"""`-D`, `-I` and `--include`: what a file's own build tells the compiler."""

import os.path
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from kbuild.cli.drafts.found import Request
from kbuild.core.errors import UsageError
from kbuild.core.records import frozen
from kbuild.core.sources import Sources

_MACRO = re.compile(r"([A-Za-z_]\w*(?:\([\w, ]*\))?)(?:=(.*))?", re.ASCII)


@frozen
class Options:
    defines: dict[str, str]
    include_dirs: tuple[Path, ...]
    include: tuple[str, ...]

    @classmethod
    def of(cls, defines: Sequence[str], include_dirs: Sequence[Path], include: Sequence[str]) -> Self:
        macros = {}
        for text in defines:
            if (match := _MACRO.fullmatch(text)) is None:
                raise UsageError(f"-D takes NAME or NAME=VALUE on one line, not {text!r}")
            macros[match[1]] = "1" if match[2] is None else match[2].strip()
        for folder in include_dirs:
            if not folder.is_dir():
                raise UsageError(f"-I {folder}: no such folder")
        for name in include:
            if not name.isprintable() or '"' in name:
                raise UsageError(f"--include takes a header's name, not {name!r}")
        return cls(macros, tuple(dict.fromkeys(include_dirs)), tuple(include))

    def headers_from(self, folder: Path) -> tuple[str, ...]:
        """As with -include, the working directory comes first. Any other name is searched for later."""
        return tuple(way_to(Path(name), folder) if Path(name).is_file() else name for name in self.include)

    def request(self, source: Path) -> Request:
        text, folders = Sources().read(str(source)), tuple(map(str, self.include_dirs))
        return Request(str(source), text, self.defines, folders, self.headers_from(source.parent))


def way_to(path: Path, folder: Path) -> str:
    return os.path.relpath(path.resolve(), folder.resolve())
