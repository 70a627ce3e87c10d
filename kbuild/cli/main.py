"""Runs a command, and turns whatever goes wrong into a message and an exit status."""

import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from kbuild.cli.arguments import parse
from kbuild.core.errors import Error, FormatError, SpecError, UsageError, system_errors
from kbuild.core.process import collect_seldom
from kbuild.report.console import Console

INTERRUPTED = 130


def guarded(command: Callable[[Console], int], console: Console) -> int:
    try:
        with system_errors():
            return command(console)
    except BrokenPipeError:  # as in `kbuild info | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Error as error:
        status = 2 if isinstance(error, UsageError | FormatError) else 1
        errors = error.diagnostics if isinstance(error, SpecError) else ()
        console.note(str(error) if errors else f"kbuild: error: {error}")
        console.answer({"exit_status": status, "errors": list(map(str, errors or [error]))})
        return status
    except KeyboardInterrupt:
        console.note("kbuild: interrupted; what was finished is kept")
        return INTERRUPTED


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name need not be text in the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    if os.environ.get("NO_COLOR"):  # Ninja would still redraw its status line
        os.environ["TERM"] = "dumb"

    def run(console: Console) -> int:
        arguments = parse(words)
        console.as_json = arguments.json
        collect_seldom()
        module, function = arguments.handler
        handler = getattr(import_module(f"kbuild.cli.{module}"), function)
        return int(handler(arguments, console))

    return guarded(run, Console(as_json="--json" in words))
