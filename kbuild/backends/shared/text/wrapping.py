"""Breaks long lines of generated source, in any language where a line's end is only white space."""

import re

MAX_COLUMNS = 120
CONTINUATION = "    "
# A part keeps this much room however deep it is indented, so that deep code is not cut into single words.
MIN_ROOM = 60

_BRACKET_OR_GAP = re.compile(r"[(\[{]|[)\]}]|(?<=[,;]) | (?=(?:[-+*/|&^?:]|&&|\|\|) )")


def wrapped(indent: str, text: str) -> list[str]:
    """The indented lines of one statement. Directives and comments end with their line, so stay whole."""
    room = max(MAX_COLUMNS - len(indent), MIN_ROOM)
    if len(text) <= room or text.startswith("#") or "//" in text or "\n" in text:
        return [indent + text]
    ends: list[int] = []
    start = 0
    fitting: list[tuple[int, int]] = []
    for position, depth in [*_gaps(text), (len(text), 0)]:
        while fitting and position - start > room - len(CONTINUATION):
            ends.append(_best(fitting, start + room // 3))
            start = ends[-1] + 1
            fitting = [gap for gap in fitting if gap[0] >= start]
        fitting.append((position, depth))
    starts = [0, *(end + 1 for end in ends)]
    first, *rest = (text[start:end] for start, end in zip(starts, [*ends, len(text)], strict=True))
    return [indent + first, *(indent + CONTINUATION + part for part in rest)]


def _gaps(text: str) -> list[tuple[int, int]]:
    """Each space after a separator or before an operator, and how many brackets are open there."""
    gaps, depth = [], 0
    for match in _BRACKET_OR_GAP.finditer(text):
        if match[0] == " ":
            # Between the items of a list is a better place than within one.
            gaps.append((match.start(), 2 * depth + (text[match.start() - 1] not in ",;")))
        else:
            depth += 1 if match[0] in "([{" else -1
    return gaps


def _best(gaps: list[tuple[int, int]], earliest: int) -> int:
    """The last of the least nested gaps that do not leave the line nearly empty."""
    late = [gap for gap in gaps if gap[0] >= earliest] or gaps
    least = min(depth for _, depth in late)
    return max(position for position, depth in late if depth == least)
