"""Leaves out the bodies of host functions that nvcc finds fault with, which no binary would have held.

Host code is often for another release of CUDA, or expects what its includer declared. This works on nvcc's
own preprocessed text, where no macro or conditional hides a bracket or a qualifier.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

# A body that was left out calls this, which is defined nowhere. So a kernel that needs one cannot be built.
LEFT_OUT = "kbuild_left_out"
_DECLARATION = f"__attribute__((host)) __attribute__((device)) __attribute__((noreturn)) void {LEFT_OUT}();\n"
_ERROR = re.compile(r"^(\S.*)\((\d+)\): error", re.MULTILINE)
_MARKER = re.compile(r'^# (\d+) "(.*)"[ \d]*$', re.MULTILINE)
_TOKEN = re.compile(
    r"""^\#.*|R"(\w*)\((?s:.*?)\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n]){1,4}'|[{};]""", re.MULTILINE
)
_ATTRIBUTE = re.compile(
    r"^#.*|\b(?:__attribute__|alignas)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)", re.MULTILINE
)
_FOR_DEVICE = re.compile(r"\(\((?:device|global)\)\)|\bconste(?:xpr|val)\b")
_NOT_MARKER = re.compile(r"(^# \d.*)|[^\n]+", re.MULTILINE)


class _Body(NamedTuple):
    head: str
    start: int
    end: int


def without_faulty_bodies(text: str, log: str) -> str | None:
    """None unless the first error in nvcc's log is in the body of a host function."""
    places = [_offsets(text, path, int(line)) for path, line in dict.fromkeys(_ERROR.findall(log))]
    hosts = [body for body in _bodies(text) if not _FOR_DEVICE.search(body.head)] if places else []
    faulty = [
        {body for start, end in lines for body in hosts if start < body.end and body.start <= end}
        for lines in places
    ]
    if not faulty or not faulty[0]:
        return None
    kept = text
    for _, start, end in sorted(set().union(*faulty), key=lambda body: -body.start):
        lines = _NOT_MARKER.sub(lambda match: match[1] or "", kept[start:end])
        kept = f"{kept[:start]}{LEFT_OUT}();{lines}{kept[end:]}"
    if kept == text:
        return None
    return kept if kept.startswith(_DECLARATION) else _DECLARATION + kept


def _offsets(text: str, path: str, line: int) -> list[tuple[int, int]]:
    """Where a file's line starts and ends. A macro's expansion may break it into several."""
    markers, found = list(_MARKER.finditer(text)), []
    for marker, end in zip(markers, [*(one.start() for one in markers[1:]), len(text)], strict=True):
        if marker[2].replace("\\", "") == path.replace("\\", "") and (skipped := line - int(marker[1])) >= 0:
            *before, rest = text[marker.end() + 1 : end].split("\n", skipped)
            if len(before) == skipped and (own := rest.partition("\n")[0]).strip():
                found.append((end - len(rest), end - len(rest) + len(own)))
    return found


def _bodies(text: str) -> Iterator[_Body]:
    """Of the functions that are within no other. `start` and `end` leave out the braces."""
    head, after, start, depth = "", 0, 0, 0
    for token in _TOKEN.finditer(text):
        if token[0] not in ("{", "}", ";"):
            continue
        if depth:
            depth += (token[0] == "{") - (token[0] == "}")
            if not depth:
                yield _Body(head, start, token.start())
        elif token[0] == "{" and ")" in _ATTRIBUTE.sub("", head := text[after : token.start()]):
            start, depth = token.end(), 1
        after = token.end()
