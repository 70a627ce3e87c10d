"""kbuild.lock: the variants that a search found worth keeping. docs/searching.md has its form."""

from collections.abc import Iterable
from pathlib import Path

from kbuild.core import files
from kbuild.core.encoding import decode
from kbuild.core.errors import Diagnostic, Span, SpecError
from kbuild.core.records import frozen

NAME = "kbuild.lock"
HEADING = "# Written by `kbuild tune`, to be committed. A line holds a kernel, a target, hardware and values."
_CONFLICT = ("<<<<<<<", "=======", ">>>>>>>", "|||||||")


@frozen
class Entry:
    kernel: str
    target: str
    hardware: str
    values: dict[str, str]
    span: Span | None = None

    def __str__(self) -> str:
        return " ".join([self.kernel, self.target, self.hardware, *map("=".join, self.values.items())])


def read(root: Path) -> list[Entry]:
    """`root` is a project's folder, which need not have one."""
    path, entries = root / NAME, []
    for number, line in enumerate(decode(path.read_bytes()).split("\n") if path.is_file() else (), 1):
        words, span = line.partition("#")[0].split(), Span(str(path), number, 1, len(line))
        if line.startswith(_CONFLICT):
            hint = "keep the lines of either side, or of both, and remove the markers"
            raise SpecError(Diagnostic("a merge left a conflict here", span, hint))
        pairs = [word.partition("=") for word in words[3:]]
        if words and (len(words) < 3 or "=" in "".join(words[:3]) or not all(map(all, pairs))):
            hint = "remove the line, and `kbuild tune` finds its like again"
            raise SpecError(
                Diagnostic("expected a kernel, a target, hardware and NAME=VALUE pairs", span, hint)
            )
        if words:
            entries.append(Entry(words[0], words[1], words[2], {name: one for name, _, one in pairs}, span))
    return entries


def write(root: Path, entries: Iterable[Entry]) -> None:
    text = "\n".join([HEADING, *sorted(set(map(str, entries))), ""])
    files.write_if_changed((root / NAME).resolve(), text)
