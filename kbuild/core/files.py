"""Writing, hashing and locking files so that a kill at any moment loses nothing."""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kbuild.core.errors import UsageError

TEMPORARY_SUFFIX = ".kbuild-tmp"
CACHE_VARIABLE = "KBUILD_CACHE_DIR"


def digest(*parts: bytes | str) -> str:
    """The SHA-256 of the parts, with a zero byte between them."""
    encoded = (part if isinstance(part, bytes) else os.fsencode(part) for part in parts)
    return hashlib.sha256(b"\0".join(encoded)).hexdigest()


def file_digest(path: Path) -> str | None:
    try:
        return digest(path.read_bytes())
    except OSError:
        return None


def write(path: Path, data: bytes | str, *, mtime_ns: int | None = None) -> None:
    """Replaces the file whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(8).hex()}{TEMPORARY_SUFFIX}")
    try:
        temporary.write_bytes(data if isinstance(data, bytes) else os.fsencode(data))
        if mtime_ns is not None:
            os.utime(temporary, ns=(mtime_ns, mtime_ns))
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


def write_output(path: Path, data: bytes) -> None:
    """For a file that the user named. A rename would replace a link, a pipe or a device of that name."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)
        else:
            write(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def write_if_changed(path: Path, data: bytes | str) -> bool:
    """Leaves an equal file untouched, so that Ninja sees no change. Returns whether it wrote."""
    changed = file_digest(path) != digest(data)
    if changed:
        write(path, data)
    return changed


@contextmanager
def locked(path: Path, *, shared: bool = False, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    """Holds the operating system's lock on a file, which the holder's death frees."""
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with path.open("a") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if on_wait:
                on_wait()
            fcntl.flock(file, mode)
        yield


def cache_dir() -> Path:
    """The per-user cache."""
    if moved := os.environ.get(CACHE_VARIABLE):
        return Path(moved).absolute()
    import platformdirs

    return platformdirs.user_cache_path("kbuild")
