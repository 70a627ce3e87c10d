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
  kbuild tune specs/ --trials 200                search spaces that are too large to build
  ninja -C build                                 rebuild what an edit affects
  kbuild info gelu                               see what each variant uses
  kbuild explain gelu                            see what was fused, and what limits the winner
  kbuild report -o report.html                   see rooflines and every variant's time
  kbuild bundle build -o app.kbundle             make one file to ship

`kbuild SPECS...` is short for `kbuild build SPECS...`. `kbuild COMMAND --help` gives a command's options.
Exit status: 0 success, 1 a variant failed or regressed, 2 bad spec or usage.
"""
_COMMAND_EXAMPLES = {
    "build": "specs/ --target cuda:sm_90 --target cpu -j 8",
    "tune": "tune specs/ -k matmul --trials 200",
    "check": "check specs/",
    "info": "info 'gelu_f32_v4*' --asm",
    "explain": "explain softmax --target cuda",
    "devices": "devices --json",
    "peaks": "peaks --target cuda",
    "probe": "probe -B build",
    "replay": "replay softmax_f32_v4_b256 -o failure.npz",
    "bundle": "bundle build-h100 build-l4 -o app.kbundle",
    "export": "export app.kbundle --lang c -o generated",
    "report": "report -B build -o report.html",
    "diff": "diff main.kbundle build --markdown",
    "init": "init demo\n  kbuild init saxpy.cu",
    "schema": "schema > kbuild.schema.json",
    "cache": "cache clear",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Raises, so that a mistake in the arguments is answered like any other, with --json too."""
        raise UsageError(f"{message}\n`{self.prog} --help` lists the options")

    def flag(self, name: str, meaning: str) -> None:
        self.add_argument(name, action="store_true", help=meaning)

    def value(self, names: str, metavar: str, meaning: str, type: Any = None, **more: Any) -> None:
        """`names` has an option's spellings, or a positional argument's name."""
        self.add_argument(*names.split(), metavar=metavar, help=meaning, type=type, **more)

    def repeated(self, names: str, metavar: str, meaning: str, **more: Any) -> None:
        self.value(names, metavar, f"{meaning}; repeatable", action="append", default=[], **more)

    def folder_option(self, meaning: str = "the build folder") -> None:
        self.value("-B --build-dir", "DIR", f"{meaning} (default: build)", Path, default=Path("build"))

    def target_option(self) -> None:
        self.repeated("--target", "T", "backend or backend:arch, such as cuda:sm_90")

    def probe_options(
        self, budget: str = "time for timing on each device, spent on the likeliest winners"
    ) -> None:
        self.value("--scheduler", "ADDRESS", "use the workers of this Dask scheduler, tcp://HOST:PORT")
        self.value("--budget", "SECONDS", budget, _seconds)
        caches = "the caches' state when a variant is timed (default: cold)"
        self.add_argument("--caches", choices=["cold", "warm"], default="cold", help=caches)
        timeout = "after how long a variant is said to hang (default: %(default)g)"
        self.value("--timeout", "SECONDS", timeout, _seconds, default=ProbeOptions.timeout_seconds)
        self.value("--cache", "URL", "share compiles and timings through this fsspec URL or folder")
        self.flag("--cache-read-only", "take from that cache, and send it nothing")
        self.flag("--sanitize", "also look for races and stray accesses, on small problems")
        self.flag("--strict", "fail, and not only warn, where all variants are wrong on a hard input")
        self.flag("--exhaustive", "run every variant on a software adapter, however many there are")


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


def make_parser() -> tuple[argparse.ArgumentParser, dict[str, _Parser]]:
    raw = argparse.RawDescriptionHelpFormatter
    about = "Builds, checks and tunes GPU kernels from YAML specs."
    parser = _Parser("kbuild", description=about, epilog=EXAMPLES, formatter_class=raw)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, module: str, purpose: str) -> _Parser:
        """The command is run by the function of its name in that module."""
        epilog = f"example:\n  kbuild {_COMMAND_EXAMPLES[name]}"
        command = commands.add_parser(
            name, help=purpose, description=purpose, epilog=epilog, formatter_class=raw
        )
        command.flag("--json", "print one JSON value; progress goes to standard error")
        command.set_defaults(handler=(module, name))
        return command

    build = add("build", "building", "generate, compile, check and time")
    build.value("specs", "SPECS", "spec files, or folders of them", nargs="+")
    build.folder_option()
    build.target_option()
    build.repeated("-k --kernel", "PATTERN", "build only the kernels that match")
    build.flag("--no-probe", "stop after compiling")
    build.flag("--no-compile", "write source only")
    build.value("-j --jobs", "N", "compile jobs at once (default: one a core)", _jobs)
    build.probe_options()

    tune = add("tune", "tuning", "search large spaces of variants, and write the best to kbuild.lock")
    tune.value("specs", "SPECS", "spec files, or folders of them", nargs="+")
    tune.folder_option()
    tune.target_option()
    tune.repeated("-k --kernel", "PATTERN", "search only the kernels that match")
    tune.value(
        "--trials", "N", "the most variants of each case to try (default: 100, or any with --budget)", _jobs
    )
    tune.value("-j --jobs", "N", "compile jobs at once (default: one a core)", _jobs)
    tune.probe_options("time after which the search begins no more rounds")

    check = add("check", "building", "validate specs, without compiling or running anything")
    check.value("specs", "SPECS", "spec files, or folders of them", Path, nargs="+")

    info = add("info", "info", "show what was built, and what each entry point uses")
    info.value("pattern", "PATTERN", "a kernel, an entry point, or a glob", nargs="?")
    info.folder_option()
    info.target_option()
    code = info.add_mutually_exclusive_group()
    code.add_argument("--source", action="store_true", help="show the generated source")
    code.add_argument("--ir", action="store_true", help="show the IR after each of the compiler's passes")
    code.add_argument("--asm", action="store_true", help="show the compiled code")

    explain = add(
        "explain", "explaining", "say how a kernel was compiled, what limits it, and why it was rebuilt"
    )
    explain.value("name", "NAME", "a kernel, for its winners, or an entry point")
    explain.folder_option()
    explain.target_option()

    add("devices", "machine", "list devices, their hardware identities, and toolchains")

    peaks = add("peaks", "building", "measure the hardware's ceilings")
    peaks.target_option()
    peaks.flag("--force", "measure again, even if they are cached")

    probe = add("probe", "building", "check and time a build on this machine's devices")
    probe.folder_option()
    probe.probe_options()
    probe.flag("--force", "check and time again what is already done")

    replay = add("replay", "building", "run a failed check again alone, and save its arrays")
    replay.value("name", "ENTRYPOINT", "a variant that failed or was warned of")
    replay.folder_option()
    replay.target_option()
    replay.value("-o --output", "FILE", "(default: ENTRYPOINT.npz)", Path)

    bundle = add("bundle", "shipping", "merge build folders into one file to ship")
    bundle.value("folders", "DIR", "build folders, or earlier bundles", Path, nargs="+")
    bundle.value("-o --output", "FILE", "the bundle to write", Path, required=True)

    export = add("export", "shipping", "write a bundle as source for applications without Python")
    export.value("bundle", "BUNDLE", "a bundle, or a build folder", Path)
    export.add_argument(
        "--lang",
        choices=["c", "js"],
        default="c",
        help="C99, which C++ can call too, or an ES module for WebGPU",
    )
    export.value("-o --output", "DIR", "where to write", Path, required=True)
    export.value("--name", "NAME", "the files' name and the functions' prefix (default: the bundle's)")
    export.add_argument(
        "--no-embed", action="store_true", help="leave the kernels out: C loads a bundle at run time"
    )

    report = add("report", "reporting", "write one HTML page about a build")
    report.folder_option("the build folder, or a bundle or a manifest")
    report.value("-o --output", "FILE", "(default: report.html)", Path, default=Path("report.html"))

    diff = add("diff", "reporting", "compare two builds; exit 1 on a regression")
    for name in ("old", "new"):
        diff.value(name, name.upper(), "a build folder, a bundle or a manifest", Path)
    diff.flag("--markdown", "write Markdown, for a pull request")
    threshold = "the least change of a time that counts (default: %(default)g)"
    diff.value("--threshold", "PERCENT", threshold, _percent, default=5.0)

    init = add("init", "starting", "start a project, or draft a spec for a kernel's source")
    init.value("paths", "DIR|FILE", "the project's folder (default: this one), or source", Path, nargs="*")
    source = "a .cu, .cuh, .hip, .cl, .okl or .wgsl file to draft a spec for"
    init.repeated("--from", "FILE", source, type=Path, dest="sources")
    init.repeated("-D", "NAME[=VALUE]", "a macro that the source is read and built with", dest="defines")
    init.repeated("-I", "DIR", "a folder where #include looks", type=Path, dest="include_dirs")
    init.repeated("--include", "HEADER", "a header that is read before the source")

    schema = add("schema", "starting", "print a JSON Schema, for editors")
    kinds = ["spec", "project", "manifest"]
    schema.add_argument(
        "kind", nargs="?", choices=kinds, default="spec", help="of which file (default: spec)"
    )

    cache = add("cache", "machine", "show or clear the per-user cache")
    cache.add_argument("action", nargs="?", choices=["info", "clear"], default="info")

    return parser, dict(commands.choices)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser, commands = make_parser()
    if not argv:
        parser.exit(2, parser.format_help())
    if argv[0] == "--json" and argv[1:]:
        argv = [*argv[1:], "--json"]
    if argv[0] not in (*commands, "-h", "--help", "--version"):
        if argv[0].rstrip("/") == "specs" and not os.path.lexists("specs"):
            raise UsageError("there is no specs/ here; `kbuild init` starts a project")
        if (
            argv[0].isalpha()
            and not os.path.lexists(argv[0])
            and (hint := did_you_mean(argv[0], list(commands)))
        ):
            parser.error(f"'{argv[0]}' is no command, file or folder; {hint}")
        argv = ["build", *argv]
    # Options may stand among the paths. That way of parsing loses a `--`.
    if argv[0] not in commands or "--" in argv:
        return parser.parse_args(argv)
    arguments = commands[argv[0]].parse_intermixed_args(argv[1:])
    if vars(arguments).get("cache") in ("cold", "warm"):  # it is short for --caches too
        arguments.caches, arguments.cache = arguments.cache, None
    return arguments
