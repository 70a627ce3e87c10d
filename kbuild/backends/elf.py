"""The sizes of the functions in a 64-bit little-endian ELF file.

A general ELF library takes longer to import than a batch of kernels takes to inspect.
"""

import struct

_MAGIC = b"\x7fELF\x02\x01"
_SECTION_TABLE = struct.Struct("<40xQ10xHH")
_SECTION = struct.Struct("<4xI16xQQI20x")
_SYMBOL = struct.Struct("<IB11xQ")
_SHT_SYMTAB = 2
_STT_FUNC = 2


def function_sizes(binary: bytes) -> dict[str, int]:
    """Empty for a file of another format, or one without symbols."""
    if not binary.startswith(_MAGIC):
        return {}
    table, stride, count = _SECTION_TABLE.unpack_from(binary)
    sections = [_SECTION.unpack_from(binary, table + index * stride) for index in range(count)]
    sizes = {}
    for kind, offset, size, link in sections:
        if kind != _SHT_SYMTAB:
            continue
        strings = sections[link][1]
        for name, info, code_bytes in _SYMBOL.iter_unpack(binary[offset : offset + size]):
            if info & 0xF == _STT_FUNC and code_bytes:
                start = strings + name
                sizes[binary[start : binary.index(0, start)].decode(errors="replace")] = code_bytes
    return sizes
