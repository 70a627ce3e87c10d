"""The functions and notes in a 64-bit little-endian ELF file.

A general ELF library takes longer to import than a batch of kernels takes to inspect.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from kbuild.core.records import frozen

_MAGIC = b"\x7fELF\x02\x01"
_SECTION_TABLE = struct.Struct("<40xQ10xHH")
_SECTION = struct.Struct("<4xI8xQQQI20x")
_SYMBOL = struct.Struct("<IBxHQQ")
_NOTE = struct.Struct("<III")
_SHT_SYMTAB, _SHT_NOTE = 2, 7
_STT_OBJECT, _STT_FUNC = 1, 2
_STB_LOCAL = 0


class _Section(NamedTuple):
    kind: int
    address: int
    offset: int
    size: int
    link: int


@frozen
class Function:
    address: int
    code: bytes


def _sections(binary: bytes) -> list[_Section]:
    if not binary.startswith(_MAGIC):
        return []
    table, stride, count = _SECTION_TABLE.unpack_from(binary)
    return [_Section(*_SECTION.unpack_from(binary, table + index * stride)) for index in range(count)]


def _symbols(binary: bytes, kind: int) -> Iterator[tuple[str, int, int, int, int]]:
    """Each one's name, binding, address, place in the file and size."""
    sections = _sections(binary)
    for table in (section for section in sections if section.kind == _SHT_SYMTAB):
        strings = sections[table.link].offset
        symbols = _SYMBOL.iter_unpack(binary[table.offset : table.offset + table.size])
        for name, info, home, address, size in symbols:
            if info & 0xF == kind and size and home < len(sections):
                text = binary[strings + name : binary.index(0, strings + name)].decode(errors="replace")
                start = sections[home].offset + address - sections[home].address
                yield text, info >> 4, address, start, size


def functions(binary: bytes) -> dict[str, Function]:
    """Empty for a file of another format, or one without symbols."""
    symbols = _symbols(binary, _STT_FUNC)
    return {name: Function(address, binary[at : at + size]) for name, _, address, at, size in symbols}


def exported_variable_sizes(binary: bytes) -> dict[str, int]:
    return {
        name: size for name, binding, _, _, size in _symbols(binary, _STT_OBJECT) if binding != _STB_LOCAL
    }


def function_sizes(binary: bytes) -> dict[str, int]:
    return {name: len(function.code) for name, function in functions(binary).items()}


def note(binary: bytes, owner: bytes, kind: int) -> bytes | None:
    for section in (section for section in _sections(binary) if section.kind == _SHT_NOTE):
        position = section.offset
        while position < section.offset + section.size:
            name_bytes, data_bytes, its_kind = _NOTE.unpack_from(binary, position)
            name = position + _NOTE.size
            data = name + name_bytes + -name_bytes % 4
            if its_kind == kind and binary[name:data].rstrip(b"\0") == owner:
                return binary[data : data + data_bytes]
            position = data + data_bytes + -data_bytes % 4
    return None
