"""A comparison as text, and as Markdown for a pull request."""

import re
from collections.abc import Iterator, Sequence

from kbuild.report import text
from kbuild.report.diff import Change, Comparison

# A comment on a pull request holds 65,536 characters.
MARKDOWN_ROWS = 60
_HEADER = ("what", "where", "metric", ">old", ">new", ">change", "")


def _value(value: float | str | None, metric: str) -> str | None:
    if isinstance(value, str) or value is None:
        return value
    spell = {"occupancy": text.percent, "median_us": text.figure}.get(metric)
    return spell(value) if spell else f"{value:,}"


def _row(change: Change) -> list[str | None]:
    old, new = change.old, change.new
    share = (
        f"{new / old - 1:+.0%}"
        if isinstance(old, int | float) and isinstance(new, int | float) and old
        else ""
    )
    values = [_value(value, change.metric) for value in (old, new)]
    return [change.subject, change.where, change.metric, *values, share, change.detail]


def _sections(comparison: Comparison) -> Iterator[tuple[str, Sequence[Change]]]:
    sections = {
        "Regressions": comparison.regressions,
        "Improvements": comparison.improvements,
        "Other changes": comparison.changes,
    }
    return ((title, changes) for title, changes in sections.items() if changes)


def _verdict(comparison: Comparison) -> str:
    found = (
        text.count(len(comparison.regressions), "regression") if comparison.regressions else "No regression"
    )
    entry_points = text.count(comparison.entry_points_compared, "entry point")
    times, better = (
        text.count(comparison.times_compared, "time"),
        text.count(len(comparison.improvements), "improvement"),
    )
    return f"{found} and {better}, in {entry_points} and {times}"


def as_text(comparison: Comparison) -> str:
    tables = [
        f"{text.bold(title)}\n{text.table(_HEADER, list(map(_row, changes)))}\n"
        for title, changes in _sections(comparison)
    ]
    return "\n".join([*tables, *comparison.notes, _verdict(comparison)])


def _code(cell: str | None) -> str:
    """In a code span, a compiler's message cannot become a link, a mention or HTML."""
    return "`" + re.sub(r"[`\r\n]", "'", cell).replace("|", "\\|") + "`" if cell else ""


def as_markdown(comparison: Comparison) -> str:
    lines = [
        f"### kbuild: {_verdict(comparison)}",
        "",
        f"From {_code(comparison.old)} to {_code(comparison.new)}.",
    ]
    for title, changes in _sections(comparison):
        rows = [
            [name.lstrip(">") for name in _HEADER],
            ["---:" if name.startswith(">") else "---" for name in _HEADER],
            *([_code(cell) for cell in _row(change)] for change in changes[:MARKDOWN_ROWS]),
        ]
        lines += ["", f"**{title}**", "", *(f"| {' | '.join(row)} |" for row in rows)]
        if len(changes) > MARKDOWN_ROWS:
            lines += ["", f"And {len(changes) - MARKDOWN_ROWS:,} more."]
    if comparison.notes:
        lines += ["", *(f"- {_code(note)}" for note in comparison.notes)]
    return "\n".join(lines)
