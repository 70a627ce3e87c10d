"""Spares cffi from parsing the names of wgpu's types, which is most of a process's first call.

To read `WGPULimits *`, cffi parses a declaration of each of wgpu's hundreds of typedefs again. A process
names about fifty types, and cffi has no public way to be told them.
"""

import re
from contextlib import suppress
from typing import Any

_NAME = re.compile(r"(?P<base>\w+) ?(?:(?P<pointer>\*)|(?P<array>\[(?P<length>[1-9]\d*)?\]))?")


def look_up_directly(ffi: Any) -> None:
    """For a typedef, a pointer to one and an array of one. It leaves a cffi that is built otherwise alone."""
    with suppress(AttributeError, ImportError):
        from cffi.model import ArrayType, PointerType, RawFunctionType

        declarations, parse = ffi._parser._declarations, ffi._parser.parse_type

        def parse_type(text: str) -> Any:
            match (name := _NAME.fullmatch(text)) and declarations.get(f"typedef {name['base']}"):
                case (base, 0) if name and not isinstance(base, RawFunctionType):  # 0: no qualifiers
                    if name["array"]:
                        return ArrayType(base, name["length"] and int(name["length"]))
                    return PointerType(base) if name["pointer"] else base
            return parse(text)

        ffi._parser.parse_type = parse_type
