"""Hands C from a spec to OKL's front end, so that errors point into the spec."""

import json

from kbuild.core.errors import SourceError, Span
from kbuild.core.formula import Snippet
from kbuild.okl import tokenize
from kbuild.okl.attributes import PLACES
from kbuild.okl.lexer import ATTRIBUTE, Token

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_HINTS = {
    "#": "a comment in C starts with //",
    "@": "a matrix product is `c[i, j] = sum(a[i, k] * b[k, j] for k)`, under `compute`",
    "return": "assign to the outputs instead",
}


def identifiers(snippet: Snippet) -> set[str]:
    """The words of a snippet, which must be whole C: nothing in it may reach out into the frame."""
    open_brackets: list[Token] = []
    tokens = tokenize(snippet.span.file, snippet.text)
    for token in tokens:
        if token.text in _CLOSERS:
            open_brackets.append(token)
        elif open_brackets and _CLOSERS[open_brackets[-1].text] == token.text:
            open_brackets.pop()
        elif (text := "@" if _is_product(token) else token.text) in (*_CLOSERS.values(), *_HINTS, "\\"):
            raise SourceError(f"'{text}' cannot stand here", _within(snippet, token.span), _HINTS.get(text))
    if open_brackets:
        last = open_brackets[-1]
        rest = "".join(snippet.text.split("\n")[last.span.line - 1 :][:1])[last.span.column :]
        hint = "// starts a comment; in C, / divides integers" if "//" in rest else None
        raise SourceError(f"a '{_CLOSERS[last.text]}' is missing", _within(snippet, last.span), hint)
    return {token.text for token in tokens if token.text.isidentifier()}


def _is_product(token: Token) -> bool:
    """To the lexer, the end of `a @ b` is the attribute `@b`."""
    return token.kind == ATTRIBUTE and token.text not in PLACES


def _within(snippet: Snippet, inner: Span) -> Span:
    return Span(snippet.span.file, snippet.span.line + inner.line - 1, snippet.span.column + inner.column - 1)


def placed(snippet: Snippet) -> str:
    """The snippet at the line and column that it has in the spec."""
    span, lines = snippet.span, snippet.text.rstrip().split("\n")
    indented = "\n".join(" " * (span.column - 1) + line for line in lines)
    last = f"#line {span.line + len(lines) - 1}\n{' ' * (span.column - 1 + len(lines[-1]))}"
    return f"\n#line {span.line} {json.dumps(span.file, ensure_ascii=False)}\n{indented}\n{last}"
