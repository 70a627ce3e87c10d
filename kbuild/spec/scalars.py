"""Finds where the characters of a YAML scalar stand, after quotes, anchors, folding and indentation."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from kbuild.core.errors import Span

# What may come before a scalar's own text: an anchor, a tag, comments, then a quote or a block's header.
_OPENING = re.compile(r"""(?:[&!]\S*\s+|#[^\n]*\s+)*+(?:[|>][^\n]*\n|["'])?""")
# The longest escape is \U0001F600.
_ESCAPE_LENGTH = 10


@dataclass
class Extent:
    lines: list[str]
    """The whole file's."""
    start: Span
    last_line: int
    text: str

    @cached_property
    def _places(self) -> list[tuple[int, int]]:
        """The line and column of each character of `text`, and of its end. A space takes the next word's."""
        source = "\n".join(self.lines[self.start.line - 1 : self.last_line])
        opening = _OPENING.match(source, self.start.column - 1)
        position = opening.end() if opening else 0
        line, line_start = self.start.line + source.count("\n", 0, position), source.rfind("\n", 0, position)
        places, end = [], (line, position - line_start)
        for character in self.text:
            while position < len(source) and source[position].isspace():
                if source[position] == "\n":
                    line, line_start = line + 1, position
                position += 1
            if character.isspace():
                places.append((line, position - line_start))
                continue
            position = max(position, source.find(character, position, position + _ESCAPE_LENGTH))
            places.append((line, position - line_start))
            position += 1
            end = (line, position - line_start)
        written = len(self.text.rstrip())
        return places[:written] + [end] * (len(self.text) - written + 1)

    def span_of(self, offset: int, length: int = 1) -> Span:
        line, column = self._places[min(offset, len(self.text))]
        return replace(self.start, line=line, column=column, length=length)

    def laid_out(self, offset: int, length: int) -> tuple[str, Span]:
        """Part of the text with the file's own line breaks and indentation, and its top left corner."""
        text = self.text[offset : offset + length]
        offset += len(text) - len(text.lstrip())
        text = text.strip()
        words = [(word, *self._places[offset + word.start()]) for word in re.finditer(r"\S+", text)]
        # A `//` comment ends where the value's line does, and that is not the file's line once it is folded.
        if not words or words[0][1] == words[-1][1] or "//" in text:
            return text, self.span_of(offset)
        left = min(column for _, _, column in words)
        lines = [""] * (words[-1][1] - words[0][1] + 1)
        for word, line, column in words:
            before = lines[line - words[0][1]]
            lines[line - words[0][1]] = before.ljust(max(column - left, len(before) + bool(before))) + word[0]
        return "\n".join(lines), replace(self.start, line=words[0][1], column=left, length=1)
