"""Finds the kernels of CUDA, HIP, OpenCL and OKL source. It reads tokens, so no header need be at hand."""

import re
from collections.abc import Iterator, Mapping, Sequence

from kbuild.cli.drafts.found import FoundKernel, Parameter, Request
from kbuild.core.dtypes import canonical_dtype
from kbuild.core.errors import UsageError
from kbuild.okl.lexer import scan

_KERNEL_WORDS = ("__global__", "@kernel", "__kernel", "kernel")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_CONSTANT_WORDS = {"const", "__constant", "constant"}
_QUALIFIERS = {
    *("volatile", "restrict", "__restrict", "__restrict__", "@restrict", "__grid_constant__", "&"),
    *("global", "__global", "private", "__private", "std", "::", "signed", *_CONSTANT_WORDS),
}
_C_TYPES = {"bool": "u8", "ptrdiff_t": "i64", "index_t": "i64"}
# A template's number with no default: a usual tile, and any group may have this many threads.
_GUESSED_CONSTANT = 32
_GROUP_SIZE_NAME = re.compile(r"k?(block_?(size|dim)|(block|num|n)?_?threads(_?per_?block)?)", re.IGNORECASE)
# CUB's collectives give wrong results in a group of another size than they were told.
_CUB_GROUP_SIZE = re.compile(r"\bBlock[A-Z]\w+ < [\w: ]+ , (\w+) [,>]")

Words = Sequence[str]


def find_kernels(request: Request) -> Iterator[FoundKernel]:
    runs = scan(request.path, request.text)
    words = [token.text for run in runs if not run.is_directive for token in run.tokens]
    directives = [[token.text for token in run.tokens] for run in runs if run.is_directive]
    aliases = {line[2]: line[3:] for line in directives if line[1:2] == ["define"] and len(line) > 3}
    aliases |= _type_aliases(" ".join(words))
    for scope, head, body in _definitions(words, ()):
        if any(word in _KERNEL_WORDS for word in head) and "void" in head and head[-1:] == [")"]:
            yield _kernel(scope, head, body, aliases)


def _type_aliases(text: str) -> dict[str, list[str]]:
    typedefs = [(name, meaning) for meaning, name in re.findall(r"typedef ([\w ]+) (\w+) ;", text)]
    others = re.findall(r"(?:using|constexpr \w+) (\w+) = ([\w ]+) ;", text)
    return {name: meaning.split() for name, meaning in (*typedefs, *others)}


def _closing(words: Words, start: int) -> int:
    depth = 0
    for position in range(start, len(words)):
        depth += (words[position] in _CLOSERS) - (words[position] in _CLOSERS.values())
        if depth == 0:
            return position
    return len(words)


def _definitions(words: list[str], scope: tuple[str, ...]) -> Iterator[tuple[Words, list[str], list[str]]]:
    """Each function's namespaces, what precedes its body, and its body."""
    start = position = 0
    while position < len(words):
        if words[position] == "{":
            head, end = words[start:position], _closing(words, position)
            if head[:1] == ["namespace"]:
                yield from _definitions(words[position + 1 : end], (*scope, *head[1::2]))
            elif head == ["extern", '"C"']:
                yield from _definitions(words[position + 1 : end], scope)
            else:
                yield scope, head, words[position + 1 : end]
            position = end
            start = end + 1
        elif words[position] == ";":
            start = position + 1
        position += 1


def _split(words: Words) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    depth = 0
    for word in words:
        depth += (word in ("(", "[", "<")) - (word in (")", "]", ">"))
        if word == "," and depth == 0:
            parts.append([])
        else:
            parts[-1].append(word)
    return [part for part in parts if part and part != ["void"]]


def _kernel(scope: Words, head: list[str], body: Words, aliases: Mapping[str, Words]) -> FoundKernel:
    openings = (i for i, word in enumerate(head) if word == "(" and _closing(head, i) == len(head) - 1)
    if not (opening := next(openings, 0)):
        raise UsageError(f"the brackets of `{' '.join(head)}` do not match")
    name, before = head[opening - 1], head[: opening - 1]
    template = (
        _split(before[2 : before.index(">")]) if before[:2] == ["template", "<"] and ">" in before else []
    )
    template_names = [part[part.index("=") - 1] if "=" in part else part[-1] for part in template]
    cub_sizes = _CUB_GROUP_SIZE.findall(" ".join(body))
    type_names, constants = [], {}
    for own, part in zip(template_names, template, strict=True):
        if part[0] in ("typename", "class"):
            type_names.append(own)
        elif not (_GROUP_SIZE_NAME.fullmatch(own) or own in cub_sizes):
            constants[own] = (
                int(part[-1]) if part[-1].isdecimal() else _GUESSED_CONSTANT if part[0] != "bool" else 0
            )
    known = {alias: meaning for alias, meaning in aliases.items() if alias not in template_names}
    parameters = tuple(_parameter(part, known, name) for part in _split(head[opening + 1 : -1]))
    unbound = [one.dtype for one in parameters if canonical_dtype(one.dtype) is None]
    for word in unbound:
        if word not in type_names and not re.fullmatch(r"[A-Z]\w?|dfloat|dlong|real(_t)?|scalar_t", word):
            raise UsageError(
                f"'{name}' takes a {word}, and a spec's `args` hold only numbers and arrays of them"
            )
    instance = [own if own in (*type_names, *constants) else "INNER_X" for own in template_names]
    return FoundKernel(
        name=name,
        entry="::".join([*scope, name]) + (f"<{', '.join(instance)}>" if template else ""),
        parameters=parameters,
        body=" ".join(body),
        is_portable="@kernel" in head,
        group=_group(before, known) or _numbers([[size] for size in cub_sizes[:1]], known),
        type_names=tuple(dict.fromkeys([*type_names, *unbound])),
        constants=constants,
    )


def _group(words: list[str], aliases: Mapping[str, Words]) -> tuple[int, ...] | None:
    for word, axes in (("__launch_bounds__", 1), ("reqd_work_group_size", 3)):
        if word in words[:-1]:
            start = words.index(word) + 1
            return _numbers(_split(words[start + 1 : _closing(words, start)])[:axes], aliases)
    return None


def _numbers(parts: Sequence[Words], aliases: Mapping[str, Words]) -> tuple[int, ...] | None:
    sizes = ["".join(aliases.get(part[0], part) if len(part) == 1 else part) for part in parts]
    return tuple(map(int, sizes)) if sizes and all(size.isdecimal() for size in sizes) else None


def _parameter(words: list[str], aliases: Mapping[str, Words], kernel: str) -> Parameter:
    words = words[: words.index("=")] if "=" in words else words
    if "@dim" in words[:-1]:
        start = words.index("@dim")
        words = words[:start] + words[_closing(words, start + 1) + 1 :]
    levels = words.count("*") + ("[" in words)
    declared = words[: words.index("[")] if "[" in words else words
    *type_words, name = [word for word in declared if word not in (*_QUALIFIERS, "*")] or [""]
    if levels > 1 or not type_words or {"local", "__local"} & set(type_words):
        raise UsageError(f"'{kernel}' takes `{' '.join(words)}`, which a spec's `args` cannot describe")
    pointee = declared[: declared.index("*")] if "*" in declared else declared
    dtype, lanes = _dtype([part for word in type_words for part in aliases.get(word, [word])])
    return Parameter(name, dtype, bool(levels), bool(_CONSTANT_WORDS & set(pointee)), lanes)


def _dtype(words: Words) -> tuple[str, int]:
    """The dtype and its lanes. A name that is not known is returned as it is."""
    text = " ".join(word for word in words if word not in ("unsigned", "int", *_QUALIFIERS)) or "int"
    for spelling, lanes in [(text, 1), *((text.removesuffix(str(n)), n) for n in (2, 3, 4, 8, 16))]:
        if dtype := _C_TYPES.get(spelling) or canonical_dtype(spelling):
            return (f"u{dtype[1:]}" if "unsigned" in words else dtype), lanes
    return text, 1
