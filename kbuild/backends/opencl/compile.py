"""Compiles with a device's own driver, so an OpenCL target needs its device here."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from kbuild.backends.compiling import Compiled, Options, Toolchain
from kbuild.backends.emitting import Emitted, EmittedEntry
from kbuild.backends.opencl import arguments, platforms
from kbuild.backends.opencl.inspect import Usage
from kbuild.backends.shared.compilers import tools
from kbuild.backends.shared.compilers.limits import GroupLimits
from kbuild.backends.shared.text.framing import place_of_line
from kbuild.core import json_records
from kbuild.core.errors import CompileError, Error, Interrupted, Unsupported, UsageError
from kbuild.core.files import digest, file_digest
from kbuild.core.info import Info

DEFAULT_ARCH = ""
# Starting a driver's compiler costs about as much as ten kernels.
BATCH_SIZE = 32
IS_LIBRARY = True

_ARCH = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)?")
_PLAIN_PATH = re.compile(r"[\w./][\w./-]*", re.ASCII)
# What a compiler says of each type that a device may lack.
_OPTIONAL_TYPES = {
    "cl_khr_fp64": ("f64", re.compile(r"cl_khr_fp64|'double'")),
    "cl_khr_fp16": ("f16 arithmetic", re.compile(r"cl_khr_fp16|'(?:__private )?half'")),
    "cl_khr_int64_base_atomics": ("64-bit atomics", re.compile(r"atom_cmpxchg")),
}
_NVIDIA_PLACE = re.compile(r"^<kernel>:(\d+)", re.MULTILINE)
_POCL_PLACE = re.compile(r"^(error|warning): (.+?:\d+:\d+)(?: <Spelling=.*?>)?:", re.MULTILINE)
# PoCL gives the same figure for every kernel.
_MAKES_UP_PRIVATE_BYTES = "Portable Computing Language"


def check_arch(arch: str) -> None:
    if not _ARCH.fullmatch(arch):
        raise UsageError(f"unknown opencl arch '{arch}'; write PLATFORM.DEVICE, as `kbuild devices` does")


def covers(arch: str, wanted: str) -> bool:
    return wanted in ("", arch, arch.partition(".")[0])


def _bypass_driver_cache() -> None:
    """A hit in NVIDIA's cache has an empty log, and the log has the registers. It reads this as it starts."""
    os.environ.setdefault("CUDA_CACHE_DISABLE", "1")


def find() -> Toolchain:
    _bypass_driver_cache()
    devices = platforms.handles()
    drivers = dict.fromkeys(f"{device.platform.name} {device.driver_version}" for device in devices)
    return Toolchain(", ".join(drivers), digest(*sorted(drivers), *sorted({one.version for one in devices})))


def _device(arch: str) -> Any:
    by_arch = {platforms.arch_of(device): device for device in platforms.handles()}
    if arch not in by_arch:
        raise Unsupported(f"only its own driver builds for '{arch}'; the archs here are {', '.join(by_arch)}")
    return by_arch[arch]


@contextmanager
def _plain_names(folders: Sequence[Path]) -> Iterator[dict[Path, Path]]:
    """A driver takes its options as one string, and not all know quotes. So odd names become links."""
    with tools.scratch_folder() as scratch:
        names = {}
        for number, folder in enumerate(folders):
            names[folder] = folder if _PLAIN_PATH.fullmatch(str(folder)) else scratch / str(number)
            if names[folder] != folder:
                names[folder].symlink_to(folder.absolute())
        yield names


def _flags(device: Any, units: Sequence[Emitted], options: Options) -> list[str]:
    flags = ["-w", "-cl-kernel-arg-info"]
    if options.fast_math:
        flags.append("-cl-fast-relaxed-math")
    elif device.single_fp_config & platforms.api().device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        flags.append("-cl-fp32-correctly-rounded-divide-sqrt")
    if "cl_nv_compiler_options" in device.extensions:
        flags.append("-cl-nv-verbose")
    if includes := [path for unit in units for path in unit.includes]:
        # Some drivers cache a build by its text and options, and would miss a change in a header.
        flags.append(f"-DKBUILD_INCLUDES=0x{digest(*(str(file_digest(Path(one))) for one in includes))[:15]}")
    return [*flags, *options.flags]


def compile(toolchain: Toolchain, units: Sequence[Emitted], options: Options) -> Compiled:
    _bypass_driver_cache()
    cl, device = platforms.api(), _device(options.arch)
    limits = GroupLimits(
        device.name, device.max_work_group_size, tuple(device.max_work_item_sizes), device.local_mem_size
    )
    for unit in units:
        limits.check(unit, [entry.info for entry in unit.entries])
    try:
        program = _build(device, units, options)
        usages = {one.name: _usage(program, device, unit, one) for unit in units for one in unit.entries}
        log = program.get_build_info(device, cl.program_build_info.LOG)
        (binary,) = program.get_info(cl.program_info.BINARIES)
    except cl.Error as error:
        raise Interrupted(f"the OpenCL driver did not finish compiling: {error}") from None
    for unit in units:
        limits.check(unit, [_with_total(entry, usages[entry.name]) for entry in unit.entries])
    reports = {name: json_records.dumps(usage) for name, usage in usages.items()}
    return Compiled(bytes(binary), ".clbin", {**reports, "(log)": log})


def _with_total(entry: EmittedEntry, usage: Usage) -> Info:
    total = usage.static_shared_bytes + (entry.dynamic_shared_bytes or 0)
    return replace(entry.info, shared_memory=replace(entry.info.shared_memory, total_bytes=total))


def _build(device: Any, units: Sequence[Emitted], options: Options) -> Any:
    cl, text = platforms.api(), "\n".join(unit.text for unit in units)
    program = platforms.new_program(platforms.context(device), text)
    with _plain_names([*tools.folders_beside(text), *map(Path, options.include_dirs)]) as folders:
        flags = [*_flags(device, units, options), *(f"-I{name}" for name in folders.values())]
        try:
            program._build(os.fsencode(" ".join(flags)), [device])
        except cl.Error as error:
            if error.code not in (cl.status_code.BUILD_PROGRAM_FAILURE, cl.status_code.INVALID_BUILD_OPTIONS):
                raise
            log = program.get_build_info(device, cl.program_build_info.LOG)
            for folder, name in folders.items():
                log = log.replace(f"{name}/", f"{folder}/")
            raise _failure(with_users_places(log, text), device) from None
    return program


def with_users_places(log: str, text: str) -> str:
    """NVIDIA's driver ignores #line, and counts the lines of the whole text."""
    return _NVIDIA_PLACE.sub(lambda match: place_of_line(text, int(match[1])) or match[0], log)


def _failure(log: str, device: Any) -> Error:
    for extension, (what, complaint) in _OPTIONAL_TYPES.items():
        if extension not in device.extensions and complaint.search(log):
            return Unsupported(f"{device.name} has no {what} ({extension})")
    if "error" not in log.lower() and "option" not in log.lower():
        return Interrupted(f"the OpenCL driver failed and named no error\n{tools.shorten(log)}".strip())
    return CompileError(tools.shorten(_POCL_PLACE.sub(r"\2: \1:", log)))


def _usage(program: Any, device: Any, unit: Emitted, entry: EmittedEntry) -> Usage:
    cl = platforms.api()
    if entry.name not in program.get_info(cl.program_info.KERNEL_NAMES).split(";"):
        raise CompileError(f"the compiled source has no kernel {entry.name}; is it marked __kernel?")
    kernel = cl.Kernel(program, entry.name)
    arguments.check(kernel, device, unit, entry)
    private = kernel.get_work_group_info(cl.kernel_work_group_info.PRIVATE_MEM_SIZE, device)
    return Usage(
        kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device),
        None if device.platform.name == _MAKES_UP_PRIVATE_BYTES else private,
    )


def command(toolchain: Toolchain, options: Options) -> list[str]:
    """A driver is a library. This is the clang command that reads the source the same way, for editors."""
    includes = tools.include_flags(options.include_dirs, "")
    return ["clang", "-x", "cl", "-cl-std=CL1.2", *includes, *options.flags, "-fsyntax-only"]
