"""The content cache, which all of a user's build folders share.

It takes no locks. Files appear by rename and carry their own checksums, so a reader sees a whole entry or
treats it as absent, and any file may be removed at any time.
"""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from kbuild.core import files, json_records
from kbuild.core.errors import FormatError, UsageError
from kbuild.core.manifest import EntryPoint
from kbuild.core.records import frozen

LIMIT_VARIABLE = "KBUILD_CACHE_LIMIT"
DEFAULT_LIMIT = "4G"
# Trimming scans the whole cache, so it leaves room for more than the next build.
TRIM_TO = 0.8

_Record = TypeVar("_Record")


@frozen
class Built:
    """What a compiler made of one variant. Its binary may hold others too."""

    binary_sha256: str
    suffix: str
    entry_points: tuple[EntryPoint, ...]
    binary_variants: int = 1


@frozen
class Finished:
    """What a whole batch left in a build folder, but for its binaries."""

    result: str
    sources: dict[str, str]


@frozen
class Usage:
    path: str
    variants: int
    size_bytes: int
    limit_bytes: int


def limit_bytes() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*([KMGT]?)(i?B)?\s*", text, re.IGNORECASE)
    if match is None:
        raise UsageError(f"{LIMIT_VARIABLE} is '{text}'; give a size such as 500M or 4G")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2].upper() or " "))


class Cache:
    def __init__(self) -> None:
        self.path = files.cache_dir() / "content"
        # Bytes stored since the last scan, a line for each store. It spares most builds a scan.
        self._ledger = self.path / "ledger"

    def _file(self, kind: str, name: str) -> Path:
        return self.path / kind / name[:2] / name

    def _read(self, kind: str, name: str) -> bytes:
        path = self._file(kind, name)
        try:
            data = path.read_bytes()
        except OSError:
            return b""
        with suppress(OSError):
            os.utime(path)  # the least recently used go first
        return data

    def _record(self, type: type[_Record], kind: str, key: str) -> _Record | None:
        checksum, _, record = self._read(kind, key).partition(b"\n")
        with suppress(FormatError):
            if checksum.decode(errors="replace") == files.digest(key, record):
                return json_records.loads(type, record)
        return None

    def lookup(self, key: str) -> Built | None:
        return self._record(Built, "variants", key)

    def finished(self, job_sha256: str) -> Finished | None:
        return self._record(Finished, "batches", job_sha256)

    def binary(self, sha256: str) -> bytes | None:
        data = self._read("binaries", sha256)
        return data if files.digest(data) == sha256 else None

    def store(self, binary: bytes, by_key: Mapping[str, Built]) -> None:
        """A cache that cannot be written costs later builds time, and must not fail this one."""
        with suppress(OSError):
            files.write(self._file("binaries", files.digest(binary)), binary)
            self._store_records("variants", by_key, len(binary))

    def store_finished(self, job_sha256: str, finished: Finished) -> None:
        with suppress(OSError):
            self._store_records("batches", {job_sha256: finished})

    def _store_records(self, kind: str, by_key: Mapping[str, object], size: int = 0) -> None:
        """`size` is of what else the ledger has yet to count."""
        for key, value in by_key.items():
            record = json_records.dumps(value)
            entry = f"{files.digest(key, record)}\n{record}"
            files.write(self._file(kind, key), entry)
            size += len(entry)
        with self._ledger.open("a") as ledger:
            ledger.write(f"{size}\n")

    def _scan(self) -> list[tuple[Path, os.stat_result]]:
        found = []
        for path in self.path.glob("*/*/*"):
            with suppress(FileNotFoundError):
                found.append((path, path.stat()))
        return found

    def usage(self) -> Usage:
        found = self._scan()
        variants = sum(path.parent.parent.name == "variants" for path, _ in found)
        return Usage(str(files.cache_dir()), variants, sum(stat.st_size for _, stat in found), limit_bytes())

    def trim(self) -> None:
        limit = limit_bytes()
        with suppress(OSError):
            if sum(int(line) for line in self._ledger.read_bytes().split() if line.isdigit()) <= limit:
                return
            found = sorted(self._scan(), key=lambda item: item[1].st_mtime, reverse=True)
            size = sum(stat.st_size for _, stat in found)
            while size > limit * TRIM_TO:
                path, stat = found.pop()
                path.unlink(missing_ok=True)
                size -= stat.st_size
            files.write(self._ledger, f"{size}\n")

    def clear(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
