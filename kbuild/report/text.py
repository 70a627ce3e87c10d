"""Tables and figures as text."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TextIO

from kbuild.core.dtypes import Number

UNKNOWN = "-"
BOLD, RED, GREEN, YELLOW = "1", "1;31", "32", "33"
_STATUS_STYLES = {"ok": GREEN, "failed": RED, "skipped": YELLOW}


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def styled(text: str, style: str) -> str:
    return f"\x1b[{style}m{text}\x1b[0m"


def bold(text: str) -> str:
    return styled(text, BOLD) if is_terminal(sys.stdout) else text


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A heading that starts with '>' sets its column to the right."""
    cells = [
        [name.lstrip(">") for name in header],
        *([UNKNOWN if cell is None else str(cell) for cell in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pads = [str.rjust if name.startswith(">") else str.ljust for name in header]
    padded = [[pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)] for row in cells]
    if is_terminal(sys.stdout):
        padded[1:] = [list(map(_coloured, row)) for row in padded[1:]]
    lines = ["  ".join(row).rstrip() for row in padded]
    return "\n".join([bold(lines[0]), *lines[1:]])


def _coloured(cell: str) -> str:
    return styled(cell, _STATUS_STYLES[cell.strip()]) if cell.strip() in _STATUS_STYLES else cell


def figure(value: float | None) -> str | None:
    """Three significant digits, and more rather than an exponent."""
    if value is None:
        return None
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def rate(per_second: float, unit: str) -> str:
    prefix, scale = ("T", 1e12) if per_second >= 1e12 else ("G", 1e9)
    return f"{figure(per_second / scale)} {prefix}{unit}"


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"


def size(nbytes: int) -> str:
    power = min(4, max(0, (nbytes.bit_length() - 1) // 10))
    return f"{nbytes / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def assignments(values: Mapping[str, Number], names: Sequence[str] | None = None) -> str:
    return " ".join(
        f"{name}={values[name]}" for name in (values if names is None else names) if name in values
    )
