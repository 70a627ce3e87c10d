"""Reads users' source files, and remembers which, so that a build knows what it depends on."""

import errno
import os.path
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from kbuild.core.encoding import decode
from kbuild.core.errors import CompileError, FormatError
from kbuild.core.files import digest

MAX_SOURCE_BYTES = 4 << 20


def include_lines(headers: Iterable[str]) -> str:
    return "".join(f'#include "{name}"\n' for name in headers)


def after_headers(headers: Sequence[str], text: str) -> str:
    """C-like text that reads the headers first, and keeps its own line numbers."""
    return f"{include_lines(headers)}#line 1\n{text}" if headers else text


class Sources:
    """Paths are relative to the working directory, which is the project's folder while source is emitted."""

    def __init__(self) -> None:
        self.digests: dict[str, str | None] = {}
        """Each file that was read, and with None each place where one was looked for in vain."""
        self.used: set[str] = set()
        """The files that `read` has given since this was last cleared."""
        self._texts: dict[str, str] = {}

    def _load(self, path: str) -> bytes:
        with Path(path).open("rb") as file:
            return file.read(MAX_SOURCE_BYTES + 1)

    def _exists(self, path: str) -> bool:
        return os.path.isfile(path)  # noqa: PTH113 (Path raises on a long name)

    def _shortened(self, path: str) -> str:
        """Without `folder/..`, unless the folder is a link to somewhere else."""
        short = os.path.normpath(path)
        return short if short == path or os.path.realpath(short) == os.path.realpath(path) else path

    def read(self, path: str) -> str:
        """The file's text, with no byte order mark and `\\n` for every line end."""
        if path not in self._texts:
            self.digests[path] = None
            try:
                data = self._load(path)
            except OSError as error:
                raise CompileError(f"cannot read {path}: {error.strerror}") from None
            self.digests[path] = digest(data)
            if len(data) > MAX_SOURCE_BYTES:
                raise CompileError(f"{path} is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB")
            if "\0" in (text := decode(data)):
                raise CompileError(f"{path} is not UTF-8 text; save it as UTF-8")
            self._texts[path] = text
        self.used.add(path)
        return self._texts[path]

    def find(self, name: str, folders: Iterable[str]) -> str | None:
        """The first folder's file of that name."""
        for folder in folders:
            path = self._shortened(str(Path(folder, name)))
            if path in self._texts or self._exists(path):
                return path
            self.digests[path] = None
        return None


class Copies(Sources):
    """The files as a build read them, whatever has become of them since."""

    def __init__(self, copies: Mapping[str, Path]) -> None:
        super().__init__()
        self._copies = copies

    def _load(self, path: str) -> bytes:
        if path not in self._copies:
            raise FileNotFoundError(errno.ENOENT, "the build did not read it")
        if not self._copies[path].is_file():
            raise FormatError(f"the build folder has lost its copy of {path}; run kbuild again")
        return self._copies[path].read_bytes()

    def _exists(self, path: str) -> bool:
        return path in self._copies

    def _shortened(self, path: str) -> str:
        return path if path in self._copies else os.path.normpath(path)
