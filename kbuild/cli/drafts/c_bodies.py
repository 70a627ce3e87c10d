"""What a kernel's body and its launches tell about its shapes and its group."""

import math
import re
from collections.abc import Iterator, Mapping

from clang.cindex import Cursor
from clang.cindex import CursorKind as Kind

from kbuild.backends.shared.front import cursors, directives
from kbuild.backends.shared.front.parsing import Tree

_CONFIGURE = ("cudaConfigureCall", "__cudaPushCallConfiguration")
_MAX_GROUP_THREADS = 1024


def _spaced(text: str) -> str:
    return " ".join(re.findall(r"\d[\w.]*|\w+|::|->|\+\+|--|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|\S", text))


def tokens_of(tree: Tree, kernel: Cursor, renamed: Mapping[str, str]) -> str:
    """With one space between them, and the value of each constant from outside in place of its name.

    `renamed` has the names of the spec, by what the body calls them.
    """
    is_written = not cursors.is_from_macro(tree, kernel)
    text = cursors.written(tree, kernel) if is_written else cursors.printed(kernel)
    body = _spaced(directives.code_of(text).partition("{")[2])
    known = dict(renamed)
    for use in cursors.descendants(kernel, Kind.DECL_REF_EXPR) if is_written else ():
        is_outside = cursors.is_a(use.referenced, Kind.VAR_DECL) and use.referenced.semantic_parent != kernel
        name = _spaced(cursors.written(tree, use))
        if is_outside and re.fullmatch(r"\w+( :: \w+)*", name) and (value := _integer(use)):
            known.setdefault(name, str(value))
    names = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    return (
        re.sub(rf"(?<!\. )(?<!:: )(?<!\w)(?:{names})(?!\w)", lambda name: known[name[0]], body)
        if known
        else body
    )


def _integer(expression: Cursor) -> int | None:
    """A variable that is not constant counts as its first value."""
    uses = cursors.descendants(expression, Kind.DECL_REF_EXPR) or [expression]
    is_name = len(uses) == 1 and uses[0].extent == expression.extent
    if is_name and cursors.is_a(uses[0].referenced, Kind.VAR_DECL):
        return cursors.integer_value(uses[0].referenced)
    return cursors.integer_value(expression)


def _dimensions(expression: Cursor) -> tuple[int, ...] | None:
    """Of a `dim3`, if they are known."""
    for node in [expression, *cursors.descendants(expression)]:
        if cursors.is_a(node, Kind.CALL_EXPR) and node.spelling == "dim3" and node.referenced is not None:
            if len(node.referenced.type.argument_types()) == 1:  # a copy
                continue
            sizes = [_integer(one) for one in cursors.children(node) if not cursors.is_a(one, Kind.TYPE_REF)]
            while sizes[1:] and sizes[-1] == 1:
                sizes.pop()
            return tuple(filter(None, sizes)) if sizes and all(sizes) else None
        if cursors.is_a(node, Kind.DECL_REF_EXPR) and cursors.is_a(node.referenced, Kind.VAR_DECL):
            given = cursors.initialiser_of(node.referenced)
            return (
                _dimensions(given)
                if given is not None and given.extent.end.offset < node.extent.start.offset
                else None
            )
    return None


def launched_groups(tree: Tree) -> Iterator[tuple[str, tuple[int, ...]]]:
    """A kernel's name and its group, for each launch outside templates whose group is a constant."""
    for function in cursors.declarations(tree):
        for call in (
            cursors.descendants(function, Kind.CALL_EXPR)
            if cursors.is_a(function, Kind.FUNCTION_DECL)
            else ()
        ):
            settings = [one for one in cursors.children(call, Kind.CALL_EXPR) if one.spelling in _CONFIGURE]
            arguments = list(settings[0].get_arguments()) if settings else []
            if len(arguments) > 1 and (group := _dimensions(arguments[1])) and is_group(group):
                yield call.spelling, group


def is_group(sizes: tuple[int, ...]) -> bool:
    return 0 < len(sizes) <= 3 and min(sizes) > 0 and math.prod(sizes) <= _MAX_GROUP_THREADS
