"""The functions and shared arrays of native source, for compilers that do not list them."""

from collections.abc import Sequence

from clang.cindex import Cursor
from clang.cindex import CursorKind as Kind

from kbuild.backends.emitting import EmittedEntry
from kbuild.backends.shared.compilers import call_graph
from kbuild.backends.shared.front import cursors, directives, parsing, variables
from kbuild.backends.shared.native.native_plan import entry_of
from kbuild.backends.shared.native.reading import Reading
from kbuild.core.info import Allocation, FunctionInfo, Info, SharedMemory
from kbuild.core.instance import NativeStep
from kbuild.core.plan import Launch


def info_of(reading: Reading, entry: str, shown_as: str) -> Info:
    unknown = Info(functions=(FunctionInfo(shown_as),))
    if (found := reading.instance(entry)) is None:
        return unknown
    tree, start = found
    reached = cursors.reached(tree, [start])
    if not all(_is_certain(reading, function) for function, _ in reached.values()):
        return unknown
    calls = {
        str(key): {str(own) for one in named if (own := (one.get_definition() or one).hash) in reached}
        for key, (_, named) in reached.items()
    }
    names = {str(key): cursors.qualified_name(function) for key, (function, _) in reached.items()}
    first = next(iter(names))
    functions = call_graph.describe(calls, first, {}, (names | {first: shown_as}).__getitem__)
    outside = {one.hash: one for _, named in reached.values() for one in named if _is_global(one)}
    places = [*(function for function, _ in reached.values()), *outside.values()]
    allocations = tuple(
        Allocation(one.name, one.element, one.count, one.count * one.element_bytes)
        for place in places
        for one in variables.within(tree, place)
        if one.count and one.element_bytes
    )
    return Info(shared_memory=SharedMemory(None, allocations), functions=functions)


def _is_global(cursor: Cursor) -> bool:
    is_local = cursors.is_a(cursor.semantic_parent, *cursors.CALLABLES, Kind.FUNCTION_TEMPLATE)
    return cursors.is_a(cursor, Kind.VAR_DECL) and not is_local


def _is_certain(reading: Reading, function: Cursor) -> bool:
    """Whether the compiler will see the same body: no conditional in it tests a compiler's macro."""
    source, extent = reading.source, function.extent
    macros = directives.macros_of(source.files, reading.prelude.macros)
    tests = (
        one.rest
        for file in source.files
        if parsing.key_of(file.path) == cursors.file_of(function)
        for one in file.directives
        if one.name.startswith(("if", "el"))
        and extent.start.line <= file.code.count("\n", 0, one.offset) + 1 <= extent.end.line
    )
    names = directives.expand_names(set(directives.words(" ".join(tests))), macros)
    return function.is_definition() and not any(name.startswith(("_", "cl_", "CL_", "FP_")) for name in names)


def entries_of(
    reading: Reading, steps: Sequence[NativeStep], launches: Sequence[Launch]
) -> tuple[EmittedEntry, ...]:
    pairs = zip(steps, launches, strict=True)
    return tuple(entry_of(launch, info_of(reading, step.entry, launch.entry)) for step, launch in pairs)
