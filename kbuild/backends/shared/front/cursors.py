"""Questions about clang's cursors, which are the nodes of its tree."""

import ctypes
import os
from collections.abc import Iterator

from clang import cindex
from clang.cindex import Cursor
from clang.cindex import CursorKind as Kind

from kbuild.backends.shared.front.libclang import function, text
from kbuild.backends.shared.front.parsing import Tree, key_of
from kbuild.core.errors import Span

FUNCTIONS = (Kind.FUNCTION_DECL, Kind.FUNCTION_TEMPLATE)
CALLABLES = (Kind.FUNCTION_DECL, Kind.CXX_METHOD, Kind.CONSTRUCTOR, Kind.CONVERSION_FUNCTION)
SCOPES = (Kind.NAMESPACE, Kind.LINKAGE_SPEC, Kind.UNEXPOSED_DECL)
_CONTINUE, _RECURSE = 1, 2
_INTEGER_RESULT = 1


def is_a(cursor: Cursor | None, *kinds: Kind) -> bool:
    # `cursor.kind` raises for the kinds that the binding has no name for.
    return cursor is not None and any(cursor._kind_id == kind.value for kind in kinds)


def _visit(cursor: Cursor, kinds: tuple[Kind, ...], onwards: int) -> list[Cursor]:
    found, wanted = [], {kind.value for kind in kinds}

    def visit(child: Cursor, parent: Cursor, data: object) -> int:
        if not wanted or child._kind_id in wanted:
            child._tu = cursor._tu
            found.append(child)
        return onwards

    cindex.conf.lib.clang_visitChildren(cursor, cindex.callbacks["cursor_visit"](visit), None)
    return found


def children(cursor: Cursor, *kinds: Kind) -> list[Cursor]:
    return _visit(cursor, kinds, _CONTINUE)


def descendants(cursor: Cursor, *kinds: Kind) -> list[Cursor]:
    return _visit(cursor, kinds, _RECURSE)


def file_of(cursor: Cursor) -> str:
    """For what a macro made, the file that used the macro."""
    return name_of_file(cursor.location.file)


def name_of_file(file: cindex.File | None) -> str:
    return key_of(text("clang_getFileName", (cindex.c_object_p,), file.obj)) if file else ""


def is_users(tree: Tree, cursor: Cursor) -> bool:
    return file_of(cursor) in tree.texts


def declarations(tree: Tree, scope: Cursor | None = None) -> Iterator[Cursor]:
    """What the user's files declare outside all functions and classes."""
    is_in_system_header = function("clang_Location_isInSystemHeader", ctypes.c_int, cindex.SourceLocation)
    for child in children(scope or tree.unit.cursor):
        if not is_in_system_header(child.location) and file_of(child) in tree.texts:
            yield from declarations(tree, child) if is_a(child, *SCOPES) else [child]


def span_of(cursor: Cursor) -> Span:
    return Span(file_of(cursor), cursor.location.line, cursor.location.column, len(cursor.spelling))


def text_between(tree: Tree, cursor: Cursor, start: int, end: int) -> str:
    return os.fsdecode(tree.texts.get(file_of(cursor), b"")[start:end])


def written(tree: Tree, cursor: Cursor) -> str:
    """Its text in the user's file. For what a macro made, that is the use of the macro."""
    return text_between(tree, cursor, cursor.extent.start.offset, cursor.extent.end.offset)


def is_from_macro(tree: Tree, cursor: Cursor) -> bool:
    start, name = cursor.location.offset, str(cursor.spelling)
    return text_between(tree, cursor, start, start + len(name.encode())) != name


def is_invalid(cursor: Cursor) -> bool:
    """Clang then gives it the type int, whatever was written."""
    return bool(function("clang_isInvalidDeclaration", ctypes.c_uint, Cursor)(cursor))


def related(question: str, cursor: Cursor) -> Cursor | None:
    found = function(question, Cursor, Cursor)(cursor)
    found._tu = cursor._tu
    return None if is_a(found, Kind.INVALID_FILE) else found


def initialiser_of(variable: Cursor) -> Cursor | None:
    """A default constructor is none."""
    given = related("clang_Cursor_getVarDeclInitializer", variable)
    return None if given is None or (is_a(given, Kind.CALL_EXPR) and not children(given)) else given


def marks(cursor: Cursor) -> list[str]:
    """The qualifiers that the headers in templates/front have turned into annotations."""
    return [one.spelling for one in children(cursor, Kind.ANNOTATE_ATTR)]


def scope_of(cursor: Cursor) -> tuple[str, ...]:
    """The namespaces and classes around it, outermost first. An unnamed namespace is the empty name."""
    parent = cursor.semantic_parent
    if parent is None or parent.semantic_parent is None:
        return ()
    return (
        *scope_of(parent),
        *([] if is_a(parent, Kind.LINKAGE_SPEC, Kind.UNEXPOSED_DECL) else [parent.spelling]),
    )


def qualified_name(cursor: Cursor) -> str:
    return "::".join(filter(None, (*scope_of(cursor), cursor.spelling)))


def integer_value(cursor: Cursor) -> int | None:
    """Of a constant expression, or of a variable that has one for its value."""
    result = function("clang_Cursor_Evaluate", ctypes.c_void_p, Cursor)(cursor)
    if not result:
        return None
    is_integer = (
        function("clang_EvalResult_getKind", ctypes.c_int, ctypes.c_void_p)(result) == _INTEGER_RESULT
    )
    value = (
        function("clang_EvalResult_getAsLongLong", ctypes.c_longlong, ctypes.c_void_p)(result)
        if is_integer
        else None
    )
    function("clang_EvalResult_dispose", None, ctypes.c_void_p)(result)
    return value


def printed(cursor: Cursor) -> str:
    """A declaration as clang understood it, with macros expanded and template arguments in place."""
    return text("clang_getCursorPrettyPrinted", (Cursor, ctypes.c_void_p), cursor, None)


def references(cursor: Cursor) -> list[Cursor]:
    """The declarations that its expressions name, each once."""
    uses = descendants(cursor, Kind.DECL_REF_EXPR, Kind.MEMBER_REF_EXPR, Kind.CALL_EXPR)
    named = [target for use in uses if (target := use.referenced) is not None]
    # Where an argument has an error, clang leaves open which overload is called.
    for use in descendants(cursor, Kind.OVERLOADED_DECL_REF):
        count = cindex.conf.lib.clang_getNumOverloadedDecls(use)
        named += [cindex.conf.lib.clang_getOverloadedDecl(use, index) for index in range(count)]
    return list({target.hash: target for target in named}.values())


def reached(tree: Tree, starts: list[Cursor]) -> dict[int, tuple[Cursor, list[Cursor]]]:
    """The user's functions that the starts can call, themselves first, with their `references`, by hash."""
    found: dict[int, tuple[Cursor, list[Cursor]]] = {}
    waiting = list(starts)
    for named in waiting:
        own = named.get_definition() or named
        if own.hash not in found and is_users(tree, own):
            found[own.hash] = own, (targets := references(own))
            waiting += [one for one in targets if is_a(one, *CALLABLES, Kind.FUNCTION_TEMPLATE)]
    return found
