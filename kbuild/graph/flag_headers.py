"""Finds the headers that only a compiler flag leads to, so that they key a variant as any include does."""

import os
import re
from collections.abc import Sequence

from kbuild.backends.shared.native import c_text
from kbuild.core.sources import Sources
from kbuild.spec.kernel import Body

_OPTION = re.compile(
    r"(?:(?P<folder>-I|-isystem|-iquote|-idirafter|--include-path=?|--include-directory=?)"
    r"|(?P<file>-include=?|-imacros|--pre-include=?|--include=?)|(?P<macro>-D|--define-macro=?))(?P<value>.*)",
    re.DOTALL,
)


def _values(flags: Sequence[str], kind: str) -> list[str]:
    """An option's value is joined to it, or is the next word."""
    found = []
    for flag, following in zip(flags, [*flags[1:], ""], strict=False):
        if (match := _OPTION.fullmatch(flag)) and match[kind]:
            found.append(match["value"] or following)
    return found


def flag_headers(body: Body, text: str, flags: Sequence[str], sources: Sources) -> list[str]:
    """`text` is the generated source. Like any scan of includes, this may name more files than are read."""
    folders, forced, macros = (_values(flags, kind) for kind in ("folder", "file", "macro"))
    if not (folders or forced or macros):
        return []
    defines = body.defines | dict(macro.partition("=")[::2] for macro in macros)
    found = [sources.find(name, [os.curdir, *body.include_dirs, *folders]) for name in forced]
    headers = [path for path in found if path]
    starts = [(body.path, text), *((path, sources.read(path)) for path in headers)]
    # Which folder comes first depends on the kind of flag, so each takes a turn.
    for first in [(), *([folder] for folder in folders)]:
        for path, start in starts:
            files = c_text.with_includes(
                path, start, [*first, *body.include_dirs, *folders], defines, sources
            )
            headers += [file.path for file in files[1:]]
    return headers
