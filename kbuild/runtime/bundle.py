"""The bundle format: a ZIP archive of JSON and binaries, which is read in memory and never extracted.

bundle.json lists every other member with its SHA-256. docs/manifest.md describes the members.
"""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence

from kbuild.core import files, json_records
from kbuild.core.errors import FormatError
from kbuild.core.manifest import KernelRecord, Manifest, Variant, check_schema, schema_of
from kbuild.core.records import frozen
from kbuild.runtime.catalog import Catalog
from kbuild.runtime.soundness import check_record

CONTENTS = "bundle.json"
MAX_UNPACKED_BYTES = 4 << 30
_MEMBER_NAME = re.compile(r"[\w-][\w.-]*(/[\w-][\w.-]*)*", re.ASCII)
# The archive's comment is the SHA-256 of every byte before it, so that no change goes unnoticed.
_SEAL_BYTES = 64


@frozen
class Contents:
    """What bundle.json holds."""

    schema: int
    kernels: dict[str, str]
    """The member that holds each kernel's record."""
    manifests: tuple[str, ...]
    sha256: dict[str, str]


def pack(
    kernels: Sequence[KernelRecord], manifests: Sequence[Manifest], binaries: Mapping[str, bytes]
) -> bytes:
    """Equal arguments give equal bytes."""
    kernel_paths = {one.signature.name: f"kernels/{one.signature.name}.json" for one in kernels}
    members = {kernel_paths[one.signature.name]: json_records.dumps(one).encode() for one in kernels}
    probed = {f"manifests/{one.hardware.id}.json": json_records.dumps(one).encode() for one in manifests}
    members = dict(sorted({**members, **probed, **binaries}.items()))
    checksums = {name: files.digest(data) for name, data in members.items()}
    schema = max([schema_of(kernels), *(one.schema for one in manifests)])
    contents = Contents(schema, dict(sorted(kernel_paths.items())), tuple(sorted(probed)), checksums)
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, data in {CONTENTS: json_records.dumps(contents, indent=1).encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=9)
        archive.comment = bytes(_SEAL_BYTES)
    unsealed = output.getvalue()[:-_SEAL_BYTES]
    return unsealed + files.digest(unsealed).encode()


class BundleCatalog(Catalog):
    def __init__(self, data: bytes, origin: str) -> None:
        self.origin = origin
        try:
            self._archive = zipfile.ZipFile(io.BytesIO(data))
        except Exception:  # zipfile and its decompressors raise a dozen kinds
            raise FormatError(f"{origin} is not a bundle, or is cut short") from None
        if sum(member.file_size for member in self._archive.infolist()) > MAX_UNPACKED_BYTES:
            raise FormatError(f"{origin} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
        value = json_records.parse_json(self._unpack(CONTENTS), origin)
        check_schema(value, origin)
        self._contents = json_records.from_json(Contents, value, origin)
        listed = (*self._contents.kernels.values(), *self._contents.manifests, *self._contents.sha256)
        for name in (*self._archive.namelist(), *listed):
            if not _MEMBER_NAME.fullmatch(name):
                raise FormatError(f"{origin} names a path outside itself: {name!r}")
        if files.digest(data[:-_SEAL_BYTES]).encode() != data[-_SEAL_BYTES:]:
            raise FormatError(f"{origin} is damaged or was altered: its checksum differs")

    def _unpack(self, name: str) -> bytes:
        try:
            return self._archive.read(name)
        except Exception as error:
            raise FormatError(f"{self.origin} is damaged: {error}") from None

    def _member(self, name: str, sha256: str | None = None) -> bytes:
        if name not in self._contents.sha256:
            raise FormatError(f"{self.origin} names a path outside itself: {name!r}")
        data = self._unpack(name)
        if files.digest(data) != (sha256 or self._contents.sha256[name]):
            raise FormatError(f"{self.origin} is damaged: the checksum of {name} differs")
        return data

    @property
    def names(self) -> Sequence[str]:
        return list(self._contents.kernels)

    def manifest_files(self) -> Iterator[tuple[str, bytes]]:
        return ((f"{name} in {self.origin}", self._member(name)) for name in self._contents.manifests)

    def record(self, name: str) -> KernelRecord:
        record = json_records.loads(KernelRecord, self._member(self._contents.kernels[name]), self.origin)
        check_record(record, name, self.origin)
        return record

    def binary(self, variant: Variant) -> bytes:
        return self._member(str(variant.binary), variant.binary_sha256)
