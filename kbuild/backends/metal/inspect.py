"""What Metal entry points use. Registers are allotted on the device, so only the source tells anything."""

import shutil
from collections.abc import Sequence

from kbuild.backends.compiling import Compiled
from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.compilers import tools
from kbuild.backends.shared.compilers.limits import GroupLimits
from kbuild.core.errors import Unavailable, Unsupported
from kbuild.core.info import Info

# Those of every GPU family since the A11.
LIMITS = GroupLimits("Metal", threads=1024, axes=(1024, 1024, 1024), shared_bytes=32 << 10)
MAX_BUFFERS = 31


def inspect(compiled: Compiled, units: Sequence[Emitted], arch: str) -> dict[str, Info]:
    return {entry.name: entry.info for unit in units for entry in unit.entries}


def check_limits(unit: Emitted, infos: Sequence[Info], arch: str) -> None:
    LIMITS.check(unit, infos)
    if (count := len(unit.plan.params)) > MAX_BUFFERS:
        raise Unsupported(f"it needs {count} arguments; the limit of Metal is {MAX_BUFFERS}")


def disassemble(binary: bytes, entry: str) -> str:
    xcrun = shutil.which("xcrun")
    if xcrun is None:
        raise Unavailable("there is no xcrun; disassembling Metal needs Xcode")
    return tools.run_on(binary, ".metallib", xcrun, "-sdk", "macosx", "metal-objdump", "--disassemble")
