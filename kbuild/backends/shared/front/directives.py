"""The directives of a user's files, in every branch of every conditional.

Which branch a compiler takes depends on macros that only it knows. So what a variant depends on, and which of
its constants the preprocessor may need, are worked out from all of them.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import PurePath

from kbuild.backends.shared.compilers.call_graph import reachable
from kbuild.core.records import frozen
from kbuild.core.sources import Sources

_COMMENT_OR_LITERAL = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n]){1,4}'""", re.DOTALL
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)((?:\\\n|[^\n])*)", re.MULTILINE)
_HEADER_NAME = re.compile(r'"([^"\n]+)"|<([^<>\n]+)>')
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_DEFINITION = re.compile(r"(\w+)(\([^)]*\))?(.*)", re.DOTALL)
_OPTION = re.compile(
    r"(?:(?P<folder>-I|-isystem|-iquote|-idirafter|--include-path=?|--include-directory=?)"
    r"|(?P<file>-include=?|-imacros|--pre-include=?|--include=?)|(?P<macro>-D|--define-macro=?))(?P<value>.*)",
    re.DOTALL,
)
_CONDITIONALS = ("if", "elif", "ifdef", "ifndef", "elifdef", "elifndef")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@frozen
class Directive:
    name: str
    rest: str
    offset: int


@frozen
class Macro:
    name: str
    has_parameters: bool
    body: str


@frozen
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


def without_comments(text: str) -> str:
    return _COMMENT_OR_LITERAL.sub(lambda m: blank(m[0]) if m[0][0] == "/" else m[0], text)


def code_of(text: str) -> str:
    """Without comments and directives."""
    return _DIRECTIVE.sub("", without_comments(text))


@lru_cache(maxsize=64)
def scan(path: str, text: str) -> SourceFile:
    code = without_comments(text)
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


def needed_names(files: Sequence[SourceFile], defines: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """The names that conditionals mention, and those whose values the preprocessor may need."""
    return _needed_names(tuple(files), tuple(defines.items()))


@lru_cache(maxsize=16)
def _needed_names(
    files: tuple[SourceFile, ...], defines: tuple[tuple[str, str], ...]
) -> tuple[set[str], set[str]]:
    macros, tested, computed = macros_of(files, dict(defines)), set(), set()
    for directive in (directive for file in files for directive in file.directives):
        if directive.name in _CONDITIONALS:
            tested.update(words(directive.rest))
        if directive.name in ("if", "elif"):
            computed.update(words(re.sub(r"\bdefined\b[\s(]*\w+", "", directive.rest)))
    texts = [*(file.code for file in files), *(body for _, body in defines)]
    return tested, expand_names(computed | _pasted(texts, macros), macros)


def _pasted(texts: Sequence[str], macros: Sequence[Macro]) -> set[str]:
    """The names that may reach a `#` or `##`, as `VEC` does in `JOIN(float, VEC)`."""
    users = {"": [macro.name for macro in macros if "#" in macro.body]}
    for macro in macros:
        for word in words(macro.body):
            users.setdefault(word, []).append(macro.name)
    callers = set(reachable(users, "")) & {macro.name for macro in macros if macro.has_parameters}
    calls = ((text, call) for text in texts for call in re.finditer(r"\b(\w+)\s*\(", text) if callers)
    passed = (arguments_at(text, call.end() - 1)[0] for text, call in calls if call[1] in callers)
    return {word for arguments in passed for word in words(" ".join(arguments))}


def from_flags(flags: Sequence[str]) -> tuple[list[str], list[str], dict[str, str]]:
    """The folders, the headers and the macros that a compiler's flags give."""
    found: dict[str, list[str]] = {"folder": [], "file": [], "macro": []}
    # An option's value is joined to it, or is the next word.
    for flag, following in zip(flags, [*flags[1:], ""], strict=False):
        if match := _OPTION.fullmatch(flag):
            found[next(kind for kind in found if match[kind])].append(match["value"] or following)
    macros = (text.partition("=") for text in found["macro"])
    return found["folder"], found["file"], {name: body if sign else "1" for name, sign, body in macros}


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
