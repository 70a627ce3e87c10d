"""What a backend's `sanitize` module provides, if an outside tool can watch its kernels run."""

from dataclasses import field
from typing import Protocol

from kbuild.backends.compiling import Toolchain
from kbuild.backends.devices import Device
from kbuild.core.records import frozen


@frozen
class Tool:
    """It watches a process that compiles variants anew and runs them."""

    name: str
    finding: str
    """A regular expression for one report in the process's output, from the start of a line."""
    command: tuple[str, ...] = ()
    """What goes before the process's own command."""
    environment: dict[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    """For the compiler, after the spec's."""
    noise: str = ""
    """A regular expression for what is cut from a report."""


class Sanitizer(Protocol):
    def tools(self, toolchain: Toolchain, form: str) -> list[Tool]:
        """Those for a body of that form. Raises Unavailable, with how to get one that is missing."""

    def open_device(self) -> Device:
        """Within the watched process. Its buffers have not a byte to spare."""
