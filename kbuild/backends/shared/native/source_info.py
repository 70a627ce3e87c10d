"""The functions and shared arrays of native source, read from its text for compilers that do not list them.

Only the preprocessor knows which branch of a conditional is compiled, so what stands under one is unknown.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from kbuild.backends.emitting import EmittedEntry
from kbuild.backends.shared.compilers import call_graph
from kbuild.backends.shared.native import c_text, shared_types
from kbuild.backends.shared.native.native_plan import entry_of
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.core.evaluate import bind, evaluate
from kbuild.core.expr import ExprError
from kbuild.core.info import Allocation, FunctionInfo, Info, SharedMemory
from kbuild.core.instance import NativeStep
from kbuild.core.plan import Launch

Pattern = re.Pattern[str]
# Macros that refer to each other may never finish expanding, or double at each turn.
MAX_EXPANSIONS, MAX_EXPANDED_CHARACTERS = 8, 1000

_NAME_AND_OPENING = re.compile(r"\b([A-Za-z_]\w*)\s*\(")
_BODY = re.compile(r"\s*(?:(?:const|noexcept)\s*)*\{")
_CALL = re.compile(r"\b([A-Za-z_]\w*)\s*(?:<[^;(){}]*>\s*)?\(")
_CONSTANT = re.compile(r"\bconst(?:expr|ant)?\s+(?:\w+\s+)+(\w+)\s*=\s*([^;,{}]+);")
_TYPEDEF = re.compile(r"\btypedef\s+([\w\s]+?)\s+(\w+)\s*;")


@dataclass(frozen=True)
class _Function:
    body: str
    is_conditional: bool


class SourceInfo:
    def __init__(self, source: NativeSource) -> None:
        self._instance = source.instance
        self._functions: dict[str, list[_Function]] = {}
        for file in source.files:
            for name, function in _definitions(file):
                self._functions.setdefault(name, []).append(function)
        macros = c_text.macros_of(source.files, source.instance.defines)
        self._macro_calls = {macro.name: set(_CALL.findall(macro.body)) for macro in macros}
        code = "\n".join(file.code for file in source.files)
        meanings = [(macro.name, macro.body) for macro in macros if not macro.has_parameters]
        meanings += [(name, f"({value})") for name, value in _CONSTANT.findall(code)]
        meanings += [(name, type) for type, name in _TYPEDEF.findall(code)]
        self._meanings = _unambiguous(meanings, {**source.instance.types, **source.instance.constants})

    def of(self, entry: str, shown_as: str, shared: Pattern) -> Info:
        """`shared` finds a declaration of shared variables; its groups join to `TYPE name[N], other`."""
        start = entry.partition("<")[0].rpartition("::")[2].strip()
        calls = {name: self._callees(name) for name in self._functions}
        reached = [self._functions.get(name, []) for name in call_graph.reachable(calls, start)]
        if any(len(overloads) != 1 or overloads[0].is_conditional for overloads in reached):
            return Info(functions=(FunctionInfo(shown_as),))
        functions = call_graph.describe(calls, start, {}, lambda name: shown_as if name == start else name)
        found = [
            self._allocation(*declarator)
            for (function,) in reached
            for match in shared.finditer(function.body)
            for declarator in shared_types.declarators(" ".join(filter(None, match.groups())))
        ]
        return Info(shared_memory=SharedMemory(None, tuple(filter(None, found))), functions=functions)

    def _callees(self, name: str) -> set[str]:
        called = {callee for function in self._functions[name] for callee in _CALL.findall(function.body)}
        through_macros = (call_graph.reachable(self._macro_calls, callee) for callee in called)
        return {callee for callees in through_macros for callee in callees if callee in self._functions}

    def _allocation(self, spelling: str, name: str, extents: list[str]) -> Allocation | None:
        spelling = " ".join(self._expand(spelling).split())
        element = self._instance.types.get(spelling) or shared_types.dtype_of(spelling) or spelling
        size, count = element and shared_types.size_of(element), self._count(extents)
        return Allocation(name, element, count, count * size) if size and count else None

    def _count(self, extents: list[str]) -> int | None:
        with suppress(ExprError):
            bound = [bind(self._expand(e), self._instance.constants, self._instance.types) for e in extents]
            return math.prod(int(evaluate(extent, {})) for extent in bound)
        return None

    def _expand(self, text: str) -> str:
        for _ in range(MAX_EXPANSIONS):
            if len(text) < MAX_EXPANDED_CHARACTERS:
                text = re.sub(r"\b[A-Za-z_]\w*", lambda word: self._meanings.get(word[0], word[0]), text)
        return text


def entries_of(
    source: NativeSource, steps: Sequence[NativeStep], launches: Sequence[Launch], shared: Pattern | None
) -> tuple[EmittedEntry, ...]:
    """With no `shared`, the compiler lists all this itself."""
    if shared is None:
        return tuple(map(entry_of, launches))
    known, pairs = SourceInfo(source), zip(steps, launches, strict=True)
    return tuple(entry_of(launch, known.of(step.entry, launch.entry, shared)) for step, launch in pairs)


def _unambiguous(meanings: list[tuple[str, str]], given: Mapping[str, object]) -> dict[str, str]:
    by_name: dict[str, set[str]] = {}
    for name, meaning in meanings:
        by_name.setdefault(name, set()).add(meaning)
    return {name: all_.pop() for name, all_ in by_name.items() if len(all_) == 1 and name not in given}


def _definitions(file: c_text.SourceFile) -> Iterator[tuple[str, _Function]]:
    code, position = c_text.without_directives(file.code), 0
    conditionals = [one.offset for one in file.directives if one.name.startswith(("if", "el"))]
    while name := _NAME_AND_OPENING.search(code, position):
        position = c_text.arguments_at(code, name.end() - 1)[1]
        if opening := _BODY.match(code, position):
            position = c_text.arguments_at(code, opening.end() - 1)[1]
            is_conditional = any(opening.end() <= offset < position for offset in conditionals)
            yield name[1], _Function(code[opening.end() : position], is_conditional)
