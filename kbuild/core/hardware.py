"""What a device is, and the name of its manifest."""

import re
from typing import Literal, Self

from kbuild.core.records import frozen


def _file_safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "-", text)


@frozen
class Hardware:
    """All that decides which variant wins. The slot and the memory size do not, so they are left out."""

    id: str
    runtime: str
    fingerprint: str
    name: str
    parallelism: int

    @classmethod
    def of(cls, runtime: str, fingerprint: str, name: str, parallelism: int) -> Self:
        runtime, fingerprint, name = _file_safe(runtime), _file_safe(fingerprint), _file_safe(name)
        return cls(
            f"{runtime}_{fingerprint}_{name}_par{parallelism}", runtime, fingerprint, name, parallelism
        )

    def id_with_memory(self, memory_bytes: int) -> str:
        """The name under which peaks are cached."""
        return f"{self.runtime}_{self.fingerprint}_{self.name}_mem{memory_bytes}_par{self.parallelism}"


@frozen
class DeviceInfo:
    """One device of this machine, as its driver describes it."""

    hardware: Hardware
    index: int
    """Its place among its backend's devices, best first."""
    kind: Literal["cpu", "gpu"]
    """A software adapter or a CPU runtime is a `cpu`. This picks the workloads."""
    driver: str
    arch: str
    """What a bare `--target backend` builds for. Empty where the binary does not depend on the device."""
    own_archs: tuple[str, ...] = ()
    """Archs that only this chip or its family runs, such as `sm_90a`. Bodies that name them get them."""
    memory_bytes: int | None = None
    cache_bytes: int | None = None
    """The last cache level, which a cold timing has to evict."""
    max_buffer_bytes: int | None = None
    slot: str = ""
    """Tells this card from the machine's others, however a process numbers them. Empty if unknown."""

    @property
    def backend(self) -> str:
        return self.hardware.runtime


@frozen
class Target:
    backend: str
    arch: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        backend, _, arch = text.partition(":")
        return cls(backend, arch)

    def __str__(self) -> str:
        return f"{self.backend}:{self.arch}" if self.arch else self.backend

    @property
    def folder(self) -> str:
        return re.sub(r"[^A-Za-z0-9_]", "-", str(self))
