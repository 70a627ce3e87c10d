"""What WGSL uses, as far as its text tells. Registers and machine code are the driver's secret."""

from collections.abc import Sequence
from dataclasses import replace

from kbuild.backends.compiling import Compiled
from kbuild.backends.emitting import Emitted
from kbuild.core.errors import Unavailable, Unsupported
from kbuild.core.info import Info


def inspect(compiled: Compiled, units: Sequence[Emitted], arch: str) -> dict[str, Info]:
    return {
        entry.name: replace(entry.info, binary_bytes=len(unit.text.encode()))
        for unit in units
        for entry in unit.entries
    }


def check_limits(unit: Emitted, infos: Sequence[Info], arch: str) -> None:
    """The other limits are each adapter's own, so compiling and loading check them."""
    for nbytes in filter(None, (entry.dynamic_shared_bytes for entry in unit.entries)):
        raise Unsupported(f"it needs {nbytes:,} bytes of dynamic shared memory; WGSL has none")


def disassemble(binary: bytes, entry: str) -> str:
    raise Unavailable("wgpu does not hand out machine code; --source shows the WGSL that ships")
