"""Drives the system's C compiler."""

import os
import re
import shlex
import shutil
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
ELF_LINK_FLAGS = ("-shared", "-lm", "-Wl,-Bsymbolic", "-Wl,-z,defs")
# Apple's linker does both by itself. A dylib would hold its own path, and its debugging entries name a
# temporary object file. A bundle without them holds neither.
MACH_O_LINK_FLAGS = ("-bundle", "-Wl,-S")
# Each is used if the compiler takes it. Where there is no OpenMP library, as in Xcode, loops still vectorise.
OPENMP, OPENMP_SIMD = "-fopenmp", "-fopenmp-simd"
CLANG_FLAGS = ("-fno-semantic-interposition", "-fstack-usage")
GCC_FLAGS = (*CLANG_FLAGS, "-fcallgraph-info")
# gcc would copy each loop for strides of 1, which other variants take. That nearly doubles its time.
GCC_VIEW_FLAGS = ("-fno-version-loops-for-strides",)
REPORT_SUFFIXES = (".su", ".ci")
# Types that a compiler may lack, or only store, with the names that its errors have for them.
OPTIONAL_TYPES = {"_Float16": r"_Float16", "__bf16": r"__bf16|bfloat16_t"}

# clang writes the source's path beside each OpenMP region, and no flag maps it. So this gives it another.
_NAMELESS = '#line 1 "kbuild_unit.c"\n'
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
        source.write_text(_NAMELESS + _PROBE)
        unplaced = tools.unplacing_flags(folder)
        common = [*compiler, *BASE_FLAGS, *unplaced, str(source)]

        listing = tools.run([*compiler, "-dM", "-E", str(source)], folder)
        macros = dict(re.findall(r"^#define (\w+) (.*)$", listing, re.MULTILINE))
        link_flags = MACH_O_LINK_FLAGS if "__APPLE__" in macros else ELF_LINK_FLAGS

        def links(flags: Sequence[str]) -> None:
            tools.run([*common, *flags, "-o", str(library), *link_flags], folder)

        def accepts(*flags: str) -> bool:
            try:
                links(flags)
            except CompileError:
                return False
            return True

        optional = CLANG_FLAGS if "__clang__" in macros else GCC_FLAGS
        choices = ([openmp, *optional] for openmp in (OPENMP, OPENMP_SIMD))
        if not (flags := next((choice for choice in choices if accepts(*choice)), [])):
            flags = list(filter(accepts, (OPENMP, OPENMP_SIMD, *optional)))
            links(flags)
        # GCC lists here the options that it was really given.
        assembly = tools.run([*common, "-S", "-fverbose-asm", "-o-"], folder)
        for place in (*unplaced, str(folder)):
            assembly = assembly.replace(place, "")
        identity = digest(*sorted(listing.splitlines()), assembly, library.read_bytes(), *flags)
    version = macros.get("__VERSION__", "").strip('"')
    settings = {
        "command": shlex.join(compiler),
        "flags": shlex.join(flags),
        "link_flags": shlex.join(link_flags),
        "preamble": _NAMELESS if "__clang__" in macros else "",
        "family": next((host.family(name) for name in ("x86_64", "aarch64") if f"__{name}__" in macros), ""),
    }
    description = version if "__clang__" in macros else f"gcc {version}"
    description += "" if OPENMP in flags or "_OPENMP" in macros else " (no OpenMP: one core)"
    return Toolchain(description, identity, settings)


def _arguments(toolchain: Toolchain, options: Options, text: str = "") -> list[str]:
    return [
        *shlex.split(toolchain.settings["command"]),
        *BASE_FLAGS,
        *shlex.split(toolchain.settings["flags"]),
        *([f"-march={options.arch}"] if options.arch in host.X86_LEVELS else []),
        *(FAST_MATH_FLAGS if options.fast_math else ()),
        *(
            GCC_VIEW_FLAGS
            if options.is_for_views and "-fcallgraph-info" in toolchain.settings["flags"]
            else ()
        ),
        *tools.include_flags(options.include_dirs, text),
    ]


def compile(toolchain: Toolchain, units: Sequence[Emitted], options: Options) -> Compiled:
    wanted = "x86-64" if options.arch in host.X86_LEVELS else options.arch
    if (family := toolchain.settings["family"]) not in ("", wanted):
        raise Unsupported(f"{toolchain.description} builds for {family}; set CC to a compiler for {wanted}")
    text = "\n".join(unit.text for unit in units)
    flags = (*options.flags, *shlex.split(toolchain.settings["link_flags"]))
    arguments = _arguments(toolchain, options, text)
    try:
        made = tools.build(arguments, toolchain.settings["preamble"] + text, ".c", ".so", *flags)
    except CompileError as error:
        for name, spellings in OPTIONAL_TYPES.items():
            is_named = re.search(rf"error: .*\b(?:{spellings})\b", str(error))
            if is_named and not has_type(toolchain, options, name):
                raise Unsupported(f"{toolchain.description} has no {name} type") from None
        raise
    reports = {suffix: made[suffix].decode(errors="replace") for suffix in REPORT_SUFFIXES if suffix in made}
    return Compiled(made[".so"], ".so", reports)


def has_type(toolchain: Toolchain, options: Options, name: str) -> bool:
    """Whether it computes with the type, for the arch."""
    text = f"float kbuild_probe({name} *x, float y) {{ return *x = *x * y; }}"
    try:
        tools.build(_arguments(toolchain, options), text, ".c", ".o", *options.flags, "-c")
    except CompileError:
        return False
    return True


def command(toolchain: Toolchain, options: Options) -> list[str]:
    arguments = [*_arguments(toolchain, options), *options.flags, "-c"]
    # Editors parse these with clang, which rejects GCC's reports.
    return [argument for argument in arguments if argument not in GCC_FLAGS]
