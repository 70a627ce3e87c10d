"""Hands C from a spec to OKL's front end, so that errors point into the spec."""

import json

from kbuild.core.errors import SourceError, Span
from kbuild.core.formula import Snippet
from kbuild.okl import tokenize

GENERATED = "<kbuild>"
"""The file name in an error that lies in the frame and not in the user's own text."""
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def identifiers(snippet: Snippet) -> set[str]:
    """The words of a snippet, which must be whole C: nothing in it may reach out into the frame."""
    open_brackets: list[str] = []
    tokens = tokenize(snippet.span.file, snippet.text)
    for token in tokens:
        if token.text in _CLOSERS:
            open_brackets.append(_CLOSERS[token.text])
        elif token.text in _CLOSERS.values() and open_brackets and open_brackets[-1] == token.text:
            open_brackets.pop()
        elif token.text in (*_CLOSERS.values(), "#", "@", "\\", "return"):
            hint = "a comment in C starts with //" if token.text == "#" else None
            raise SourceError(f"'{token.text}' cannot stand here", _within(snippet, token.span), hint)
    if open_brackets:
        raise SourceError(f"a '{open_brackets[-1]}' is missing", snippet.span)
    return {token.text for token in tokens if token.text.isidentifier()}


def _within(snippet: Snippet, inner: Span) -> Span:
    return Span(snippet.span.file, snippet.span.line + inner.line - 1, snippet.span.column + inner.column - 1)


def placed(snippet: Snippet) -> str:
    """The snippet at the line and column that it has in the spec."""
    span, lines = snippet.span, snippet.text.rstrip().split("\n")
    indented = "\n".join(" " * (span.column - 1) + line for line in lines)
    last = f"#line {span.line + len(lines) - 1}\n{' ' * (span.column - 1 + len(lines[-1]))}"
    return f"\n#line {span.line} {json.dumps(span.file, ensure_ascii=False)}\n{indented}\n{last}"
