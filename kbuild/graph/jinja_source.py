"""Renders a user's `.j2` source file."""

import re
import traceback
from collections.abc import Mapping, Sequence
from pathlib import PurePath

import jinja2

from kbuild.core.errors import Error, SourceError, Span
from kbuild.core.sources import Sources

_INTEGER = re.compile(
    r"([-+]?(?:0[xX][0-9a-fA-F]+|0[bB][01]+|[1-9][0-9]{0,19}|0))(?:[uU][lL]{0,2}|[lL]{1,2}[uU]?)?"
)
_FLOAT = re.compile(r"([-+]?(?:(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+))[fF]?")


class _AsWritten:
    """A number that prints as its text, so that `1e-5f` keeps its type, and that equals that text too."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return self.text == other if isinstance(other, str) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()


class _Integer(_AsWritten, int): ...


class _Float(_AsWritten, float): ...


def macro_value(text: str) -> object:
    value: _AsWritten
    if match := _INTEGER.fullmatch(text):
        value = _Integer(match[1], 0)
    elif match := _FLOAT.fullmatch(text):
        value = _Float(match[1])
    else:
        return text
    value.text = text
    return value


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
