"""Writes a user's text into generated source so that it stays text, and finds it again."""

import re

GENERATED = "<kbuild>"
"""The file name that errors in kbuild's own lines carry."""

_LINE_DIRECTIVE = re.compile(r'^(?:// )?#line 1 "((?:[^"\\\n]|\\[0-7]{3})*)"$', re.MULTILINE)


def comment(text: str) -> str:
    """Text that is safe after `//`: it cannot end the line, nor join the next one to it."""
    return "".join(c if c.isprintable() and c != "\\" else " " for c in text).replace("??/", "?? /")


def line_directive(path: str, line: int = 1) -> str:
    escaped = "".join(c if c.isprintable() and c not in '\\"?' else _octal(c) for c in path)
    return f'#line {line} "{escaped}"'


def _octal(character: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))


def user_file(text: str) -> tuple[str, int] | None:
    """The file that a generated text frames, and how many lines come before that file's first."""
    for match in _LINE_DIRECTIVE.finditer(text):
        if match[1] != GENERATED:
            raw = re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8) & 0xFF]), match[1].encode())
            return raw.decode(errors="surrogateescape"), text.count("\n", 0, match.start()) + 1
    return None
