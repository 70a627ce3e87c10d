"""Compiles CUDA with NVRTC, or with nvcc where NVRTC cannot. Neither needs a GPU."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kbuild.backends.compiling import Compiled, Options, Toolchain
from kbuild.backends.cuda import archs, headers, nvcc, releases, toolkit
from kbuild.backends.emitting import BATCH_MACRO, Emitted, OverLimit, joined
from kbuild.backends.shared.compilers import rtc, tools
from kbuild.core.errors import CompileError, Error, Unsupported, UsageError, did_you_mean

DEFAULT_ARCH = "sm_90"
# Starting a unit costs as much as one or two kernels, which is lost in the noise at this size.
BATCH_SIZE = 64
IS_LIBRARY = True

_HAS_MINIMAL, _HAS_CACHE = (12, 4), (12, 9)
_OPTIONAL_BUILTIN = re.compile(r"\b(?:cuda[A-Z]|tex[123C]|surf[123C])")
_INCLUDE = re.compile(r"#\s*include\s*<?([^>\n]*)")
_HOST_CODE = "not allowed in JIT mode"
_EDG_PLACE = re.compile(r"^(.+)\((\d+)\): (?:catastrophic )?(error|warning|note)(?: #[\w-]+)?:", re.MULTILINE)
_NOISE = re.compile(
    r"^(?:ptxas +(?:info|\.) .*|Remark: .*|\d+ .*detected in the compilation.*|Compilation terminated\.)?\n",
    re.MULTILINE,
)
_FOR_NVCC = re.compile(r'open source file|namespace "std" has no member|"cuda[A-Z]\w*" is undefined|<<<')
_MISSING_HEADER = re.compile(r'(?:cannot|could not) open source file "([^"]+)"')
_NO_HEADER = re.compile(r"fatal error: (.+): No such file or directory|fatal error: '(.+)' file not found")
_UNSUPPORTED = re.compile(r"#error directive: unsupported: (.*)")
_TOO_MUCH_SHARED = re.compile(r"uses too much shared data \((0x\w+) bytes, (0x\w+) max\)")

# Errors on which both compilers agreed. The source's other variants need not wait for nvcc to say it again.
_own_errors: set[str] = set()


def check_arch(arch: str) -> None:
    capabilities = (*archs.MULTIPROCESSORS, *archs.OTHER_CAPABILITIES)
    parsed = archs.parse(arch)
    if parsed is None or parsed.capability not in capabilities:
        hint = did_you_mean(arch, [f"sm_{capability}" for capability in capabilities])
        hint = hint or "write sm_90, sm_90a, sm_100f, or compute_90 for PTX"
        raise UsageError(f"unknown cuda arch '{arch}'; {hint}")


def covers(arch: str, wanted: str) -> bool:
    built, body = archs.parse(arch), archs.parse(wanted)
    if built is None or body is None:
        return not wanted
    if body.suffix == "f":
        return bool(built.suffix) and body.runs_on(built.capability)
    return built.capability == body.capability and body.suffix in ("", built.suffix)


def find() -> Toolchain:
    return describe(toolkit.find())


def describe(found: toolkit.Toolkit) -> Toolchain:
    major, minor = toolkit.nvrtc(str(found.library)).version()
    settings = {"library": str(found.library), "include_dirs": os.pathsep.join(map(str, found.include_dirs))}
    if (second := nvcc.find(found, major)) is None:
        return Toolchain(f"NVRTC {major}.{minor}", found.identity(), settings)
    description = f"NVRTC {major}.{minor}, nvcc {second.version.rpartition('.')[0]}"
    return Toolchain(description, found.identity(), settings | second.settings(), second.identity())


def lacking_arch(toolchain: Toolchain, arch: str) -> str:
    """Says that the toolchain has no such arch, and how to get one that has."""
    capability = parsed.capability if (parsed := archs.parse(arch)) else 0
    fix = releases.how_to_build_for(capability, _toolkit(toolchain).major)
    return f"{toolchain.description} does not build for {arch}; {fix}"


def _toolkit(toolchain: Toolchain) -> toolkit.Toolkit:
    folders = filter(None, toolchain.settings["include_dirs"].split(os.pathsep))
    return toolkit.Toolkit(Path(toolchain.settings["library"]), tuple(map(Path, folders)))


def _common_flags(toolchain: Toolchain, options: Options) -> list[str]:
    folders = [*options.include_dirs, *_toolkit(toolchain).include_dirs]
    return [
        f"--gpu-architecture={options.arch}",
        *(["--use_fast_math"] if options.fast_math else []),
        *(f"-I{folder}" for folder in folders),
        *options.flags,
    ]


def compile(toolchain: Toolchain, units: Sequence[Emitted], options: Options) -> Compiled:
    """NVRTC comes first, unless it is sure to refuse: that takes it longer than nvcc takes to succeed."""
    second, is_program = nvcc.Nvcc.of(toolchain.settings), any(unit.has_host_code for unit in units)
    as_written = partial(_with_nvrtc, toolchain, units, options)
    if not all(unit.is_native for unit in units):
        return as_written()
    by_nvcc = partial(_with_nvcc, toolchain, second, units, options) if second and second.is_usable else None
    errors: list[CompileError] = []
    for attempt in [by_nvcc] if is_program and by_nvcc else filter(None, (as_written, by_nvcc)):
        try:
            return attempt()
        except CompileError as error:
            if not is_program and _first_error(error) in _own_errors:
                raise
            errors.append(error)
    halves = _device_halves(units, options)
    if is_program or joined(halves) != joined(units):
        try:
            return _with_nvrtc(toolchain, halves, options)
        except CompileError as error:
            # With no nvcc, this is the one that is not about the host's code.
            errors = errors if by_nvcc else [error]
    elif len(set(map(_first_error, errors))) == 1:
        _own_errors.add(_first_error(errors[0]))
    raise errors[-1] if by_nvcc else _without_nvcc(errors[0], toolchain, second)


def _without_nvcc(error: CompileError, toolchain: Toolchain, second: nvcc.Nvcc | None) -> CompileError:
    """Says what to install, if NVRTC's error comes of the host's code and has no advice yet."""
    if not _FOR_NVCC.search(str(error)) or "\nnote: " in str(error):
        return error
    major = _toolkit(toolchain).major
    fix = "C++ compiler; install g++" if second else f"nvcc {major}; {nvcc.how_to_install(major)}"
    return CompileError(
        f"{error}\nnote: list the folders of your own headers in `include_dirs`. Host code and the host's "
        f"headers can go under `#ifndef __CUDACC_RTC__`, or else need nvcc, and here there is no {fix}"
    )


def _device_halves(units: Sequence[Emitted], options: Options) -> list[Emitted]:
    from kbuild.backends.cuda.device_half import device_half  # with clang, which portable source never loads

    def half(unit: Emitted) -> Emitted:
        included = [Path(path).read_text(errors="replace") for path in unit.includes]
        return replace(unit, text=device_half(unit.text, included, options.include_dirs))

    # A half has other offsets than its whole.
    return list(map(half, [replace(units[0], text=joined(units))] if units[0].entries_at else units))


def _with_nvcc(
    toolchain: Toolchain, second: nvcc.Nvcc, units: Sequence[Emitted], options: Options
) -> Compiled:
    try:
        return replace(nvcc.compile(second, units, options), fallback_identity=toolchain.fallback_identity)
    except CompileError as error:
        raise _nvcc_failure(str(error), toolchain, options) from None


def _first_error(error: Error) -> str:
    return next((line for line in str(error).splitlines() if "error" in line), str(error))


def _with_nvrtc(toolchain: Toolchain, units: Sequence[Emitted], options: Options) -> Compiled:
    nvrtc = toolkit.nvrtc(toolchain.settings["library"])
    text = joined(units)
    flags = ["--ptxas-options=-v", "--disable-warnings"]
    if nvrtc.version() >= _HAS_CACHE:
        # A hit in the driver's cache comes with an empty log, and the log has the registers and spills.
        flags.append("--no-cache")
    if nvrtc.version() >= _HAS_MINIMAL and not _needs_all_builtins(text):
        flags.append("--minimal")
    if len(units) > 1:
        flags.append(f"-D{BATCH_MACRO}")
    name = str(Path(*tools.folders_beside(text), "kbuild_unit.cu"))
    flags += _common_flags(toolchain, options)
    result = nvrtc.compile(name, text, flags, headers.stand_ins(), ("PTX", "CUBIN"))
    if result.status != rtc.SUCCESS and _HOST_CODE in result.log:
        # Only when needed, since it also puts every constexpr variable in the device's memory.
        flags.append("--device-as-default-execution-space")
        result = nvrtc.compile(name, text, flags, headers.stand_ins(), ("PTX", "CUBIN"))
    if result.status != rtc.SUCCESS:
        raise _failure(result, toolchain, options)
    ptx = result.outputs["PTX"].rstrip(b"\0")
    reports = {"log": result.log, "ptx": ptx.decode(errors="replace")}
    if cubin := result.outputs["CUBIN"]:
        return Compiled(cubin, ".cubin", reports)
    return Compiled(ptx, ".ptx", reports)


def _needs_all_builtins(text: str) -> bool:
    """`--minimal` starts faster by leaving out textures, surfaces and runtime types that libraries use."""
    return not headers.PLAIN.issuperset(_INCLUDE.findall(text)) or _OPTIONAL_BUILTIN.search(text) is not None


def _failure(result: rtc.Result, toolchain: Toolchain, options: Options) -> Error:
    if result.status == rtc.INVALID_OPTION and "--gpu-architecture" in result.log:
        return Unsupported(lacking_arch(toolchain, options.arch))
    if unsupported := _UNSUPPORTED.search(result.log):
        return Unsupported(unsupported[1])
    log = _tidied(result.log)
    message = tools.shorten(log) or f"NVRTC failed with status {result.status}"
    if (header := _MISSING_HEADER.search(log)) and (
        hint := toolkit.hint_for_header(_toolkit(toolchain), header[1])
    ):
        message += f"\nnote: {hint}"
    return _over_limit(log) or CompileError(message)


def _tidied(log: str) -> str:
    return _EDG_PLACE.sub(r"\1:\2: \3:", _NOISE.sub("", log + "\n"))


def _over_limit(log: str) -> OverLimit | None:
    if (shared := _TOO_MUCH_SHARED.search(log)) is None:
        return None
    return OverLimit(
        f"it needs {int(shared[1], 16):,} bytes of static shared memory; the limit is "
        f"{int(shared[2], 16):,}, and only `extern __shared__` memory can go beyond it",
        "shared memory",
        int(shared[1], 16),
    )


def _nvcc_failure(log: str, toolchain: Toolchain, options: Options) -> Error:
    if "Unsupported gpu architecture" in log:
        return Unsupported(lacking_arch(toolchain, options.arch))
    message = tools.shorten(_tidied(log))
    if header := _NO_HEADER.search(log):
        message += f"\nnote: {nvcc.hint_for_header(header[1] or header[2], _toolkit(toolchain).major)}"
    return _over_limit(log) or CompileError(message)


def command(toolchain: Toolchain, options: Options) -> list[str]:
    """NVRTC is a library. This is the nvcc command that does the same, for editors."""
    output = "--ptx" if options.arch.startswith("compute_") else "--cubin"
    return ["nvcc", output, *_common_flags(toolchain, options)]
