"""Where a command's words go. Results go to standard output; progress and errors never do."""

import re
import shutil
import sys

from kbuild.core import json_records
from kbuild.report.text import BOLD, GREEN, RED, YELLOW, is_terminal, styled

# The parts of a message that a terminal picks out.
_HIGHLIGHTS = (
    (re.compile(r"(?<!\S)\S+:\d+:\d+:(?= error:)"), BOLD),
    (re.compile(r"\berror:|^failed\b", re.MULTILINE), RED),
    (re.compile(r"^skipped\b|^warning:", re.MULTILINE), YELLOW),
    (re.compile(r"(?<= )\^+$", re.MULTILINE), GREEN),
)


def _highlighted(message: str) -> str:
    for pattern, style in _HIGHLIGHTS:
        message = pattern.sub(styled(r"\g<0>", style), message)
    return message


class Console:
    def __init__(self, *, as_json: bool = False, is_quiet: bool = False) -> None:
        self.as_json, self.is_quiet = as_json, is_quiet
        self._has_status_line = False

    def progress(self, message: str) -> None:
        """In a terminal, each such line replaces the one before."""
        if self.is_quiet or not is_terminal(sys.stderr):
            self.note(message)
            return
        width = shutil.get_terminal_size().columns - 1
        print(f"\r\x1b[K{message[:width]}", end="", file=sys.stderr, flush=True)
        self._has_status_line = True

    def _clear_status_line(self) -> None:
        if self._has_status_line:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._has_status_line = False

    def note(self, message: str) -> None:
        self._clear_status_line()
        if not self.is_quiet:
            line = (_highlighted(message) if is_terminal(sys.stderr) else message) + "\n"
            print(line, end="", file=sys.stderr, flush=True)  # in one piece, since threads report too

    def result(self, text: str) -> None:
        """With --json, standard output holds the one value, so text for people joins the progress."""
        self._clear_status_line()
        if not self.is_quiet:
            print(text, file=sys.stderr if self.as_json else sys.stdout, flush=True)

    def answer(self, value: object, text: str = "") -> None:
        """The command's one value, or the same for people."""
        self._clear_status_line()
        if self.as_json:
            sys.stdout.write(json_records.dumps(value, indent=1))
        elif text:
            self.result(text)
