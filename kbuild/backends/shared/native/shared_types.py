"""The element types of `__shared__` variables. Compilers report only bytes, so this reads the source."""

import re
from collections.abc import Iterable, Iterator

from kbuild.backends.shared.compilers import mangling
from kbuild.backends.shared.native import c_text
from kbuild.backends.shared.text.c_names import C_TYPES, NUMBER_TYPES
from kbuild.core.dtypes import DTYPES, canonical_dtype
from kbuild.core.info import Allocation

_SPELLED = (*C_TYPES.items(), *NUMBER_TYPES.items())
_C_TYPES = {
    **{spelling: name for name, spelling in _SPELLED if DTYPES[name].is_integer},
    **dict.fromkeys(("nv_bfloat16", "__hip_bfloat16", "hip_bfloat16"), "bf16"),
    **dict.fromkeys(("size_t", "ulonglong", "unsigned long"), "u64"),
    "unsigned int": "u32",
    "longlong": "i64",
}
_QUALIFIERS = re.compile(
    r"\b(?:(?:__align__|alignas|__attribute__)\s*\((?:[^()]|\([^;]*?\))*\)|(?:extern|static|volatile|__device__|typename)\b)"
)
_STATEMENT = re.compile(r"\b__shared__\b([^;{}]*);")
_DECLARATOR = re.compile(r"(\w+)\s*((?:\[[^]]*\]\s*)*)$")
_ALIAS = re.compile(r"\btypedef\s+([\w\s]+?)\s+(\w+)\s*;|\busing\s+(\w+)\s*=\s*([\w\s]+?)\s*;")
_TEMPLATE = re.compile(r"\btemplate\s*<([^<>]*)>([^;{]*)")


class SharedTypes:
    def __init__(self, files: Iterable[c_text.SourceFile]) -> None:
        self._code = "\n".join(c_text.without_directives(file.code) for file in files)
        self._aliases: dict[str, set[str]] = {}
        for match in _ALIAS.finditer(self._code):
            self._aliases.setdefault(match[2] or match[3], set()).add(match[1] or match[4])
        self._declared: dict[str, set[str]] = {}
        for match in _STATEMENT.finditer(self._code):
            for spelling, name, _ in declarators(match[1]):
                self._declared.setdefault(name, set()).add(spelling)

    def allocation(self, symbol: str, nbytes: int) -> Allocation:
        name = mangling.variable_name(symbol)
        types = {self._resolve(spelling, symbol) for spelling in self._declared.get(name, ())}
        element = types.pop() if len(types) == 1 else None
        size = size_of(element) if element else None
        return Allocation(name, element, nbytes // size if size and nbytes % size == 0 else None, nbytes)

    def _resolve(self, spelling: str, symbol: str) -> str | None:
        """None where the text allows several answers."""
        function = mangling.function_name(symbol).rpartition("::")[2]
        for template in _TEMPLATE.finditer(self._code):
            parameters = [c_text.words(part.partition("=")[0])[-1:] for part in template[1].split(",")]
            if [spelling] in parameters and function in c_text.words(template[2]):
                arguments = mangling.template_arguments(symbol)[parameters.index([spelling]) :]
                return dtype_of(arguments[0]) or arguments[0] if arguments else None
        seen = set()
        while spelling in self._aliases and spelling not in seen:
            seen.add(spelling)
            if len(self._aliases[spelling]) > 1:
                return None
            spelling = next(iter(self._aliases[spelling]))
        return dtype_of(spelling) or spelling


def declarators(declaration: str) -> Iterator[tuple[str, str, list[str]]]:
    """The type, the name and the extents of each variable in `TYPE name[N], other`."""
    type = ""
    for part in c_text.arguments_at(f"({_QUALIFIERS.sub('', declaration)})", 0)[0]:
        if (found := _DECLARATOR.search(part)) and (type := type or part[: found.start()].strip()):
            yield type, found[1], re.findall(r"\[([^]]*)\]", found[2])


def dtype_of(spelling: str) -> str | None:
    spelling = spelling.removeprefix("std::").removeprefix("sycl::")
    return _C_TYPES.get(spelling) or (canonical_dtype(spelling) if spelling.islower() else None)


def size_of(element: str) -> int | None:
    if element in DTYPES:
        return DTYPES[element].size_bytes
    if element[-1] in "1234" and (lane := dtype_of(element[:-1])):
        return int(element[-1]) * DTYPES[lane].size_bytes
    return None
