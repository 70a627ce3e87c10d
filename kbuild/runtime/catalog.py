"""What can be run, from a bundle or a build folder alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import Hardware
from kbuild.core.manifest import KernelRecord, Manifest, Variant


class Catalog(ABC):
    origin: str

    @property
    @abstractmethod
    def names(self) -> Sequence[str]: ...

    @property
    @abstractmethod
    def manifests(self) -> Sequence[Manifest]: ...

    @abstractmethod
    def record(self, name: str) -> KernelRecord:
        """The kernel's variants for every target, as they were built."""

    @abstractmethod
    def binary(self, variant: Variant) -> bytes:
        """Raises FormatError unless the bytes match the variant's checksum."""

    def probed(self, built: KernelRecord) -> list[tuple[Hardware, KernelRecord]]:
        """What each hardware's manifest says of this very code."""
        name = built.signature.name
        manifests = [manifest for manifest in self.manifests if name in manifest.kernels]
        return [(manifest.hardware, manifest.kernels[name].restricted_to(built)) for manifest in manifests]


class FolderCatalog(Catalog):
    def __init__(self, folder: BuildFolder) -> None:
        self.folder, self.origin = folder, str(folder.path)
        self._kernels = folder.index.kernels

    @property
    def names(self) -> Sequence[str]:
        return list(self._kernels)

    @cached_property
    def manifests(self) -> Sequence[Manifest]:
        return self.folder.manifests()

    def record(self, name: str) -> KernelRecord:
        return self.folder.record(self._kernels[name])

    def binary(self, variant: Variant) -> bytes:
        return self.folder.binary(variant)
