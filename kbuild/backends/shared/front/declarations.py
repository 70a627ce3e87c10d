"""A function of the user's, as its declaration has it."""

import re
from collections.abc import Sequence

from clang.cindex import Cursor
from clang.cindex import CursorKind as Kind

from kbuild.backends.shared.front import cursors, directives, types
from kbuild.backends.shared.front.parsing import Tree
from kbuild.core.errors import Span
from kbuild.core.records import frozen

TEMPLATE_PARAMETERS = (
    *(Kind.TEMPLATE_TYPE_PARAMETER, Kind.TEMPLATE_NON_TYPE_PARAMETER, Kind.TEMPLATE_TEMPLATE_PARAMETER),
)
_DEFAULT = re.compile(r"(?<![=!<>])=(?!=)")


@frozen
class TemplateParameter:
    name: str
    is_type: bool
    """Or a template. Otherwise it is a value."""
    is_pack: bool
    default: str


@frozen
class Declaration:
    name: str
    scope: tuple[str, ...]
    span: Span
    template: tuple[TemplateParameter, ...]
    parameters: tuple[str, ...]
    """Each with its type and its name."""
    defaults: tuple[str, ...]
    """For each parameter, its default argument or nothing."""
    alignments: tuple[int, ...]
    """For each parameter, that of what it points to. It is 0 where that is not known."""
    marks: tuple[str, ...]
    has_c_linkage: bool
    is_definition: bool
    type: str

    def attribute(self, name: str) -> list[str] | None:
        return attribute_in(self.marks, name)

    def instantiated(self, text: str, given: list[str]) -> str:
        """Text from within the template, for use outside it."""
        known: dict[str, str] = {}

        def replaced(text: str) -> str:
            return re.sub(r"(?<![\w.])(?<!::)\w+", lambda word: known.get(word[0], word[0]), text)

        for index, parameter in enumerate(self.template):
            value = given[index] if index < len(given) else replaced(parameter.default)
            if value and not parameter.is_pack:
                known[parameter.name] = value if parameter.is_type else f"({value})"
        return replaced(text)


def attribute_in(marks: Sequence[str], name: str) -> list[str] | None:
    """Its arguments, as they are written."""
    found = next((mark for mark in marks if mark.startswith(f"{name}(")), None)
    return None if found is None else directives.arguments_at(found, len(name))[0]


def name_in(entry: str) -> str:
    """`scan`, in `ns::scan<T, 4>`."""
    return entry.partition("<")[0].rpartition("::")[2].strip()


def scope_in(entry: str) -> list[str]:
    return re.findall(r"(\w+)\s*::", entry.partition("<")[0])


def template_arguments_in(entry: str) -> list[str]:
    return directives.arguments_at(f"({entry.partition('<')[2].rpartition('>')[0]})", 0)[0]


def functions_of(tree: Tree) -> list[Cursor]:
    """Each once, by its definition if it has one. A specialisation counts as its template."""
    found: dict[str, Cursor] = {}
    for cursor in cursors.declarations(tree):
        if cursors.is_a(cursor, *cursors.FUNCTIONS) and template_of(cursor) is None:
            key = cursor.get_usr() or str(cursor.hash)
            found[key] = cursor if key not in found or cursor.is_definition() else found[key]
    return list(found.values())


def template_of(function: Cursor) -> Cursor | None:
    """The template that it is an instance of."""
    found = cursors.related("clang_getSpecializedCursorTemplate", function)
    return found and (found.get_definition() or found)


def parameters_of(function: Cursor) -> list[Cursor]:
    return cursors.children(function, Kind.PARM_DECL)


def _split(tree: Tree, parameter: Cursor) -> tuple[str, str]:
    """What declares a parameter, and its default."""
    is_written = not cursors.is_from_macro(tree, parameter)
    text = cursors.written(tree, parameter) if is_written else cursors.printed(parameter)
    declared, *default = _DEFAULT.split(" ".join(directives.code_of(text).split()), maxsplit=1)
    return declared.strip(), "".join(default).strip()


def _template_parameter(tree: Tree, cursor: Cursor) -> TemplateParameter:
    declared, default = _split(tree, cursor)
    is_type = not cursors.is_a(cursor, Kind.TEMPLATE_NON_TYPE_PARAMETER)
    return TemplateParameter(cursor.spelling, is_type, "..." in declared.rpartition(">")[2], default)


def _alignment(parameter: Cursor) -> int:
    pointee = types.pointee_of(parameter.type)
    return 0 if pointee is None or not types.is_complete(pointee) else max(pointee.get_align(), 0)


def describe(tree: Tree, function: Cursor) -> Declaration:
    """For an instance of a template, the text is the template's and the types are its own."""
    written = template_of(function) or function
    parameters = parameters_of(written)
    texts = [_split(tree, parameter) for parameter in parameters]
    # A default, like an attribute, may stand on an earlier declaration alone.
    earlier = [_split(tree, parameter)[1] for parameter in parameters_of(written.canonical)]
    return Declaration(
        name=function.spelling,
        scope=tuple(filter(None, cursors.scope_of(written))),
        span=cursors.span_of(written),
        template=tuple(
            _template_parameter(tree, one) for one in cursors.children(written, *TEMPLATE_PARAMETERS)
        ),
        parameters=tuple(
            " ".join([*(f"[[{mark}]]" for mark in cursors.marks(one)), text])
            for one, (text, _) in zip(parameters, texts, strict=True)
        ),
        defaults=tuple(own or other for (_, own), other in zip(texts, earlier, strict=False)),
        alignments=tuple(map(_alignment, parameters_of(function))),
        marks=tuple(dict.fromkeys([*cursors.marks(written), *cursors.marks(written.canonical)])),
        has_c_linkage=cursors.is_a(written.canonical.lexical_parent, Kind.LINKAGE_SPEC, Kind.UNEXPOSED_DECL),
        is_definition=bool(written.is_definition()),
        type=types.spelled(function.type),
    )
