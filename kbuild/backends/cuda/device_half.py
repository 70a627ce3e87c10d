"""The last resort for a file with host code, where nvcc is missing or cannot take the file either.

NVRTC is then given the file without the definitions that no device code names. Lines and directives stay.
"""

import os
import re
from collections.abc import Sequence

from clang.cindex import CursorKind as Kind

from kbuild.backends.shared.front import cursors, directives, parsing
from kbuild.backends.shared.native.reading import HOST_CALL
from kbuild.backends.shared.text.framing import user_file

_UNIT = "kbuild_unit.cu"
_FOR_DEVICE = frozenset({"__global__", "__device__", "__constant__", "__shared__"})
_DEFINITIONS = (
    *(*cursors.CALLABLES, Kind.FUNCTION_TEMPLATE, Kind.DESTRUCTOR, Kind.VAR_DECL),
    *(Kind.STRUCT_DECL, Kind.CLASS_DECL, Kind.CLASS_TEMPLATE),
)
# Without the C++ library's headers, clang passes over these.
_FROM_LIBRARY = re.compile(
    rb"^(?=\w)[^;(){}\n]*\bstd::[^;(){}]*?(\w+)\s*(?:\([^;{}]*\)|=[^;]*[^;)])?;", re.MULTILINE
)
_NOT_DIRECTIVE = re.compile(rb"(^[ \t]*#(?:\\\n|[^\n])*)|[^\n]", re.MULTILINE)


def device_half(text: str, headers: Sequence[str], include_dirs: Sequence[str]) -> str:
    """`text` frames the user's file, and `headers` are the texts of those that it includes."""
    path = os.path.join(os.path.dirname((user_file(text) or ("",))[0]), _UNIT)  # noqa: PTH118, PTH120
    tree = parsing.parse(parsing.CUDA, path, {path: text}, "", include_dirs, ["-D__CUDACC_RTC__"])
    data, files = os.fsencode(text), [directives.scan("", one) for one in (text, *headers)]
    found = (one for one in cursors.declarations(tree) if cursors.is_a(one, *_DEFINITIONS))
    items = [(str(one.spelling), one.extent.start.offset, one.extent.end.offset) for one in found]
    items += [(os.fsdecode(one[1]), *one.span()) for one in _FROM_LIBRARY.finditer(data)]
    macros = directives.macros_of(files, {})

    def without(left_out: Sequence[tuple[str, int, int]]) -> str:
        kept = bytearray(data)
        for _, start, end in left_out:
            kept[start:end] = _NOT_DIRECTIVE.sub(lambda match: match[1] or b" ", data[start:end])
        return os.fsdecode(bytes(kept))

    def names_in(code: str) -> set[str]:
        return directives.expand_names(set(directives.words(directives.code_of(code))), macros)

    hosts = [one for one in items if not _FOR_DEVICE & names_in(os.fsdecode(data[one[1] : one[2]]))]
    while True:
        named = names_in(without(hosts)).union(*(file.words for file in files[1:]))
        # A function that launches is the host's, even if it has its kernel's name.
        left_out = [
            one
            for one in hosts
            if (one[0].isidentifier() and one[0] not in named)
            or HOST_CALL.search(os.fsdecode(data[one[1] : one[2]]))
        ]
        if len(left_out) == len(hosts):
            return without(hosts)
        hosts = left_out
