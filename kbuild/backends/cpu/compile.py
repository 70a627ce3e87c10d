"""Drives the system's C compiler."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from kbuild.backends.compiling import Compiled, Options, Toolchain
from kbuild.backends.cpu import host
from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.compilers import tools
from kbuild.core.errors import CompileError, Unavailable, Unsupported, UsageError, did_you_mean
from kbuild.core.files import digest

DEFAULT_ARCH = host.family(os.uname().machine)
# Optimising one variant takes about as long as starting the compiler and linking, so few are enough.
BATCH_SIZE = 16
IS_LIBRARY = False

BASE_FLAGS = ("-O3", "-fno-math-errno", "-fno-trapping-math", "-fPIC")
# Not -ffast-math: linking with it makes the whole process flush tiny numbers to zero.
FAST_MATH_FLAGS = ("-fassociative-math", "-freciprocal-math", "-fno-signed-zeros", "-ffinite-math-only")
# A kernel's own `step` must not resolve to libc's, and a function that is missing must fail the build.
LINK_FLAGS = ("-shared", "-lm", *(("-Wl,-Bsymbolic", "-Wl,-z,defs") if sys.platform == "linux" else ()))
# Each is used if the compiler takes it.
OPTIONAL_FLAGS = ("-fopenmp", "-fno-semantic-interposition", "-fstack-usage", "-fcallgraph-info")
REPORT_SUFFIXES = (".su", ".ci")
# The macro by which a compiler says that it has a type.
OPTIONAL_TYPES = {"_Float16": "__FLT16_MAX__", "__bf16": "__BFLT16_MAX__"}

_PROBE = """\
void kbuild_probe(float *x, int n) {
#pragma omp parallel for
  for (int i = 0; i < n; ++i) x[i] = x[i] * x[i] + 1;
}
"""
_INSTALL = "install gcc or clang, or set CC"


def check_arch(arch: str) -> None:
    if arch not in host.ARCHS:
        hint = did_you_mean(arch, host.ARCHS) or f"the archs are {', '.join(host.ARCHS)}"
        raise UsageError(f"unknown cpu arch '{arch}'; {hint}")


def covers(arch: str, wanted: str) -> bool:
    return not wanted or host.rank(wanted, arch) is not None


def find() -> Toolchain:
    try:
        name, *arguments = shlex.split(os.environ.get("CC", "")) or ["cc"]
    except ValueError as error:
        raise Unavailable(f"cannot read CC ({error}); {_INSTALL}") from None
    path = shutil.which(name)
    if path is None:
        raise Unavailable(f"there is no C compiler '{name}'; {_INSTALL}")
    try:
        return _examine([str(Path(path).absolute()), *arguments])
    except CompileError as error:
        reason = str(error).splitlines()[0]
        raise Unavailable(f"'{name}' cannot build a shared library ({reason}); {_INSTALL}") from None


def _examine(compiler: list[str]) -> Toolchain:
    """A compiler is known by what it does, so links and wrappers count only if they change that."""
    with tools.scratch_folder() as folder:
        source, library = folder / "probe.c", folder / "probe.so"
        source.write_text(_PROBE)

        def links(flags: Sequence[str]) -> None:
            tools.run([*compiler, *BASE_FLAGS, *flags, str(source), "-o", str(library), *LINK_FLAGS], folder)

        def accepts(flags: Sequence[str]) -> bool:
            try:
                links(flags)
            except CompileError:
                return False
            return True

        flags = list(OPTIONAL_FLAGS)
        if not accepts(flags):
            flags = [flag for flag in OPTIONAL_FLAGS if accepts([flag])]
            links(flags)
        listing = tools.run([*compiler, "-dM", "-E", str(source)], folder)
        # GCC lists here the options that it was really given.
        assembly = tools.run([*compiler, *BASE_FLAGS, "-S", "-fverbose-asm", str(source), "-o-"], folder)
        identity = digest(
            *sorted(listing.splitlines()), assembly.replace(str(folder), ""), library.read_bytes(), *flags
        )
    macros = dict(re.findall(r"^#define (\w+) (.*)$", listing, re.MULTILINE))
    version = macros.get("__VERSION__", "").strip('"')
    settings = {
        "command": shlex.join(compiler),
        "flags": shlex.join(flags),
        "family": next((host.family(name) for name in ("x86_64", "aarch64") if f"__{name}__" in macros), ""),
        "lacks": " ".join(name for name, macro in OPTIONAL_TYPES.items() if macro not in macros),
    }
    description = version if "__clang__" in macros else f"gcc {version}"
    description += "" if "-fopenmp" in flags else " (no OpenMP: one core)"
    return Toolchain(description, identity, settings)


def _arguments(toolchain: Toolchain, options: Options, text: str = "") -> list[str]:
    return [
        *shlex.split(toolchain.settings["command"]),
        *BASE_FLAGS,
        *shlex.split(toolchain.settings["flags"]),
        *([f"-march={options.arch}"] if options.arch in host.X86_LEVELS else []),
        *(FAST_MATH_FLAGS if options.fast_math else ()),
        *tools.include_flags(options.include_dirs, text),
    ]


def compile(toolchain: Toolchain, units: Sequence[Emitted], options: Options) -> Compiled:
    wanted = "x86-64" if options.arch in host.X86_LEVELS else options.arch
    if (family := toolchain.settings["family"]) not in ("", wanted):
        raise Unsupported(f"{toolchain.description} builds for {family}; set CC to a compiler for {wanted}")
    text = "\n".join(unit.text for unit in units)
    try:
        made = tools.build(
            _arguments(toolchain, options, text), text, ".c", ".so", *options.flags, *LINK_FLAGS
        )
    except CompileError as error:
        for name in toolchain.settings["lacks"].split():
            if re.search(rf"error: .*\b{name}\b", str(error)):
                raise Unsupported(f"{toolchain.description} has no {name} type") from None
        raise
    reports = {suffix: made[suffix].decode(errors="replace") for suffix in REPORT_SUFFIXES if suffix in made}
    return Compiled(made[".so"], ".so", reports)


def command(toolchain: Toolchain, options: Options) -> list[str]:
    arguments = [*_arguments(toolchain, options), *options.flags, "-c"]
    # Editors parse these with clang, which rejects GCC's reports.
    return [argument for argument in arguments if argument not in OPTIONAL_FLAGS[1:]]
