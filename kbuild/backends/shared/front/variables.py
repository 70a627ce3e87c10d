"""The user's variables in shared memory. Compilers report only their bytes, if that."""

import math
import re
from collections.abc import Iterator

from clang.cindex import Cursor, Type, TypeKind
from clang.cindex import CursorKind as Kind

from kbuild.backends.emitting import SharedVariable
from kbuild.backends.shared.front import cursors, types
from kbuild.backends.shared.front.parsing import Tree

_TEMPLATE_PARAMETER = re.compile(r"type-parameter-0-(\d+)")
_QUALIFIERS = re.compile(r"\b(?:extern|static|volatile|typename|__\w+__)\b(?:\s*\([^)]*\))?")


def _shared_type(variable: Cursor) -> Type | None:
    """CUDA and Metal have a qualifier, OpenCL an address space, and SYCL a function that allocates."""
    marks = cursors.marks(variable)
    # In Metal, the qualifier before a pointer or a reference is that of what it points to.
    is_indirect = types.is_a(variable.type, TypeKind.POINTER, TypeKind.LVALUEREFERENCE)
    is_local = "__local" in types.spelled(variable.type).rpartition("*")[2]
    if "shared" in marks or is_local or ("threadgroup" in marks and not is_indirect):
        return variable.type
    for call in cursors.descendants(variable, Kind.CALL_EXPR):
        if call.spelling.startswith("group_local_memory"):
            return call.type.get_pointee()
    return None


def describe(tree: Tree, variable: Cursor) -> SharedVariable | None:
    """None if it is not in shared memory."""
    if (type := _shared_type(variable)) is None:
        return None
    parent = variable.semantic_parent
    function = (
        "" if cursors.is_a(parent, *cursors.SCOPES) or parent.semantic_parent is None else parent.spelling
    )
    if cursors.is_invalid(variable):  # its type is from a header that the front end does not read
        text = cursors.text_between(tree, variable, variable.extent.start.offset, variable.location.offset)
        text = " ".join(_QUALIFIERS.sub("", text).split())
        return SharedVariable(variable.spelling, function, text, None if "," in text else text)
    element, axes = types.extents_of(type)
    written = _QUALIFIERS.sub("", element.spelling).strip()
    if not types.is_complete(element):
        parameter = _TEMPLATE_PARAMETER.fullmatch(types.name_of(element))
        return SharedVariable(
            variable.spelling,
            function,
            written,
            None if parameter else written,
            template_parameter=parameter and int(parameter[1]),
        )
    count = None if None in axes else math.prod(filter(None, axes))
    name = types.dtype_of(element) or types.name_of(element)
    return SharedVariable(variable.spelling, function, written, name, element.get_size(), count)


def within(tree: Tree, cursor: Cursor) -> Iterator[SharedVariable]:
    found = [cursor] if cursors.is_a(cursor, Kind.VAR_DECL) else cursors.descendants(cursor, Kind.VAR_DECL)
    return filter(None, (describe(tree, variable) for variable in found))


def shared_variables(tree: Tree) -> tuple[SharedVariable, ...]:
    return tuple(variable for cursor in cursors.declarations(tree) for variable in within(tree, cursor))
