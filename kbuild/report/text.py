"""Tables and figures as text."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TextIO

from kbuild.core.dtypes import Number

UNKNOWN = "-"


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def bold(text: str) -> str:
    return f"\x1b[1m{text}\x1b[0m" if is_terminal(sys.stdout) else text


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A heading that starts with '>' sets its column to the right."""
    cells = [
        [name.lstrip(">") for name in header],
        *([UNKNOWN if cell is None else str(cell) for cell in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pads = [str.rjust if name.startswith(">") else str.ljust for name in header]
    lines = [
        "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip()
        for row in cells
    ]
    return "\n".join([bold(lines[0]), *lines[1:]])


def figure(value: float | None) -> str | None:
    """Three significant digits, and more rather than an exponent."""
    if value is None:
        return None
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"


def size(nbytes: int) -> str:
    power = min(4, max(0, (nbytes.bit_length() - 1) // 10))
    return f"{nbytes / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def assignments(values: Mapping[str, Number], names: Sequence[str] | None = None) -> str:
    return " ".join(f"{name}={values[name]}" for name in (values if names is None else names))
