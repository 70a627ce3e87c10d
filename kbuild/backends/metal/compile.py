"""Compiles Metal with Xcode's `xcrun metal`."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from kbuild.backends.compiling import Compiled, Options, Toolchain
from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.compilers import tools
from kbuild.core.errors import CompileError, Unavailable, UsageError
from kbuild.core.files import digest

DEFAULT_ARCH = ""
BATCH_SIZE = 32
IS_LIBRARY = False

_SDKS = {"": "macosx", "macos": "macosx", "ios": "iphoneos"}
_INSTALL = "it comes with Xcode on macOS; elsewhere, --no-compile writes the source"


def check_arch(arch: str) -> None:
    if arch not in _SDKS:
        raise UsageError(f"unknown metal arch '{arch}'; write macos or ios")


def covers(arch: str, wanted: str) -> bool:
    return not wanted or _SDKS.get(wanted) == _SDKS.get(arch)


def find() -> Toolchain:
    xcrun = shutil.which("xcrun")
    if xcrun is None:
        raise Unavailable(f"there is no Metal compiler (xcrun); {_INSTALL}")
    try:
        version = tools.run([xcrun, "-sdk", _SDKS[DEFAULT_ARCH], "metal", "--version"])
    except CompileError as error:
        reason = str(error).splitlines()[0]
        raise Unavailable(f"xcrun has no Metal compiler ({reason}); {_INSTALL}") from None
    # The lines after the first name the host's kernel and Xcode's folder.
    description = version.strip().partition("\n")[0]
    return Toolchain(description, digest(description), {"xcrun": str(Path(xcrun).absolute())})


def _arguments(toolchain: Toolchain, options: Options, text: str = "") -> list[str]:
    return [
        *(toolchain.settings["xcrun"], "-sdk", _SDKS[options.arch], "metal"),
        # Unlike other compilers, Metal's has fast maths on by default.
        "-ffast-math" if options.fast_math else "-fno-fast-math",
        *tools.include_flags(options.include_dirs, text),
        *options.flags,
    ]


def compile(toolchain: Toolchain, units: Sequence[Emitted], options: Options) -> Compiled:
    text = "\n".join(unit.text for unit in units)
    arguments = [*_arguments(toolchain, options, text), "-w"]
    made = tools.build(arguments, text, ".metal", ".metallib", maps_folders=False)
    return Compiled(made[".metallib"], ".metallib")


def command(toolchain: Toolchain, options: Options) -> list[str]:
    return [*_arguments(toolchain, options), "-c"]
