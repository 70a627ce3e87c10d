"""What OpenCL entry points use. Every driver tells of memory, and NVIDIA's of registers too."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from kbuild.backends.compiling import Compiled
from kbuild.backends.cuda import archs, occupancy, reports
from kbuild.backends.emitting import Emitted, EmittedEntry
from kbuild.core import json_records
from kbuild.core.errors import Unavailable
from kbuild.core.info import Info
from kbuild.core.records import frozen

_ASSEMBLED_FOR = re.compile(r"Compiling entry function '\w+' for 'sm_(\d+)")
_ELF = b"\x7fELF"
_PTX = re.compile(rb"^\.target sm_", re.MULTILINE)


@frozen
class Usage:
    """What the driver said of one kernel when it was compiled."""

    static_shared_bytes: int
    private_bytes: int | None


def inspect(compiled: Compiled, units: Sequence[Emitted], arch: str) -> dict[str, Info]:
    log = compiled.reports["(log)"]
    assembled, chip = reports.read_log(log), _ASSEMBLED_FOR.search(log)
    multiprocessor = archs.MULTIPROCESSORS.get(int(chip[1])) if chip else None
    infos = {}
    for entry in (entry for unit in units for entry in unit.entries):
        info = _with_memory(entry, json_records.loads(Usage, compiled.reports[entry.name]))
        if entry.name in assembled:
            threads = math.prod(entry.group) if entry.group else None
            info = occupancy.with_usage(info, assembled[entry.name], multiprocessor, threads)
        infos[entry.name] = info
    return infos


def _with_memory(entry: EmittedEntry, usage: Usage) -> Info:
    kernel, *helpers = entry.info.functions
    functions = replace(kernel, local_memory_bytes=usage.private_bytes), *helpers
    return Info(shared_memory=entry.shared_memory(usage.static_shared_bytes), functions=functions)


def check_limits(unit: Emitted, infos: Sequence[Info], arch: str) -> None:
    """OpenCL has no limits of its own. A device's are checked by `compile`, which has the device."""


def disassemble(binary: bytes, entry: str) -> str:
    if not _PTX.search(binary) or binary.startswith(_ELF):
        raise Unavailable("this OpenCL driver's binary format is its own; --source shows the kernel")
    ptx = binary.rstrip(b"\0").decode(errors="replace")
    found = re.search(rf"^[.\w ]*\.entry {re.escape(entry)}\(.*?^}}", ptx, re.MULTILINE | re.DOTALL)
    return found[0] if found else ptx
