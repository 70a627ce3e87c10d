"""Runs compilers and disassemblers, and tells a fault of the source from a fault of the machine."""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kbuild.backends.shared.text.framing import user_file
from kbuild.core.errors import CompileError, Crashed, Error, Interrupted, Unavailable

# A broken template can give megabytes of errors, and each failed variant stores its own.
MAX_LOG_LINES = 60
# A shell reports a child that died of signal N as this plus N.
_SIGNAL_STATUS = 128
_MACHINE_FAULT = re.compile(
    r"No space left on device|Disk quota exceeded|File too large|File size limit exceeded"
    r"|Cannot allocate memory|out of memory|memory exhausted|Resource temporarily unavailable"
    r"|Too many open files|Input/output error|(?:Killed|Terminated|Interrupt|Hangup) signal|bad_alloc"
)
# How a compiler's driver tells that a program of its own died, and that it was of a crash.
_DIED = re.compile(r"terminated with signal|unable to execute command|failed due to signal")
_CRASHED = re.compile(r"Segmentation fault|Aborted|Illegal instruction|internal compiler error")
_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL)
_QUOTED_SOURCE = re.compile(r"^ *\d* \|.*|^.*#error.*", re.MULTILINE)


def shorten(log: str) -> str:
    lines = log.strip().splitlines()
    if len(lines) > MAX_LOG_LINES:
        lines[MAX_LOG_LINES:] = [f"... and {len(lines) - MAX_LOG_LINES} more lines"]
    return "\n".join(lines)


def folders_beside(text: str) -> list[Path]:
    """Where quoted includes are looked for first: beside the user's file that `text` frames, if any."""
    return [Path(origin[0]).parent] if (origin := user_file(text)) else []


def include_flags(include_dirs: Sequence[str], text: str) -> list[str]:
    """For GCC and clang."""
    beside = [word for folder in folders_beside(text) for word in ("-iquote", _folder(folder))]
    return [*beside, *(f"-I{_folder(Path(folder))}" for folder in include_dirs)]


def _folder(path: Path) -> str:
    """To a compiler, a leading `-`, `=`, `$` or `@` is not part of a name."""
    return f"./{path}" if str(path)[0] in "-=$@" else str(path)


def blames_machine(log: str) -> bool:
    return _says(_MACHINE_FAULT, log) or _says(_DIED, log)


def _says(pattern: re.Pattern[str], log: str) -> bool:
    return pattern.search(_QUOTED_SOURCE.sub("", log)) is not None


def _has_crashed(status: int, log: str) -> bool:
    by_signal = -status in _CRASH_SIGNALS or status - _SIGNAL_STATUS in _CRASH_SIGNALS
    return (by_signal or _says(_CRASHED, log)) and not _says(_MACHINE_FAULT, log)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder for a tool's files. Failing to read or write there says nothing about the source."""
    try:
        with tempfile.TemporaryDirectory(prefix="kbuild-") as folder:
            yield Path(folder)
    except OSError as error:
        raise Interrupted(f"cannot use a temporary folder: {error}") from None


def unplacing_flags(folder: Path) -> list[str]:
    """With -g among the user's flags, this folder and the working one would otherwise be in a binary."""
    return [f"-ffile-prefix-map={place}=." for place in (folder, Path.cwd())]


def build(
    command: Sequence[str], text: str, suffix: str, product: str, *flags: str, maps_folders: bool = True
) -> dict[str, bytes]:
    """Runs GCC or clang on the text, with `flags` after it. Gives every file that it wrote, by suffix."""
    with scratch_folder() as folder:
        source = folder / f"kbuild_unit{suffix}"
        source.write_bytes(os.fsencode(text))
        unplaced = unplacing_flags(folder) if maps_folders else []
        run([*command, *unplaced, str(source), *flags, "-o", str(source.with_suffix(product))], folder)
        return {path.suffix: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def run_on(binary: bytes, suffix: str, *command: str) -> str:
    """What a disassembler prints, given the binary's file as its last argument."""
    with scratch_folder() as folder:
        (path := folder / f"kernel{suffix}").write_bytes(binary)
        return run([*command, str(path)], folder)


def run(command: Sequence[str], folder: Path | None = None) -> str:
    """The tool's standard output. Its own temporary files go to `folder`, which no message names."""
    done = finish(command, folder)
    if done.returncode == 0:
        return done.stdout.decode(errors="replace")
    log = done.stderr.decode(errors="replace")
    raise failure(command[0], done.returncode, log.replace(f"{folder}{os.sep}", "") if folder else log)


def finish(command: Sequence[str], folder: Path | None = None) -> subprocess.CompletedProcess[bytes]:
    """Runs a tool to its end, whatever its status."""
    # Messages are matched and stored in manifests, so they must not depend on the user's language.
    environment = {**os.environ, "LC_ALL": "C", **({"TMPDIR": str(folder)} if folder else {})}
    # A compiler finds its assembler and linker beside it, whatever the path is now.
    environment["PATH"] = os.pathsep.join(filter(None, [*os.get_exec_path(), os.path.dirname(command[0])]))  # noqa: PTH120
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment)
    except (FileNotFoundError, PermissionError) as error:
        raise Unavailable(f"cannot run {command[0]}: {error.strerror}") from None
    except OSError as error:
        raise Interrupted(f"cannot start {command[0]}: {error.strerror}") from None


def failure(program: str, status: int, log: str) -> Error:
    if _has_crashed(status, log):
        return Crashed(f"{Path(program).name} crashed (status {status})\n{shorten(log)}".strip())
    if not 0 < status <= _SIGNAL_STATUS or blames_machine(log):
        return Interrupted(f"{program} did not finish (status {status})\n{shorten(log)}".strip())
    return CompileError(shorten(log) or f"{program} failed with status {status}")
