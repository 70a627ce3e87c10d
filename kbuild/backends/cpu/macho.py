"""The functions in a 64-bit little-endian Mach-O file, which is what macOS has for ELF."""

import struct

MAGIC = b"\xcf\xfa\xed\xfe"
_HEADER = struct.Struct("<16xI12x")
_COMMAND = struct.Struct("<II")
# A segment's first section follows it. The linker puts the code first in the first that has any.
_SEGMENT = struct.Struct("<64xI4x")
_SECTION = struct.Struct("<32xQQ")
_SYMBOL_TABLE = struct.Struct("<8xIII")
_SYMBOL = struct.Struct("<IBB2xQ")
_LC_SYMTAB, _LC_SEGMENT_64 = 0x2, 0x19
# The bits of a symbol's type that mark a debugger's entry, or say where it is defined.
_KIND, _IN_SECTION, _CODE_SECTION = 0xEE, 0x0E, 1


def function_sizes(binary: bytes) -> dict[str, int]:
    """By their names in C. Symbols have no sizes, so each reaches to the next. Empty for another format."""
    if not binary.startswith(MAGIC):
        return {}
    position, end, starts = _HEADER.size, None, {}
    for _ in range(*_HEADER.unpack_from(binary)):
        kind, size = _COMMAND.unpack_from(binary, position)
        if kind == _LC_SEGMENT_64 and end is None and _SEGMENT.unpack_from(binary, position)[0]:
            end = sum(_SECTION.unpack_from(binary, position + _SEGMENT.size))
        elif kind == _LC_SYMTAB:
            table, count, strings = _SYMBOL_TABLE.unpack_from(binary, position)
            for name, type, home, address in _SYMBOL.iter_unpack(binary[table:][: count * _SYMBOL.size]):
                if (type & _KIND, home) == (_IN_SECTION, _CODE_SECTION):
                    text = binary[strings + name : binary.index(0, strings + name)].decode(errors="replace")
                    starts[address] = text.removeprefix("_")
        position += size
    # The file's own header has a symbol, which counts as lying in the code.
    order = sorted(address for address in starts if address)
    return {starts[start]: after - start for start, after in zip(order, [*order[1:], end or 0], strict=False)}
