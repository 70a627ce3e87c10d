"""What can be told about native C or C++ without compiling it: its includes, directives and functions.

The real preprocessor has the last word, so each answer here errs on the safe side.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath

from kbuild.backends.shared.compilers.call_graph import reachable
from kbuild.backends.shared.text.framing import span_at
from kbuild.core.errors import Span
from kbuild.core.sources import Sources

_COMMENT_OR_LITERAL = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n]){1,4}'""", re.DOTALL
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)((?:\\\n|[^\n])*)", re.MULTILINE)
_HEADER_NAME = re.compile(r'"([^"\n]+)"|<([^<>\n]+)>')
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_DEFINITION = re.compile(r"(\w+)(\([^)]*\))?(.*)", re.DOTALL)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True)
class Directive:
    name: str
    rest: str
    offset: int


@dataclass(frozen=True)
class Macro:
    name: str
    has_parameters: bool
    body: str


@dataclass(frozen=True)
class SourceFile:
    path: str
    code: str
    """The text with spaces for its comments, so that offsets are the file's own."""
    words: frozenset[str]
    directives: tuple[Directive, ...]


def words(text: str) -> list[str]:
    return _WORD.findall(text)


def blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


@lru_cache(maxsize=64)
def scan(path: str, text: str) -> SourceFile:
    code = _COMMENT_OR_LITERAL.sub(lambda m: blank(m[0]) if m[0][0] == "/" else m[0], text)
    directives = tuple(
        Directive(match[1], match[2].replace("\\\n", "").strip(), match.start())
        for match in _DIRECTIVE.finditer(code)
    )
    return SourceFile(path, code, frozenset(words(code)), directives)


def macros_of(files: Sequence[SourceFile], defines: Mapping[str, str]) -> list[Macro]:
    """Every definition, whichever branch it is in."""
    texts = [f"{name} {body}" for name, body in defines.items()]
    texts += [directive.rest for file in files for directive in file.directives if directive.name == "define"]
    return [Macro(m[1], bool(m[2]), m[3].strip()) for text in texts if (m := _DEFINITION.match(text))]


def expand_names(names: set[str], macros: Sequence[Macro]) -> set[str]:
    """The names, and all that expanding them could bring in."""
    bodies = {"": list(names)}
    for macro in macros:
        bodies.setdefault(macro.name, []).extend(words(macro.body))
    return set(reachable(bodies, "")[1:])


def with_includes(
    path: str, text: str, include_dirs: Sequence[str], defines: Mapping[str, str], sources: Sources
) -> list[SourceFile]:
    """The file, then each of the user's files that it could include, under any condition."""
    files = {path: scan(path, text)}
    while True:
        # A later file may define the macro that an earlier one includes, so go on until nothing is new.
        known = list(files.values())
        macros = macros_of(known, defines)
        for file in known:
            for name, is_quoted in _header_names(file, macros):
                beside = [str(PurePath(file.path).parent)] if is_quoted else []
                found = sources.find(name, [*beside, *include_dirs])
                if found and found not in files:
                    files[found] = scan(found, sources.read(found))
        if len(files) == len(known):
            return known


def _header_names(file: SourceFile, macros: Sequence[Macro]) -> Iterator[tuple[str, bool]]:
    for directive in file.directives:
        is_include = directive.name in ("include", "include_next", "import")
        if not is_include and "__has_include" not in directive.rest:
            continue
        texts = [directive.rest]
        if is_include and not _HEADER_NAME.match(directive.rest):
            used = expand_names(set(words(directive.rest)), macros)
            texts += [macro.body for macro in macros if macro.name in used]
            # `#include STRING(tile.h)` makes its name of bare tokens.
            yield from ((name, True) for text in texts for name in re.findall(r"[\w/-]+\.\w+", text))
        for text in texts:
            yield from ((match[1] or match[2], bool(match[1])) for match in _HEADER_NAME.finditer(text))


def arguments_at(code: str, opening: int) -> tuple[list[str], int]:
    """The comma-separated parts within the bracket at `opening`, and the offset after its partner."""
    parts, start, depth = [], opening + 1, 0
    for match in re.compile(r"[][(){},]").finditer(code, opening):
        depth += 1 if match[0] in _CLOSERS else -1 if match[0] != "," else 0
        part = " ".join(code[start : match.start()].split())
        # A comma between a template's arguments does not count.
        in_template = len(re.findall(r"\w<\s*\w", part)) > part.count(">")
        if depth == 0 or (depth == 1 and match[0] == "," and not in_template):
            parts.append(part)
            start = match.end()
        if depth == 0:
            return [part for part in parts if part], match.end()
    return [], len(code)


@dataclass(frozen=True)
class Declaration:
    """A function that returns void, as a kernel does."""

    name: str
    span: Span
    prefix: str
    """All from the end of the declaration before it up to its name: `template`, qualifiers, attributes."""
    parameters: tuple[str, ...]
    is_definition: bool

    def attribute(self, name: str) -> list[str] | None:
        match = re.search(rf"\b{name}\s*\(", self.prefix)
        return arguments_at(self.prefix, match.end() - 1)[0] if match else None


def without_directives(code: str) -> str:
    return _DIRECTIVE.sub(lambda match: blank(match[0]), code)


@lru_cache(maxsize=64)
def declarations(file: SourceFile) -> tuple[Declaration, ...]:
    code = without_directives(file.code)
    found = []
    for void in re.finditer(r"\bvoid\b", code):
        position = void.end()
        while word := re.compile(r"\s*((?:\w+::)*(\w+))\s*(\()?").match(code, position):
            parameters, position = arguments_at(code, word.end() - 1) if word[3] else ([], word.end())
            if word[3] and not (word[2].startswith("__") and word[2].endswith("__")):
                start = max(code.rfind(mark, 0, void.start()) for mark in ";{}") + 1
                has_body = re.compile(r"\s*\{").match(code, position) is not None
                span = span_at(file.path, code, word.start(2), len(word[2]))
                prefix = code[start : word.start(1)]
                found.append(Declaration(word[2], span, prefix, tuple(parameters), has_body))
                break
    return tuple(found)
