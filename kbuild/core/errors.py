"""Every error that kbuild raises on purpose, and how a located one is shown."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from kbuild.core.encoding import decode
from kbuild.core.records import frozen

GENERATED = "<kbuild>"
"""The file name that kbuild's own lines carry."""
# A generated or minified line can be megabytes long; show the part around the caret.
SHOWN_COLUMNS = 160
# No file that kbuild reads is larger.
_EXCERPT_BYTES = 4 << 20
# A terminal would act on these rather than show them.
_CONTROLS = dict.fromkeys([*range(10), *range(11, 32), *range(127, 160)], " ")


@frozen
class Span:
    """A place in a user's file. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    length: int = 1


@frozen
class Diagnostic:
    """One mistake, with where it is and the likely fix."""

    message: str
    span: Span | None = None
    hint: str | None = None

    def __str__(self) -> str:
        span = self.span
        if span is None:
            lines = [f"error: {self.message}"]
        else:
            lines = [f"{span.file}:{span.line}:{span.column}: error: {self.message}", *_excerpt(span)]
        if self.hint:
            lines.append(f"  {self.hint}")
        return "\n".join(lines).translate(_CONTROLS)


def _excerpt(span: Span) -> list[str]:
    try:
        with Path(span.file).open("rb") as file:
            lines = decode(file.read(_EXCERPT_BYTES)).split("\n", max(0, span.line))
    except (OSError, ValueError):
        return []
    if not 1 <= span.line <= len(lines):
        return []
    text = lines[span.line - 1].rstrip()
    indent = len(text) - len(text.lstrip())
    start = max(min(indent, span.column - 1), span.column - SHOWN_COLUMNS // 2, 0)
    shown = text[start : start + SHOWN_COLUMNS]
    offset = span.column - 1 - start
    return [f"    {shown}", f"    {' ' * offset}{'^' * max(1, min(span.length, len(shown) - offset))}"]


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    """A hint that names the closest choice, if one is close."""
    import difflib

    if len(word) > SHOWN_COLUMNS:  # no name is this long, and comparing is quadratic
        return None
    by_lower_case = {choice.lower(): choice for choice in choices}
    lower = word.lower()
    swapped = [choice for choice in by_lower_case if sorted(choice) == sorted(lower)]
    close = swapped or difflib.get_close_matches(lower, by_lower_case, n=1)
    return f"did you mean '{by_lower_case[close[0]]}'?" if close else None


class Error(Exception):
    """The base of every error that kbuild raises."""


class UsageError(Error):
    """A command was asked for something it cannot do."""


class SpecError(UsageError):
    """All the mistakes found in a run's specs."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__("\n".join(map(str, diagnostics)))
        self.diagnostics = diagnostics


class CompileError(Error):
    """A compiler rejected a source. The variants it touches are `failed`."""


class SourceError(CompileError):
    """A mistake at a known place in a source file."""

    def __init__(self, message: str, span: Span, hint: str | None = None) -> None:
        self.diagnostic = Diagnostic(message, span, hint)
        super().__init__(message, span, hint)

    def __str__(self) -> str:
        return str(self.diagnostic)


class UnknownName(SourceError):
    """Source uses a name that nothing declares, and that its build may have to define."""

    def __init__(self, message: str, span: Span, hint: str | None, name: str, is_type: bool) -> None:
        super().__init__(message, span, hint)
        self.args = message, span, hint, name, is_type
        self.name, self.is_type = name, is_type


class Unsupported(Error):
    """The target lacks a type or a resource. The variant is `skipped`."""


class Interrupted(Error):
    """A compiler was killed or ran out of room. This says nothing about the source, so it is never stored."""


class Crashed(Interrupted):
    """A compiler died of its own fault. The variant fails, and the next `kbuild` tries it again."""


class Unavailable(UsageError):
    """A toolchain, driver or device is not on this machine. The message says in one line how to get it."""


class DeviceError(Error):
    """A driver reported a failure."""


class ArgumentError(Error):
    """A call's arguments do not fit the kernel. Nothing was launched."""


class FormatError(Error):
    """A stored file is damaged, or of a format newer than this release."""


class GradientError(Error, RuntimeError, ValueError):
    """A kernel lacks the derivative that was asked for. The other bases are what frameworks raise then."""


class GradientWarning(UserWarning):
    """A kernel was given an array that requires a gradient, and gives it none."""


def warn_of_gradient(kernel_name: str, name: str, advice: str) -> None:
    """The warning points at the caller's own line."""
    frame: FrameType | None = sys._getframe()
    level, own = 1, ("kbuild.", "jax.")
    while frame and frame.f_globals.get("__name__", "").startswith(own):
        frame, level = frame.f_back, level + 1
    message = (
        f"{kernel_name}: '{name}' requires a gradient, but none flows to it through this kernel; {advice}"
    )
    warnings.warn(message, GradientWarning, stacklevel=level)


@contextmanager
def system_errors() -> Iterator[None]:
    """Raises what the operating system refuses as an `Error`, in plain words."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        is_named = error.filename and error.strerror
        raise Error(f"{error.filename}: {error.strerror}" if is_named else error.strerror or error) from error
