"""What a sanitizing process is asked, and what it answers."""

from kbuild.backends.compiling import Toolchain
from kbuild.backends.sanitizing import Tool
from kbuild.core.records import frozen

MARK = "kbuild-sanitize: "
"""Starts the line of a `Step`. Steps and a tool's reports share one stream, which keeps them in order."""


@frozen
class Task:
    """Some variants of one batch, under one tool."""

    batch: str
    kernel: str
    keys: tuple[str, ...]
    tool: Tool | None
    """None for shadow memory."""
    toolchain: Toolchain
    timeout_seconds: float


@frozen
class Step:
    key: str
    """The variant's."""
    running: str | None = None
    """The problem that it starts on. Any other step ends the run before it."""
    findings: tuple[str, ...] = ()
    obstacle: str | None = None
    """Why it cannot be sanitized."""
