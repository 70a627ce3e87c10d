"""Reads the SPIR-V modules within a library: their kernels, shared memory and calls."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

_MAGIC = struct.pack("<I", 0x07230203)
_HEADER_WORDS = 5
_NAME, _ENTRY_POINT, _CAPABILITY = 5, 15, 17
_INT, _FLOAT, _ARRAY, _POINTER = 21, 22, 28, 32
_CONSTANT, _FUNCTION, _FUNCTION_END, _CALL, _VARIABLE, _LABEL = 43, 54, 56, 57, 59, 248
_WORKGROUP = 4


@dataclass
class Module:
    data: bytes = b""
    kernels: dict[str, int] = field(default_factory=dict)
    """The function of each, by its mangled name."""
    names: dict[int, str] = field(default_factory=dict)
    calls: dict[int, set[int]] = field(default_factory=dict)
    """For the functions that have a body."""
    shared_sizes: list[int | None] = field(default_factory=list)
    """The bytes of each shared variable. None for a type whose layout is the device's to decide."""


def modules(library: bytes) -> Iterator[Module]:
    start = library.find(_MAGIC)
    while start >= 0:
        module = _Reader().read(library, start)
        if module.kernels:
            yield module
        start = library.find(_MAGIC, start + max(len(module.data), len(_MAGIC)))


def _text(words: tuple[int, ...]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


class _Reader:
    def __init__(self) -> None:
        self.module = Module()
        self.sizes: dict[int, int | None] = {}
        """Of each type, and of what each pointer type points to."""
        self.constants: dict[int, int] = {}
        self.function: int | None = None

    def read(self, library: bytes, start: int) -> Module:
        """A module does not state its length. It ends after a function that no other follows."""
        position = start + 4 * _HEADER_WORDS
        expected: int | None = _CAPABILITY
        while position + 4 <= len(library):
            opcode, count = struct.unpack_from("<HH", library, position)
            if not count or position + 4 * count > len(library) or expected not in (None, opcode):
                break
            self._take(opcode, struct.unpack_from(f"<{count - 1}I", library, position + 4))
            position += 4 * count
            expected = _FUNCTION if opcode == _FUNCTION_END else None
        self.module.data = library[start:position]
        return self.module

    def _take(self, opcode: int, operands: tuple[int, ...]) -> None:
        module, sizes = self.module, self.sizes
        if opcode == _NAME:
            module.names[operands[0]] = _text(operands[1:])
        elif opcode == _ENTRY_POINT:
            module.kernels[_text(operands[2:])] = operands[1]
        elif opcode in (_INT, _FLOAT):
            sizes[operands[0]] = operands[1] // 8
        elif opcode == _CONSTANT:
            self.constants[operands[1]] = operands[2]
        elif opcode == _ARRAY and (element := sizes.get(operands[1])) and operands[2] in self.constants:
            sizes[operands[0]] = element * self.constants[operands[2]]
        elif opcode == _POINTER:
            sizes[operands[0]] = sizes.get(operands[2])
        elif opcode == _VARIABLE and operands[2] == _WORKGROUP:
            module.shared_sizes.append(sizes.get(operands[0]))
        elif opcode == _FUNCTION:
            self.function = operands[1]
        elif opcode == _LABEL and self.function is not None:
            module.calls.setdefault(self.function, set())
        elif opcode == _CALL and self.function is not None:
            module.calls[self.function].add(operands[2])
