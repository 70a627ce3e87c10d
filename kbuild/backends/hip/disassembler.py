"""Disassembles with comgr, which comes with hipRTC and so knows every arch that it builds for."""

import ctypes
from ctypes import CFUNCTYPE, byref, c_char_p, c_uint64, c_void_p

from kbuild.backends.hip import rocm
from kbuild.backends.shared.compilers import elf
from kbuild.core.errors import Unavailable

WORD_BYTES = 4


def listing(isa: str, function: elf.Function) -> str:
    try:
        comgr = ctypes.CDLL(str(rocm.library("libamd_comgr")))
    except OSError as error:
        raise Unavailable(f"cannot load the disassembler: {error}") from None
    lines: list[str] = []
    offset = 0

    def read(start: int, into: int, nbytes: int, _: object) -> int:
        data = function.code[start : start + nbytes]
        ctypes.memmove(into, data, len(data))
        return len(data)

    def write(text: bytes, _: object) -> None:
        lines.append(f"{function.address + offset:8x}:  {text.decode(errors='replace').strip()}\n")

    callbacks = (
        CFUNCTYPE(c_uint64, c_uint64, c_void_p, c_uint64, c_void_p)(read),
        CFUNCTYPE(None, c_char_p, c_void_p)(write),
        CFUNCTYPE(None, c_uint64, c_void_p)(lambda address, _: None),
    )
    handle, size = c_uint64(), c_uint64()
    if comgr.amd_comgr_create_disassembly_info(isa.encode(), *callbacks, byref(handle)):
        raise Unavailable(f"this ROCm does not know {isa}; upgrade it")
    while offset < len(function.code):
        if comgr.amd_comgr_disassemble_instruction(handle, c_uint64(offset), None, byref(size)):
            write(b".long 0x" + function.code[offset : offset + WORD_BYTES][::-1].hex().encode(), None)
            size.value = WORD_BYTES
        offset += size.value
    comgr.amd_comgr_destroy_disassembly_info(handle)
    return "".join(lines)
