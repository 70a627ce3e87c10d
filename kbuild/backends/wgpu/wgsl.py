"""Reads the module-level declarations of WGSL. wgpu validates the rest, and has no reflection of its own."""

import re
from collections.abc import Iterator
from dataclasses import field
from functools import lru_cache
from itertools import pairwise

from kbuild.core.records import frozen

_TOKEN = re.compile(r"//[^\n]*|/\*|\d[\w.]*|[^\W\d]\w*|->|\S")
_COMMENT_MARK = re.compile(r"/\*|\*/")
_KEYWORDS = ("fn", "var", "const", "override", "alias", "struct")
_OPENERS, _CLOSERS = "([{", ")]}"


@frozen
class Token:
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


Tokens = tuple[Token, ...]


@frozen
class Attribute:
    arguments: tuple[Tokens, ...]
    start: int
    end: int


@frozen
class Declaration:
    """A function, variable, constant, alias or struct, or a struct's member."""

    keyword: str
    name: Token
    tokens: Tokens
    attributes: dict[str, Attribute] = field(default_factory=dict)
    qualifiers: tuple[str, ...] = ()
    """A variable's address space and access mode."""
    type: Tokens = ()
    value: Tokens = ()
    """What follows `=`, or a struct's or function's body."""


def tokenize(text: str) -> Iterator[Token]:
    position = 0
    while match := _TOKEN.search(text, position):
        position = match.end()
        if match[0] == "/*":
            position = _comment_end(text, position)
        elif not match[0].startswith("//"):
            yield Token(match[0], match.start())


def _comment_end(text: str, position: int) -> int:
    depth = 1  # Block comments nest in WGSL.
    for mark in _COMMENT_MARK.finditer(text, position):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(text)


def spell(tokens: Tokens) -> str:
    """The tokens on one line, with a space where the source has a gap."""
    gaps = ["" if a.end == b.start else " " for a, b in pairwise(tokens)]
    return "".join(token.text + gap for token, gap in zip(tokens, [*gaps, ""], strict=False))


def _outside_brackets(tokens: Tokens, wanted: str) -> Iterator[int]:
    depth = 0
    for index, token in enumerate(tokens):
        depth += (token.text in _OPENERS) - (token.text in _CLOSERS)
        if depth <= 0 and token.text in wanted:
            depth = 0
            yield index


def split_commas(tokens: Tokens) -> tuple[Tokens, ...]:
    """Splits a list, passing over the commas within brackets and within `array<f32, 4>`."""
    parts, start, templates = [], 0, 0
    for index in _outside_brackets(tokens, ",<>"):
        text = tokens[index].text
        if text == "<" and re.fullmatch(r"array|atomic|ptr|vec\d|mat\dx\d", tokens[index - 1].text):
            templates += 1
        elif text == ">":
            templates = max(0, templates - 1)
        elif text == "," and not templates:
            parts.append(tokens[start:index])
            start = index + 1
    return tuple(part for part in (*parts, tokens[start:]) if part)


def _attributes(tokens: Tokens) -> tuple[dict[str, Attribute], Tokens]:
    attributes = {}
    while len(tokens) > 2 and tokens[0].text == "@":
        last = next(_outside_brackets(tokens, ")"), 1) if tokens[2].text == "(" else 1
        attributes[tokens[1].text] = Attribute(
            split_commas(tokens[3:last]), tokens[0].start, tokens[last].end
        )
        tokens = tokens[last + 1 :]
    return attributes, tokens


def _declaration(tokens: Tokens) -> Declaration | None:
    attributes, rest = _attributes(tokens)
    texts = [token.text for token in rest]
    if len(rest) < 3 or texts[0] not in _KEYWORDS:
        return None
    name = texts.index(">") + 1 if texts[1] == "<" and ">" in texts[:-1] else 1
    qualifiers = tuple(text for text in texts[2 : name - 1] if text != ",")
    if texts[0] in ("fn", "struct"):
        body = rest[texts.index("{") + 1 : -1] if "{" in texts else ()
        return Declaration(texts[0], rest[name], tokens, attributes, value=body)
    equals = texts.index("=") if "=" in texts else len(rest) - 1
    return Declaration(
        texts[0], rest[name], tokens, attributes, qualifiers, rest[name + 2 : equals], rest[equals + 1 : -1]
    )


def members(struct: Declaration) -> list[Declaration]:
    found = []
    for tokens in split_commas(struct.value):
        attributes, rest = _attributes(tokens)
        if rest:
            found.append(Declaration("member", rest[0], tokens, attributes, type=rest[2:]))
    return found


@frozen
class Module:
    declarations: dict[str, Declaration]
    words: frozenset[str]
    enabled: frozenset[str]


@lru_cache(maxsize=128)
def parse(text: str) -> Module:
    """What is malformed is passed over, for wgpu to report."""
    tokens = tuple(tokenize(text))
    declarations, start = {}, 0
    enabled: set[str] = set()
    for end in _outside_brackets(tokens, ";}"):
        statement, start = tokens[start : end + 1], end + 1
        if statement[0].text == "enable":
            enabled.update(token.text for token in statement[1:])
        elif declaration := _declaration(statement):
            declarations[declaration.name.text] = declaration
    return Module(declarations, frozenset(token.text for token in tokens), frozenset(enabled))
