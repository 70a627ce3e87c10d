"""Leaves out the host's half of a .cu file, such as `main` and its launches, which NVRTC cannot compile.

Only a definition that no device code names is left out, so the kernels mean what they did. Lines and
directives stay where they are.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kbuild.backends.cuda.headers import HOST_ONLY
from kbuild.backends.shared.native import c_text
from kbuild.backends.shared.native.native_prelude import NativeSource

_FOR_DEVICE = frozenset({"__global__", "__device__", "__constant__", "__shared__"})
_HOST_CALL = re.compile(r"<<<|\bmain\s*\(|\bcuda(?:Malloc|Free|Mem|Event|Stream|Get|DeviceSync)\w*\s*\(")
_LITERAL = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n]){1,4}'""")
_SCOPE = re.compile(r"\b(?:namespace[\w\s:]*|extern\s*)$")
_TEMPLATE_HEADER = re.compile(r"^\s*template\s*<(?:[^<>]|<[^<>]*>)*>")
_SEMICOLON = re.compile(r"\s*;")
# Of a type, its constructor, a `using` declaration, a function, and a variable from the host's library.
_NAMES = (
    re.compile(r"\s*(?:struct|class)\s+(\w+)[^(=]*\{.*\}\s*;$", re.DOTALL),
    re.compile(r"\s*(\w+)::~?\1\s*\("),
    re.compile(r"\s*using\s+std::(?:\w+::)*(\w+)\s*;"),
    re.compile(r"(?![^(]*\b(?:operator|typedef|using)\b)[^(={]*[\w>*&]\s+[*&]*(\w+)(?:::\w+)?\s*\("),
    re.compile(r"\s*(?:(?:static|const)\s+)*std::[^(={,]*\s(\w+)\s*[;={]"),
)


@dataclass(frozen=True)
class _Item:
    """A declaration or definition outside all functions."""

    start: int
    end: int
    name: str | None
    """None if it has to stay."""
    words: frozenset[str]
    calls_host: bool


def device_text(source: NativeSource, entries: Sequence[str]) -> str:
    file = source.files[0]
    includes_host = any(one.name == "include" and one.rest[1:-1] in HOST_ONLY for one in file.directives)
    if not (includes_host or _HOST_CALL.search(file.code)):
        return source.text
    macros = c_text.macros_of(source.files, source.instance.defines)
    code = _LITERAL.sub(lambda match: c_text.blank(match[0]), c_text.without_directives(file.code))
    if code.count("{") != code.count("}"):  # as when both branches of an #if open a block
        return source.text
    items = [_item(code, start, end, macros) for start, end in _outermost(code)]
    named = set(c_text.words(" ".join(entries))).union(*(other.words for other in source.files[1:]))
    text = source.text
    for item in _unreached(items, named):
        text = text[: item.start] + _blanked(file.code[item.start : item.end]) + text[item.end :]
    return re.sub(r"^ +$", "", text, flags=re.MULTILINE)


def _outermost(code: str) -> Iterator[tuple[int, int]]:
    """Where each item starts and ends. Namespaces and `extern "C"` blocks are looked into."""
    start = depth = 0
    for mark in re.finditer(r"[(){};]", code):
        if depth == 0 and (mark[0] == "}" or (mark[0] == "{" and _SCOPE.search(code, start, mark.start()))):
            start = mark.end()
            continue
        depth += (mark[0] in "({") - (mark[0] in ")}")
        if depth == 0 and (mark[0] == ";" or (mark[0] == "}" and not _SEMICOLON.match(code, mark.end()))):
            yield len(code) - len(code[start:].lstrip()), mark.end()
            start = mark.end()


def _item(code: str, start: int, end: int, macros: Sequence[c_text.Macro]) -> _Item:
    text = _TEMPLATE_HEADER.sub("", code[start:end])
    words = frozenset(c_text.expand_names(set(c_text.words(code[start:end])), macros))
    name = next((match[1] for pattern in _NAMES if (match := pattern.match(text))), None)
    if words & _FOR_DEVICE or any(macro.name == name for macro in macros):
        name = None
    is_function = "(" in text.partition("{")[0]
    return _Item(start, end, name, words, is_function and _HOST_CALL.search(text) is not None)


def _unreached(items: Sequence[_Item], named: set[str]) -> list[_Item]:
    """A function that launches is the host's even if it has its kernel's name."""

    def stays(item: _Item) -> bool:
        return item.name is None or (item.name in named and not item.calls_host)

    while new := set().union(*(item.words for item in items if stays(item))) - named:
        named = named | new
    return [item for item in items if not stays(item)]


def _blanked(code: str) -> str:
    """The code as spaces, but for its directives."""
    outside = c_text.without_directives(code)
    return "".join(own if other.isspace() else " " for own, other in zip(code, outside, strict=True))
