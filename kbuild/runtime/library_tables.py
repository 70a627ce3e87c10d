"""All the tables of a bundle in one, for C. templates/export/library.c reads it."""

import struct
from collections.abc import Iterable

from kbuild import backends
from kbuild.core import files
from kbuild.core.hardware import Target
from kbuild.core.manifest import KernelRecord, Variant
from kbuild.runtime.arguments import declaration
from kbuild.runtime.selection import Probed, rankings
from kbuild.runtime.tables import Tables, listed, text, words

MEMBER = "tables.bin"
# Bundles store these tables. An application must go on reading each version that it ever read.
VERSION = 1


def runnable_from_c(record: KernelRecord) -> list[Variant]:
    usable = (one for one in record.every_variant if one.is_usable)
    known = (one for one in usable if Target.parse(one.target).backend in backends.BACKENDS)
    return [one for one in known if backends.get(Target.parse(one.target).backend).is_exportable]


def interface_digest(tables: Tables) -> int:
    """Equal for two builds of a kernel whose exported functions take the same arguments."""
    declared = map(declaration, (*tables.signature.arrays, *tables.signature.scalars))
    return int(files.digest(*declared, *tables.stated, *tables.types)[:16], 16)


def library_table(kernels: Iterable[tuple[KernelRecord, Probed]]) -> bytes:
    rows = []
    for record, probed in kernels:
        if not (variants := runnable_from_c(record)):
            continue
        tables, sites = Tables(record.signature, variants), []
        for case, own in enumerate(tables.cases):
            for backend in dict.fromkeys(Target.parse(one.target).backend for one in own):
                same = [one for one in own if Target.parse(one.target).backend == backend]
                table = tables.of_site(case, same, rankings(same, backend, probed))
                sites.append(words(case) + text(backend) + _sized(table))
        digest = struct.pack("<Q", interface_digest(tables))
        rows.append(digest + _sized(tables.of_kernel()) + listed(sites))
    return words(VERSION) + listed(rows)


def _sized(table: bytes) -> bytes:
    return words(len(table)) + table
