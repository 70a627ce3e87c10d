"""What this machine's processor is, and which instruction sets it runs."""

import ctypes
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from kbuild.core.hardware import DeviceInfo, Hardware

# What each x86-64 level adds to the one before, as Linux names the flags.
X86_LEVELS = {
    "x86-64": "",
    "x86-64-v2": "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "x86-64-v3": "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}
# The same, as macOS names them under `hw.optional`. Every processor that it runs on has the rest.
MACOS_X86_LEVELS = {
    **X86_LEVELS,
    "x86-64-v2": "sse4_2",
    "x86-64-v3": "avx2_0 bmi1 bmi2 f16c fma",
}
# A group's shared arrays live on a thread's stack, which can be as small as 2 MiB.
MAX_SHARED_BYTES = 1 << 20
_FAMILIES = {"x86_64": "x86-64", "amd64": "x86-64", "arm64": "aarch64"}
_SYSCTL_BYTES = 256
_SIZE_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


class Features(NamedTuple):
    simd_bytes: int
    f16_lanes: int = 0
    """What F16C converts at once."""
    vector_registers: int = 16


BASELINE = Features(16)
ARCHS = {
    **dict.fromkeys(X86_LEVELS, BASELINE),
    "aarch64": Features(16, vector_registers=32),
    "x86-64-v3": Features(32, f16_lanes=8),
    "x86-64-v4": Features(64, f16_lanes=8, vector_registers=32),
}


def family(machine: str) -> str:
    """The baseline arch for a name from `uname -m` or from a compiler's target."""
    return _FAMILIES.get(machine.lower(), machine.lower())


def level(machine: str, flags: set[str], levels: Mapping[str, str] = X86_LEVELS) -> str:
    best = family(machine)
    if best in X86_LEVELS:
        for arch, needed in levels.items():
            if not flags.issuperset(needed.split()):
                break
            best = arch
    return best


def rank(arch: str, host_arch: str) -> int | None:
    """None if the host cannot run the arch. Otherwise, higher uses more of it."""
    levels = list(X86_LEVELS)
    if arch in levels and host_arch in levels:
        return levels.index(arch) if levels.index(arch) <= levels.index(host_arch) else None
    return 0 if arch == host_arch else None


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""


def _first_processor() -> dict[str, str]:
    fields = {}
    # Linux works out each core's entry as it is read, which is slow where there are hundreds.
    with suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        for line in lines:
            if not line.strip():
                break
            key, _, value = line.partition(":")
            fields[key.strip()] = " ".join(value.split())
    return fields


def _model(fields: dict[str, str], machine: str) -> str:
    if "CPU part" in fields and "model name" not in fields:
        return f"{machine} {fields.get('CPU implementer', '')} {fields['CPU part']}"
    return fields.get("model name") or machine


def usable_cores() -> int:
    """The cores this process may run on, within its container's share of processor time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, _, period = _read(Path("/sys/fs/cgroup/cpu.max")).partition(" ")
    if quota.isdigit() and period.isdigit():
        return min(cores, -(-int(quota) // int(period)))
    return cores


def _last_cache_bytes() -> int | None:
    sizes = [_read(path) for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")]
    return max(
        (int(size[:-1]) * _SIZE_UNITS[size[-1]] for size in sizes if size[-1:] in _SIZE_UNITS), default=None
    )


class _Processor(NamedTuple):
    arch: str
    model: str
    cache_bytes: int | None


def _linux_processor(machine: str) -> _Processor:
    fields = _first_processor()
    arch = level(machine, set(fields.get("flags", "").split()))
    return _Processor(arch, _model(fields, machine), _last_cache_bytes())


def _sysctl(name: str) -> bytes:
    """Empty for a name that this machine does not have."""
    value, size = ctypes.create_string_buffer(_SYSCTL_BYTES), ctypes.c_size_t(_SYSCTL_BYTES)
    failed = ctypes.CDLL(None).sysctlbyname(
        name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return b"" if failed else value.raw[: size.value]


def _macos_processor(machine: str) -> _Processor:
    names = " ".join(MACOS_X86_LEVELS.values()).split()
    flags = {name for name in names if any(_sysctl(f"hw.optional.{name}"))}
    model = " ".join(_sysctl("machdep.cpu.brand_string").rstrip(b"\0").decode(errors="replace").split())
    # On Apple's chips the plain name is that of the efficiency cores.
    caches = map(_sysctl, ("hw.l3cachesize", "hw.perflevel0.l2cachesize", "hw.l2cachesize"))
    cache_bytes = max(int.from_bytes(size, "little") for size in caches)
    return _Processor(level(machine, flags, MACOS_X86_LEVELS), model or machine, cache_bytes or None)


@cache
def describe() -> DeviceInfo:
    system = os.uname()
    processor = (_macos_processor if system.sysname == "Darwin" else _linux_processor)(system.machine)
    return DeviceInfo(
        Hardware.of("cpu", processor.arch, processor.model, usable_cores()),
        index=0,
        kind="cpu",
        driver=system.sysname,
        arch=processor.arch,
        memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        cache_bytes=processor.cache_bytes,
    )
