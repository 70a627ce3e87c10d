"""What can be run, from a bundle or a build folder alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kbuild.core import json_records
from kbuild.core.errors import FormatError
from kbuild.core.hardware import Hardware
from kbuild.core.manifest import KernelRecord, Manifest, Variant, check_schema

if TYPE_CHECKING:
    from kbuild.core.folder import BuildFolder


class Catalog(ABC):
    origin: str

    @property
    @abstractmethod
    def names(self) -> Sequence[str]: ...

    @abstractmethod
    def manifest_files(self) -> Iterator[tuple[str, bytes]]:
        """Each one's name for messages, and its bytes."""

    @abstractmethod
    def record(self, name: str) -> KernelRecord:
        """The kernel's variants for every target, as they were built."""

    @abstractmethod
    def binary(self, variant: Variant) -> bytes:
        """Raises FormatError unless the bytes match the variant's checksum."""

    @cached_property
    def _manifest_values(self) -> dict[str, Any]:
        values = {origin: json_records.parse_json(data, origin) for origin, data in self.manifest_files()}
        for origin, value in values.items():
            check_schema(value, origin)
            if not isinstance(value.get("kernels"), dict):
                raise FormatError(f"{origin} is damaged: it lists no kernels")
        return values

    @cached_property
    def manifests(self) -> Sequence[Manifest]:
        return [
            json_records.from_json(Manifest, value, origin) for origin, value in self._manifest_values.items()
        ]

    def probed(self, built: KernelRecord) -> list[tuple[Hardware, KernelRecord]]:
        """What each hardware's manifest says of this very code. No other kernel's records are decoded."""
        name = built.signature.name
        return [
            (
                json_records.from_json(Hardware, value.get("hardware"), origin),
                _findings(json_records.from_json(KernelRecord, value["kernels"][name], origin), built),
            )
            for origin, value in self._manifest_values.items()
            if name in value["kernels"]
        ]


def _findings(probed: KernelRecord, built: KernelRecord) -> KernelRecord:
    """Only what a device found out is taken from a manifest. What runs is always the built variant."""
    record = probed.restricted_to(built)
    usable = {variant.key: variant for variant in built.every_variant if variant.is_usable}

    def with_findings(found: Variant) -> Variant:
        own = usable.get(found.key, found)
        infos = {entry.name: entry for entry in found.entry_points}
        return replace(
            own,
            status=found.status,
            reason=found.reason,
            checked_against=found.checked_against,
            failed_check=found.failed_check,
            timings=found.timings,
            entry_points=tuple(infos.get(entry.name, entry) for entry in own.entry_points),
        )

    return record.with_variants(map(with_findings, record.every_variant))


class FolderCatalog(Catalog):
    def __init__(self, folder: "BuildFolder") -> None:
        self.folder, self.origin = folder, str(folder.path)
        self._kernels = folder.index.kernels

    @property
    def names(self) -> Sequence[str]:
        return list(self._kernels)

    def manifest_files(self) -> Iterator[tuple[str, bytes]]:
        return ((str(path), self.folder.read(path)) for path in self.folder.manifest_paths())

    def record(self, name: str) -> KernelRecord:
        return self.folder.record(self._kernels[name])

    def binary(self, variant: Variant) -> bytes:
        return self.folder.binary(variant)
