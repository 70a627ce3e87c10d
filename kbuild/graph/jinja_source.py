"""Renders a user's `.j2` source file."""

import traceback
from collections.abc import Mapping, Sequence
from pathlib import PurePath

import jinja2

from kbuild.core.errors import Error, SourceError, Span
from kbuild.core.sources import Sources


def render_source(
    path: str, values: Mapping[str, object], include_dirs: Sequence[str], sources: Sources
) -> str:
    def load(name: str) -> tuple[str, str, None] | None:
        found = path if name == path else sources.find(name, [str(PurePath(path).parent), *include_dirs])
        return (sources.read(found), found, None) if found else None

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(load), undefined=jinja2.StrictUndefined, keep_trailing_newline=True
    )
    try:
        return environment.get_template(path).render(values)
    except Error:
        raise
    except Exception as error:  # a template's expressions can raise anything
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in sources.digests
        ]
        span = Span(frames[-1].filename, frames[-1].lineno or 1, 1) if frames else Span(path, 1, 1)
        message = error.message if isinstance(error, jinja2.TemplateError) else str(error)
        raise SourceError(f"{type(error).__name__}: {message}", span) from None
