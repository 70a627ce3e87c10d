"""Writes a user's text into generated source so that it stays text, and finds it again."""

import re

from kbuild.core.errors import GENERATED, Span

_LINE_DIRECTIVE = re.compile(r'^(?:// )?#line 1 "((?:[^"\\\n]|\\[0-7]{3})*)"$', re.MULTILINE)


def comment(text: str) -> str:
    """Text that is safe after `//`: it cannot end the line, nor join the next one to it."""
    return "".join(c if c.isprintable() and c != "\\" else " " for c in text).replace("??/", "?? /")


def line_directive(path: str, line: int = 1) -> str:
    escaped = "".join(c if c.isprintable() and c not in '\\"?' else _octal(c) for c in path)
    return f'#line {line} "{escaped}"'


def _octal(character: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))


def _unescaped(path: str) -> str:
    raw = re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8) & 0xFF]), path.encode())
    return raw.decode(errors="surrogateescape")


def span_at(path: str, text: str, offset: int, length: int) -> Span:
    return Span(path, text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset), length)


def place_of_line(text: str, number: int) -> str | None:
    """The `file:line` that #line directives give to a line of the text."""
    file, line = None, 1
    for earlier in text.split("\n")[: number - 1]:
        line += 1
        if match := re.fullmatch(r'#line (\d+)(?: "(.*)")?', earlier):
            file, line = _unescaped(match[2]) if match[2] else file, int(match[1])
    return file and f"{file}:{line}"


def user_file(text: str) -> tuple[str, int] | None:
    """The file that a generated text frames, and how many lines come before that file's first."""
    for match in _LINE_DIRECTIVE.finditer(text):
        if match[1] != GENERATED:
            return _unescaped(match[1]), text.count("\n", 0, match.start()) + 1
    return None
