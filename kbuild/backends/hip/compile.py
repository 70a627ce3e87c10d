"""Compiles HIP with hipRTC, which needs no GPU."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from kbuild.backends.compiling import Compiled, Options, Toolchain
from kbuild.backends.emitting import BATCH_MACRO, Emitted, OverLimit
from kbuild.backends.hip import archs, headers, rocm
from kbuild.backends.shared.compilers import rtc, tools
from kbuild.core.errors import CompileError, Error, Interrupted, Unsupported, UsageError, did_you_mean
from kbuild.core.files import digest

DEFAULT_ARCH = "gfx942"
# Starting a unit costs as much as ten kernels or more.
BATCH_SIZE = 64
IS_LIBRARY = True

# By default each unit gets an id from the random name of hipRTC's temporary folder.
_REPRODUCIBLE = "-cuid=kbuild"
_TEMPORARY_FOLDER = re.compile(r"\S*/comgr-[\w-]+/(?:input|include)/")
_TOO_MUCH_SHARED = re.compile(r"local memory \((\d+)\) exceeds limit \((\d+)\)")
_UNKNOWN_ARCH = re.compile(r"invalid target ID|unsupported HIP gpu architecture|not a recognized processor")


def check_arch(arch: str) -> None:
    if arch not in archs.UNITS:
        hint = did_you_mean(arch, archs.UNITS) or f"the archs are {', '.join(archs.UNITS)}"
        raise UsageError(f"unknown hip arch '{arch}'; {hint}")


def covers(arch: str, wanted: str) -> bool:
    return wanted in ("", arch)


@cache
def _hiprtc(library: str) -> rtc.RuntimeCompiler:
    return rtc.RuntimeCompiler(library, "hiprtc")


def find() -> Toolchain:
    library = rocm.library("libhiprtc")
    _hiprtc(str(library))
    # hipRTC reports the version of NVRTC that it imitates. Its own, with its commit, is in its file's name.
    files = [path.resolve() for path in (library, *sorted(library.parent.glob("libamd_comgr.so.*")))]
    release = files[0].name.partition(".so.")[2].partition("-")[0]
    identity = digest(*(f"{path.name} {path.stat().st_size}" for path in files))
    return Toolchain(f"hipRTC {release}", identity, {"library": str(library)})


def _flags(text: str, options: Options) -> list[str]:
    folders = [*tools.folders_beside(text), *map(Path, options.include_dirs)]
    return [
        f"--offload-arch={options.arch}",
        "-O3",
        "-std=c++17",
        *(["-ffast-math"] if options.fast_math else []),
        *(f"-I{folder.absolute()}" for folder in folders),
        *options.flags,
    ]


def compile(toolchain: Toolchain, units: Sequence[Emitted], options: Options) -> Compiled:
    text = "\n".join(unit.text for unit in units)
    flags = ["-w", _REPRODUCIBLE, *([f"-D{BATCH_MACRO}"] if len(units) > 1 else []), *_flags(text, options)]
    hiprtc = _hiprtc(toolchain.settings["library"])
    result = hiprtc.compile("kbuild_unit.hip", text, flags, headers.stand_ins(), ("Code",))
    log = _TEMPORARY_FOLDER.sub("", result.log).replace(f"{Path.cwd()}/", "")
    if result.status != rtc.SUCCESS:
        raise _failure(log, toolchain, options)
    return Compiled(result.outputs["Code"], ".hsaco", {"log": log})


def _failure(log: str, toolchain: Toolchain, options: Options) -> Error:
    if shared := _TOO_MUCH_SHARED.search(log):
        needed, limit = map(int, shared.groups())
        message = f"it needs {needed:,} bytes of shared memory; the limit of {options.arch} is {limit:,}"
        return OverLimit(message, "shared memory", needed)
    if _UNKNOWN_ARCH.search(log):
        return Unsupported(f"{toolchain.description} does not build for {options.arch}")
    if "error" not in log.lower() or tools.blames_machine(log):
        return Interrupted(f"hipRTC did not finish\n{tools.shorten(log)}".strip())
    return CompileError(tools.shorten(log))


def command(toolchain: Toolchain, options: Options) -> list[str]:
    """hipRTC is a library. This is the hipcc command that does the same, for editors."""
    return ["hipcc", "--genco", "-include", "hip/hip_runtime.h", *_flags("", options)]
