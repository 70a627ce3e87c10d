"""The command line. A command's module is imported only when it runs, so that `--help` is instant."""

import argparse
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from kbuild.core.errors import UsageError, did_you_mean
from kbuild.core.probing import ProbeOptions

EXAMPLES = """\
examples:
  kbuild init                                    start a project, or draft a spec for a kernel.cu
  kbuild specs/                                  build, check and tune for this machine
  kbuild specs/ --target cuda:sm_90 --no-probe   build for a GPU that is elsewhere
  ninja -C build                                 rebuild what an edit affects
  kbuild info gelu                               see what each variant uses
  kbuild report -o report.html                   see rooflines and every variant's time
  kbuild bundle build -o app.kbundle             make one file to ship

`kbuild SPECS...` is short for `kbuild build SPECS...`. `kbuild COMMAND --help` gives a command's options.
Exit status: 0 success, 1 a variant failed or regressed, 2 bad spec or usage.
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Raises, so that a mistake in the arguments is answered like any other, with --json too."""
        raise UsageError(f"{message}\n`{self.prog} --help` lists the options")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"kbuild {version('kbuild')}")
        parser.exit()


def _jobs(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of 1 or more")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text.removesuffix("s"))) < math.inf:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a number of seconds above 0")


def _percent(text: str) -> float:
    try:
        if 0 <= (percent := float(text.removesuffix("%"))) < math.inf:
            return percent
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a percentage of 0 or more")


def _folder_option(command: argparse.ArgumentParser, meaning: str = "the build folder") -> None:
    command.add_argument(
        "-B",
        "--build-dir",
        type=Path,
        default=Path("build"),
        metavar="DIR",
        help=f"{meaning} (default: build)",
    )


def _target_option(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--target",
        action="append",
        default=[],
        metavar="T",
        help="backend or backend:arch, such as cuda:sm_90; repeatable",
    )


def _probe_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--scheduler", metavar="ADDRESS", help="use the workers of this Dask scheduler, tcp://HOST:PORT"
    )
    command.add_argument(
        "--budget",
        type=_seconds,
        metavar="SECONDS",
        help="time for timing on each device, spent on the likeliest winners",
    )
    command.add_argument(
        "--caches",
        choices=["cold", "warm"],
        default="cold",
        help="the caches' state when a variant is timed (default: cold)",
    )
    command.add_argument(
        "--timeout",
        type=_seconds,
        default=ProbeOptions.timeout_seconds,
        metavar="SECONDS",
        help="after how long a variant is said to hang (default: %(default)g)",
    )


def make_parser() -> tuple[argparse.ArgumentParser, list[str]]:
    raw = argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        "kbuild",
        description="Builds, checks and tunes GPU kernels from YAML specs.",
        epilog=EXAMPLES,
        formatter_class=raw,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, handler: str, purpose: str, example: str) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name,
            help=purpose,
            description=purpose,
            epilog=f"example:\n  kbuild {example}",
            formatter_class=raw,
        )
        command.add_argument(
            "--json", action="store_true", help="print one JSON value; progress goes to standard error"
        )
        command.set_defaults(handler=handler)
        return command

    build = add(
        "build",
        "building:build",
        "generate, compile, check and time",
        "specs/ --target cuda:sm_90 --target cpu -j 8",
    )
    build.add_argument("specs", nargs="+", metavar="SPECS", help="spec files, or folders of them")
    _folder_option(build)
    _target_option(build)
    build.add_argument(
        "-k",
        "--kernel",
        action="append",
        default=[],
        metavar="PATTERN",
        help="build only the kernels that match; repeatable",
    )
    build.add_argument("--no-probe", action="store_true", help="stop after compiling")
    build.add_argument("--no-compile", action="store_true", help="write source only")
    build.add_argument(
        "-j", "--jobs", type=_jobs, metavar="N", help="compile jobs at once (default: one a core)"
    )
    _probe_options(build)

    check = add(
        "check", "building:check", "validate specs, without compiling or running anything", "check specs/"
    )
    check.add_argument("specs", nargs="+", type=Path, metavar="SPECS", help="spec files, or folders of them")

    info = add(
        "info",
        "info:info",
        "show what was built, and what each entry point uses",
        "info 'gelu_f32_v4*' --asm",
    )
    info.add_argument("pattern", nargs="?", metavar="PATTERN", help="a kernel, an entry point, or a glob")
    _folder_option(info)
    _target_option(info)
    code = info.add_mutually_exclusive_group()
    code.add_argument("--source", action="store_true", help="show the generated source")
    code.add_argument("--ir", action="store_true", help="show the IR after each of the compiler's passes")
    code.add_argument("--asm", action="store_true", help="show the compiled code")

    add(
        "devices",
        "machine:devices",
        "list devices, their hardware identities, and toolchains",
        "devices --json",
    )

    peaks = add("peaks", "building:peaks", "measure the hardware's ceilings", "peaks --target cuda")
    _target_option(peaks)
    peaks.add_argument("--force", action="store_true", help="measure again, even if they are cached")

    probe = add(
        "probe", "building:probe", "check and time a build on this machine's devices", "probe -B build"
    )
    _folder_option(probe)
    _probe_options(probe)
    probe.add_argument("--force", action="store_true", help="check and time again what is already done")

    bundle = add(
        "bundle",
        "shipping:bundle",
        "merge build folders into one file to ship",
        "bundle build-h100 build-l4 -o app.kbundle",
    )
    bundle.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="build folders, or earlier bundles"
    )
    bundle.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="the bundle to write"
    )

    export = add(
        "export",
        "shipping:export",
        "write a bundle as source for applications without Python",
        "export app.kbundle --lang c -o generated",
    )
    export.add_argument("bundle", type=Path, metavar="BUNDLE", help="a bundle, or a build folder")
    export.add_argument("--lang", choices=["c"], default="c", help="C99, which C++ can call too")
    export.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="where to write")
    export.add_argument("--name", help="the files' name and the functions' prefix (default: the bundle's)")

    report = add(
        "report", "reporting:report", "write one HTML page about a build", "report -B build -o report.html"
    )
    _folder_option(report, "the build folder, or a bundle or a manifest")
    report.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("report.html"),
        metavar="FILE",
        help="(default: report.html)",
    )

    diff = add(
        "diff",
        "reporting:diff",
        "compare two builds; exit 1 on a regression",
        "diff main.kbundle build --markdown",
    )
    for name in ("old", "new"):
        diff.add_argument(
            name, type=Path, metavar=name.upper(), help="a build folder, a bundle or a manifest"
        )
    diff.add_argument("--markdown", action="store_true", help="write Markdown, for a pull request")
    diff.add_argument(
        "--threshold",
        type=_percent,
        default=5.0,
        metavar="PERCENT",
        help="the least change of a time that counts (default: %(default)g)",
    )

    init = add(
        "init",
        "starting:init",
        "start a project, or draft a spec for a kernel's source",
        "init demo\n  kbuild init saxpy.cu",
    )
    init.add_argument(
        "paths",
        nargs="*",
        type=Path,
        metavar="DIR|FILE",
        help="the project's folder (default: this one), or source",
    )
    init.add_argument(
        "--from",
        dest="sources",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="a .cu, .hip, .cl, .okl or .wgsl file to draft a spec for; repeatable",
    )

    schema = add(
        "schema", "starting:schema", "print a JSON Schema, for editors", "schema > kbuild.schema.json"
    )
    schema.add_argument(
        "kind",
        nargs="?",
        choices=["spec", "project", "manifest"],
        default="spec",
        help="of which file (default: spec)",
    )

    cache = add("cache", "machine:cache", "show or clear the per-user cache", "cache clear")
    cache.add_argument("action", nargs="?", choices=["info", "clear"], default="info")

    return parser, list(commands.choices)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser, commands = make_parser()
    if not argv:
        parser.exit(2, parser.format_help())
    if argv[0] == "--json" and argv[1:]:
        argv = [*argv[1:], "--json"]
    if argv[0] not in (*commands, "-h", "--help", "--version"):
        if argv[0].rstrip("/") == "specs" and not os.path.lexists("specs"):
            raise UsageError("there is no specs/ here; `kbuild init` starts a project")
        if argv[0].isalpha() and not os.path.lexists(argv[0]) and (hint := did_you_mean(argv[0], commands)):
            parser.error(f"'{argv[0]}' is no command, file or folder; {hint}")
        argv = ["build", *argv]
    return parser.parse_args(argv)
