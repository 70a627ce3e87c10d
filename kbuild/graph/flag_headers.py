"""Finds the headers that only a compiler flag leads to, so that they key a variant as any include does."""

import os
from collections.abc import Sequence

from kbuild.backends.shared.front import directives
from kbuild.core.sources import Sources
from kbuild.spec.kernel import Body


def flag_headers(body: Body, text: str, flags: Sequence[str], sources: Sources) -> list[str]:
    """`text` is the generated source. Like any scan of includes, this may name more files than are read."""
    folders, forced, macros = directives.from_flags(flags)
    if not (folders or forced or macros):
        return []
    defines = body.defines | macros
    found = [sources.find(name, [os.curdir, *body.include_dirs, *folders]) for name in forced]
    headers = [path for path in found if path]
    starts = [(body.path, text), *((path, sources.read(path)) for path in headers)]
    # Which folder comes first depends on the kind of flag, so each takes a turn.
    for first in [(), *([folder] for folder in folders)]:
        for path, start in starts:
            files = directives.with_includes(
                path, start, [*first, *body.include_dirs, *folders], defines, sources
            )
            headers += [file.path for file in files[1:]]
    return headers
