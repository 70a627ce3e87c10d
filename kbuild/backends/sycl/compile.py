"""Compiles SYCL with icpx, into a shared library that needs only the SYCL runtime."""

from collections.abc import Sequence
from pathlib import Path

from kbuild.backends.compiling import Compiled, Options, Toolchain
from kbuild.backends.emitting import BATCH_MACRO, Emitted
from kbuild.backends.shared.compilers import tools
from kbuild.backends.sycl import oneapi
from kbuild.core.errors import CompileError, Unavailable, UsageError
from kbuild.core.files import digest, file_digest

DEFAULT_ARCH = ""
# Reading sycl.hpp, once for the device and once for the host, takes as long as dozens of kernels.
BATCH_SIZE = 128
IS_LIBRARY = False

_LINK_FLAGS = (
    *("-shared", "-s", "-Wl,-z,defs"),
    # Otherwise the library needs Intel's own maths libraries, which the host's part has no use for.
    "-no-intel-lib",
    # The runtime then compiles only the kernels that are launched.
    "-fsycl-device-code-split=per_kernel",
)
# icpx's default is its fast model.
_PRECISE_FLAGS = ("-fp-model=precise", "-foffload-fp32-prec-div", "-foffload-fp32-prec-sqrt")


def check_arch(arch: str) -> None:
    if arch:
        raise UsageError(f"unknown sycl arch '{arch}'; SYCL binaries hold SPIR-V, so write plain `sycl`")


def covers(arch: str, wanted: str) -> bool:
    return not wanted


def find() -> Toolchain:
    icpx = oneapi.compiler()
    try:
        description = tools.run([str(icpx), "--version"]).strip().partition("\n")[0]
    except CompileError as error:
        raise Unavailable(f"{icpx} does not run ({str(error).splitlines()[0]}); reinstall it") from None
    return Toolchain(description, digest(description), {"icpx": str(icpx)})


def _arguments(toolchain: Toolchain, options: Options, text: str = "") -> list[str]:
    return [
        *(toolchain.settings["icpx"], "-fsycl", "-O2", "-fPIC", "-fvisibility=hidden"),
        # By default, an index is assumed to fit an int, and a launch of more threads is refused.
        "-fno-sycl-id-queries-fit-in-int",
        *(["-fp-model=fast"] if options.fast_math else _PRECISE_FLAGS),
        *tools.include_flags(options.include_dirs, text),
        *options.flags,
    ]


def compile(toolchain: Toolchain, units: Sequence[Emitted], options: Options) -> Compiled:
    text = "\n".join(unit.text for unit in units)
    includes = [str(file_digest(Path(path))) for unit in units for path in unit.includes]
    unit_id = digest(text, *includes, *options.flags, str(options.fast_math), toolchain.identity)[:15]
    macros = [f"-DKBUILD_UNIT=0x{unit_id}", *([f"-D{BATCH_MACRO}"] if len(units) > 1 else [])]
    made = tools.build([*_arguments(toolchain, options, text), *macros], text, ".cpp", ".so", *_LINK_FLAGS)
    return Compiled(made[".so"], ".so")


def command(toolchain: Toolchain, options: Options) -> list[str]:
    return [*_arguments(toolchain, options), "-c"]
