"""Finds what a file expects of the file that includes it: the headers and the macros that come before it."""

import os.path
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import field, replace
from itertools import islice
from pathlib import Path

from kbuild.backends.shared.front import directives
from kbuild.backends.shared.front.directives import Directive, SourceFile
from kbuild.cli.drafts.c_reading import FileReading
from kbuild.cli.drafts.found import C_FAMILY, Request
from kbuild.core.errors import CompileError
from kbuild.core.records import frozen
from kbuild.core.sources import Sources

_SUFFIXES = (*C_FAMILY, ".c", ".cc", ".cpp")
# Each costs a parse, and those of one file mostly agree.
_MOST_INCLUDERS = 3
_BODY_OR_VALUE = re.compile(r"\{[^{}]*\}|=[^;{}]*;")
_DECLARED = re.compile(r"(\w+)\s*(?:\[[^;]*)?;")


@frozen
class Expected:
    headers: tuple[str, ...] = ()
    """Paths from the working directory."""
    defines: dict[str, str] = field(default_factory=dict)

    def added_to(self, request: Request) -> Request:
        names = (os.path.relpath(path, Path(request.path).parent) for path in self.headers)
        return replace(request, include=(*request.include, *names), defines=request.defines | self.defines)


def completed(reading: FileReading) -> tuple[FileReading, Expected]:
    """Read again with as much of an includer's as declares what the device code lacks."""
    request, sources, used = reading.request, Sources(), reading.device_words()
    lacking = {name for name in used & reading.undeclared() if not name.startswith("__")}
    own_macros = {macro.name for macro in directives.macros_of(reading.files, request.defines)}
    for before in islice(_includers(request, sources), _MOST_INCLUDERS):
        headers = dict(_headers(before, request, sources))
        defines = _defines(before, used, own_macros)
        wanted = lacking.union(*map(directives.words, defines.values()))
        if not defines and not any(wanted & words for words in headers.values()):
            continue
        whole = FileReading(Expected(tuple(headers), defines).added_to(request), reading.backend)
        declared = (wanted & whole.declared_names) - reading.declared_names
        # Whichever header first mentions a name has to declare it.
        first = {next((path for path, words in headers.items() if name in words), "") for name in declared}
        expected = Expected(tuple(path for path in headers if path in first), defines)
        if expected != Expected():
            is_whole = len(expected.headers) == len(headers)
            return whole if is_whole else FileReading(expected.added_to(request), reading.backend), expected
    return reading, Expected()


def unmet(reading: FileReading) -> str | None:
    """A warning, if device code needs what an includer declares in its own text."""
    request, lacking = reading.request, reading.device_words() & reading.undeclared()
    for before in islice(_includers(request, Sources()), _MOST_INCLUDERS if lacking else 0):
        code, count = directives.code_of(before.code), 1
        while count:
            code, count = _BODY_OR_VALUE.subn(";", code)
        if names := sorted(lacking.intersection(_DECLARED.findall(code))):
            return (
                f"{request.path} needs {', '.join(names)} from {os.path.normpath(before.path)}; "
                "make that file the drafts' `source`, or give -D"
            )
    return None


def _included(file: SourceFile, directive: Directive, request: Request, sources: Sources) -> str | None:
    folders = [str(Path(file.path).parent), *request.include_dirs]
    return sources.find(directive.rest[1:-1], folders) if directive.name == "include" else None


def _includers(request: Request, sources: Sources) -> Iterator[SourceFile]:
    """Those nearby, each cut short at its `#include` of the file."""
    own = Path(request.path)
    for folder in dict.fromkeys((own.parent, own.parent / os.pardir, *map(Path, request.include_dirs))):
        for path in sorted(one for one in folder.glob("*") if one.suffix.lower() in _SUFFIXES):
            with suppress(CompileError):
                if own.name not in (text := sources.read(str(path))) or path.samefile(own):
                    continue
                file = directives.scan(str(path), text)
                found = [_included(file, one, request, sources) for one in file.directives]
                for at in islice((n for n, one in enumerate(found) if one and own.samefile(one)), 1):
                    yield directives.scan(file.path, text[: file.directives[at].offset])


def _headers(before: SourceFile, request: Request, sources: Sources) -> Iterator[tuple[str, frozenset[str]]]:
    """Each of the user's, with its words and those of its own headers."""
    for path in filter(None, (_included(before, one, request, sources) for one in before.directives)):
        with suppress(CompileError):
            files = directives.with_includes(
                path, sources.read(path), request.include_dirs, request.defines, sources
            )
            if not any(Path(request.path).samefile(one.path) for one in files):
                yield path, _words_of(files)


def _words_of(files: Sequence[SourceFile]) -> frozenset[str]:
    return frozenset().union(*(one.words for one in files))


def _defines(before: SourceFile, used: set[str], defined: set[str]) -> dict[str, str]:
    """Where branches differ, the last is taken, as that is usually the default."""
    needed = directives.expand_names(used, directives.macros_of([before], {})) - defined
    found = {}
    for directive in (one for one in before.directives if one.name == "define"):
        for macro in directives.macros_of([replace(before, directives=(directive,))], {}):
            if macro.name in needed and macro.body:
                found[macro.name] = directive.rest.removesuffix(macro.body).strip(), macro.body
    return dict(found.values())
