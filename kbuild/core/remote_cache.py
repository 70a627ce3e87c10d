"""A cache that a team shares, on any file system of fsspec's. Nothing that goes wrong with it fails a build.

A build folder names it, so that compile jobs and a bare `ninja` use it too. Each entry starts with a checksum
of its name and its bytes. After the first trouble, the rest of that build leaves the cache alone.
"""

import os.path
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Self, TypeVar

from kbuild.core import files, json_records
from kbuild.core.errors import FormatError, UsageError
from kbuild.core.folder import BuildFolder
from kbuild.core.records import frozen

# The longest wait for the next answer.
PATIENCE_SECONDS = 20
AT_ONCE = 16
LAYOUT = "v1"

_Record = TypeVar("_Record")


@frozen
class Remote:
    url: str
    is_read_only: bool = False


def choose(folder: BuildFolder, remote: Remote | None) -> None:
    """For this build, and for `ninja` after it."""
    path = folder.state / "remote.json"
    take_trouble(folder)
    if remote is None:
        path.unlink(missing_ok=True)
        return
    import fsspec

    try:
        fsspec.get_filesystem_class(fsspec.core.split_protocol(remote.url.partition("::")[0])[0] or "file")
    except (ImportError, ValueError) as error:
        raise UsageError(f"--cache: {error}") from None
    is_path = "://" not in remote.url
    url = os.path.abspath(os.path.expanduser(remote.url)) if is_path else remote.url  # noqa: PTH100, PTH111
    if is_path and remote.is_read_only and not os.path.lexists(url):
        files.write(folder.state / "remote-trouble", f"there is no folder {url}")
    files.write_if_changed(path, json_records.dumps(Remote(url, remote.is_read_only)))


def take_trouble(folder: BuildFolder) -> list[str]:
    """As notes. The next build tries again."""
    path = folder.state / "remote-trouble"
    notes = [f"the remote cache was left out: {path.read_text()}"] if path.exists() else []
    path.unlink(missing_ok=True)
    return notes


class RemoteCache:
    def __init__(self, folder: BuildFolder, remote: Remote) -> None:
        self.remote, self._trouble = remote, folder.state / "remote-trouble"
        # The names that it is known to hold whole, a line each. So a build with nothing new sends nothing.
        self._ledger = folder.state / f"remote-{files.digest(remote.url)[:12]}"

    @classmethod
    def of(cls, folder: BuildFolder) -> Self | None:
        remote = json_records.read_if_sound(Remote, folder.state / "remote.json")
        return cls(folder, remote) if remote else None

    def get(self, names: Iterable[str]) -> dict[str, bytes]:
        """Those that are there, and sound."""

        def fetch(name: str) -> tuple[str, bytes] | None:
            with suppress(FileNotFoundError):
                checksum, _, data = self._place[0].cat_file(self._path(name)).partition(b"\n")
                if checksum == files.digest(name, data).encode():
                    return name, data
            return None

        return dict(filter(None, self._each(fetch, list(dict.fromkeys(names)))))

    def records(self, type: type[_Record], names: Iterable[str]) -> dict[str, _Record]:
        found = {}
        for name, data in self.get(names).items():
            with suppress(FormatError):
                found[name] = json_records.loads(type, data)
        return found

    def put(self, entries: Mapping[str, Callable[[], bytes]]) -> None:
        """Only what it may lack is made."""
        known = set(self._ledger.read_text().split()) if self._ledger.exists() else set()

        def send(name: str) -> None:
            system, path, data = self._place[0], self._path(name), entries[name]()
            if not system.async_impl:  # an object store has no folders, and would make a bucket
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
            system.pipe_file(path, files.digest(name, data).encode() + b"\n" + data)
            self.note_as_held([name])

        self._each(send, [name for name in entries if name not in known and not self.remote.is_read_only])

    def note_as_held(self, names: Iterable[str]) -> None:
        with self._ledger.open("a") as ledger:
            ledger.write("".join(f"{name}\n" for name in names))

    @cached_property
    def _place(self) -> Any:
        import fsspec

        return fsspec.url_to_fs(self.remote.url)

    def _path(self, name: str) -> str:
        return f"{self._place[1].rstrip('/')}/{LAYOUT}/{name}"

    def _each(self, function: Callable[[str], _Record], names: Sequence[str]) -> list[_Record]:
        """The results up to the first trouble. The threads are daemons, so a stuck one delays no exit."""
        import multiprocessing.pool

        results: list[_Record] = []
        if not names or self._trouble.exists():
            return results
        pool = multiprocessing.pool.ThreadPool(min(AT_ONCE, len(names)))
        try:
            answers = pool.imap_unordered(function, names)
            results.extend(answers.next(PATIENCE_SECONDS) for _ in names)
        except multiprocessing.TimeoutError:
            files.write(self._trouble, f"it gave no answer in {PATIENCE_SECONDS} s")
        except Exception as error:  # each file system has errors of its own
            files.write(self._trouble, f"{type(error).__name__}: {error}")
        finally:
            pool.terminate()
        return results
