"""Text to preprocessing tokens, grouped into directives and the runs of text between them."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate

from kbuild.core.errors import SourceError, Span
from kbuild.okl import limits

NAME, NUMBER, STRING, CHARACTER, ATTRIBUTE = "name", "number", "string", "character", "attribute"
OTHER, END = "other", "end"

# A quote that is never closed takes the rest of its line, which is harmless in a skipped `#if` block.
# To OCCA, a backslash before a space is space.
_TOKEN = re.compile(
    r"""(?P<space>[ \t\f\v\r]+|\\(?=[ \t])|//[^\n]*|/\*.*?\*/)
    |(?P<name>[A-Za-z_][A-Za-z0-9_]*)
    |(?P<newline>\n)
    |(?P<number>\.?[0-9](?:[eEpP][-+]|[A-Za-z0-9_.])*+)
    |(?P<comment>/\*)
    |(?P<punctuation>\.\.\.|<<=?|>>=?|\+\+|--|->|&&|\|\||\#\#|::|[-+*/%&|^=!<>]=?|[][(){},;:?~.\#])
    |(?P<attribute>@\s*+[A-Za-z_][A-Za-z0-9_]*)
    |(?P<string>"(?:[^"\\\n]|\\[^\n])*+")
    |(?P<character>'(?:[^'\\\n]|\\[^\n])*+')
    |(?P<other>["'][^\n]*|.)""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(eq=False, slots=True)
class Token:
    """Never changed once made, since the tokens of a file are shared by all its variants."""

    kind: str
    text: str
    span: Span
    spaced: bool = False
    final: bool = False
    """Whether it names a macro, but was met within that macro and so is never expanded."""


@dataclass(eq=False, slots=True)
class Run:
    """One directive with its `#`, or all the text between two."""

    is_directive: bool
    tokens: list[Token] = field(default_factory=list)
    next_line: int = 0
    """The line after a directive's last."""


def _splice(text: str) -> tuple[str, list[int]]:
    """Joins lines that end in a backslash. Also gives where each original line starts, and an end mark."""
    lines = [line.rstrip()[:-1] if line.rstrip().endswith("\\") else line + "\n" for line in text.split("\n")]
    joined = "".join(lines) + "\n"
    return joined, [0, *accumulate(map(len, lines[:-1])), len(joined)]


@lru_cache(maxsize=256)
def scan(path: str, text: str) -> tuple[Run, ...]:
    text, starts = _splice(text)
    runs = [Run(is_directive=False)]
    line, count, spaced, first = 1, 0, False, True
    for match in _TOKEN.finditer(text):
        kind, start = match.lastgroup or OTHER, match.start()
        if kind == "space":
            spaced = True
            continue
        while start >= starts[line]:
            line += 1
        if kind == "newline":
            if runs[-1].is_directive:
                runs[-1].next_line = line + 1
                runs.append(Run(is_directive=False))
            spaced = first = True
            continue
        word = match[0]
        span = Span(path, line, start - starts[line - 1] + 1, len(word))
        if kind == ATTRIBUTE:  # clang-format writes `@ restrict`
            word = "".join(word.split())
        count += 1
        if kind == "comment" or count > limits.TOKENS or len(word) > limits.TOKEN_LENGTH:
            raise _refusal(kind, span)
        if first and word == "#":
            runs.append(Run(is_directive=True))
        runs[-1].tokens.append(Token(kind, word, span, spaced))
        spaced = first = False
    return tuple(run for run in runs if run.tokens)


def _refusal(kind: str, span: Span) -> SourceError:
    if kind == "comment":
        return SourceError("this comment is never closed", span)
    if span.length > limits.TOKEN_LENGTH:
        return SourceError(f"this token is longer than the limit of {limits.TOKEN_LENGTH} characters", span)
    return SourceError(f"the file is longer than the limit of {limits.TOKENS:,} tokens", span)


def tokenize(path: str, text: str) -> list[Token]:
    """Every token of the text, with directives left as they are and comments left out."""
    return [token for run in scan(path, text) for token in run.tokens]


def kind_of(text: str) -> str | None:
    """The kind of token that the text is, or None unless it is exactly one."""
    match = _TOKEN.match(text)
    if match is None or match.end() < len(text) or match.lastgroup in ("space", "comment", OTHER):
        return None
    return match.lastgroup


def spell(tokens: list[Token]) -> str:
    return "".join(" " + token.text if token.spaced else token.text for token in tokens).lstrip(" ")
