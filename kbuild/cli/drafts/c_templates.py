"""Chooses the arguments of a kernel's template: those that the file itself uses, or else a guess."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from clang.cindex import Cursor, TypeKind
from clang.cindex import CursorKind as Kind

from kbuild.backends.shared.front import cursors, declarations, parsing, types
from kbuild.backends.shared.front.parsing import Tree
from kbuild.core.records import frozen

# CUB's collectives give wrong results in a group of another size than they were told.
_CUB_GROUP_SIZE = re.compile(r"\bBlock[A-Z]\w+\s*<[\w:\s]+,\s*(\w+)\s*[,>]")
_GROUP_SIZE_NAME = re.compile(r"k?(block_?(size|dim)|(block|num|n)?_?threads(_?per_?block)?)", re.IGNORECASE)
# A usual tile, and any group may have this many threads. Then what a `static_assert` may ask for instead.
_NUMBERS = ("32", "4", "128", "1")
_INNER_TILES = ("4", "1")
_GROUP_SIZE = "256"
_INDEX_NAME = re.compile(r"idx|index|offset|size|int", re.IGNORECASE)
_TRIED = 12
_NAME = "kbuild_candidate"
# What clang says of an instance that no compiler would take. Other errors may come of headers that it lacks.
_UNFIT = re.compile(
    r"static assertion failed|type '.*' cannot be used prior|member reference base type|called object type"
    r"|implicit instantiation of undefined|invalid operands to binary expression \((?:'[a-z ]+'(?: and )?)+\)"
    r"|array subscript is not an integer|zero-length array|.*negative size|division by zero"
)


@frozen
class Instance:
    arguments: tuple[str, ...]
    is_guess: bool
    function: Cursor | None = None
    """In the tree that `resolve` made."""
    bound: int | None = None
    """The group size that CUB is told, or else the first number of its `__launch_bounds__`."""


def required_group(tree: Tree, kernel: Cursor) -> list[str]:
    return _CUB_GROUP_SIZE.findall(cursors.written(tree, kernel))[:1]


def _bound_of(tree: Tree, kernel: Cursor) -> list[str]:
    stated = declarations.attribute_in(cursors.marks(kernel), "__launch_bounds__") or []
    return required_group(tree, kernel) or stated[:1]


def is_group_size(tree: Tree, kernel: Cursor, name: str) -> bool:
    if name in _bound_of(tree, kernel):
        return True
    # A square tile's side often has such a name too.
    as_side = rf"(?:\b{re.escape(name)}\s*(?:\*|\]\s*\[)|threadIdx\.x\s*[/%])\s*{re.escape(name)}\b"
    return bool(_GROUP_SIZE_NAME.fullmatch(name)) and not re.search(as_side, cursors.written(tree, kernel))


def used_instances(tree: Tree, kernel: Cursor, code: str) -> list[tuple[str, ...]]:
    """Those with the most floats come first. `code` is searched for explicit instantiations."""
    name = re.escape(kernel.spelling)
    explicit = re.findall(rf"\btemplate\b(?:\s*<\s*>)?[^<;{{}}]*\b({name}\s*<[^;{{}}()]*>)\s*\(", code)
    used = (text for text in (*tree.used_kernels(), *explicit) if re.match(rf"{name}\s*<", text))
    found = (declarations.template_arguments_in(text.replace("(anonymous namespace)::", "")) for text in used)
    return sorted(dict.fromkeys(map(tuple, found)), key=lambda one: -one.count("float"))


def _values(tree: Tree, kernel: Cursor, parameter: Cursor, outermost: Sequence[Cursor]) -> list[str]:
    """What a parameter with no default might be, likeliest first."""
    if cursors.is_a(parameter, Kind.TEMPLATE_TYPE_PARAMETER):
        numbers = ["int", "float"] if _INDEX_NAME.search(parameter.spelling) else ["float", "int"]
        structs = (one for one in outermost if cursors.is_a(one, Kind.STRUCT_DECL, Kind.CLASS_DECL))
        own = [
            cursors.qualified_name(one)
            for one in structs
            if cursors.file_of(one) == cursors.file_of(parameter)
        ]
        return [*numbers, *dict.fromkeys(own)]
    if cursors.is_a(parameter, Kind.TEMPLATE_TEMPLATE_PARAMETER):
        return [cursors.qualified_name(one) for one in outermost if cursors.is_a(one, Kind.CLASS_TEMPLATE)]
    type = parameter.type.get_canonical()
    if types.is_a(type, TypeKind.ENUM):
        return [
            cursors.qualified_name(one)
            for one in cursors.children(type.get_declaration(), Kind.ENUM_CONSTANT_DECL)
        ]
    if (signature := types.pointee_of(type)) is not None:
        functions = (
            one
            for one in outermost
            if cursors.is_a(one, Kind.FUNCTION_DECL) and "device" in cursors.marks(one)
        )
        fitting = (one for one in functions if one.type.get_canonical() == signature.get_canonical())
        nearest = sorted(fitting, key=lambda one: cursors.file_of(one) != cursors.file_of(parameter))
        return [f"&{cursors.qualified_name(one)}" for one in nearest]
    if types.is_a(type, TypeKind.BOOL):
        return ["false", "true"]
    return [*[_GROUP_SIZE] * is_group_size(tree, kernel, parameter.spelling), *_NUMBERS]


def guessed_instances(tree: Tree, kernel: Cursor) -> Iterator[tuple[str, ...]]:
    declaration, outermost = declarations.describe(tree, kernel), list(cursors.declarations(tree))
    pairs = zip(
        declaration.template, cursors.children(kernel, *declarations.TEMPLATE_PARAMETERS), strict=True
    )
    # One with no name only enables the template, and a pack may be empty.
    choices = [
        [one.default] if one.default else _values(tree, kernel, cursor, outermost)
        for one, cursor in pairs
        if not one.is_pack and (one.name or not one.default)
    ]
    if not all(choices):
        return
    first = [values[0] for values in choices]
    together = (
        [values[min(n, len(values) - 1)] if values[0] in _NUMBERS else values[0] for values in choices]
        for n in range(len(_NUMBERS))
    )
    alone = (
        [*first[:index], values[n], *first[index + 1 :]]
        for n in range(1, _TRIED)
        for index, values in enumerate(choices)
        if n < len(values)
    )
    # Nested tiles are listed from the largest down, and each has to divide the one before.
    numbers = [index for index, values in enumerate(choices) if values[0] in _NUMBERS]
    tapering = (
        [small if index in numbers[count:] else value for index, value in enumerate(first)]
        for small in _INNER_TILES
        for count in range(len(numbers) - 1, 0, -1)
    )
    tried = [*itertools.islice(dict.fromkeys(map(tuple, (*together, *alone))), _TRIED)]
    for arguments in dict.fromkeys((*tried, *itertools.islice(map(tuple, tapering), 2 * _TRIED))):
        given: list[str] = []
        for text in arguments:  # a default may name an earlier parameter
            given.append(
                re.sub(r"\((\w+)\)$", r"\1", own)
                if (own := declaration.instantiated(text, given)).startswith("(") and text.isidentifier()
                else own
            )
        yield tuple(given)


def _completed(tree: Tree, used: tuple[str, ...]) -> tuple[str, ...]:
    """Where an argument is an instance of a function's template, clang prints only the template's name."""
    templates = (one for one in cursors.declarations(tree) if cursors.is_a(one, Kind.FUNCTION_TEMPLATE))
    named = {f"&{cursors.qualified_name(one)}": one for one in templates}
    guesses = (next(guessed_instances(tree, named[text]), ()) if text in named else () for text in used)
    return tuple(
        f"{text}<{', '.join(own)}>" if own else text for text, own in zip(used, guesses, strict=True)
    )


def _candidates(tree: Tree, kernel: Cursor, code: str) -> list[Instance]:
    used = used_instances(tree, kernel, code)[:_TRIED]
    if not used:
        return [Instance(one, True) for one in guessed_instances(tree, kernel)]
    completed = (_completed(tree, one) for one in used if any(text.startswith("&") for text in one))
    guesses = [Instance(one, True) for one in completed if one not in used]
    return [*(Instance(one, False) for one in used), *guesses]


def resolve(
    tree: Tree, kernels: Sequence[Cursor], code: str, parse: Callable[[str], Tree]
) -> tuple[Tree, list[list[Instance]]]:
    """For each kernel, the instances that clang accepts. `parse` reads the file with more text after it."""
    lines: list[str] = []
    tried: list[tuple[int, Instance]] = []
    for index, kernel in enumerate(kernels):
        declaration = declarations.describe(tree, kernel)
        for one in _candidates(tree, kernel, code) if declaration.template else [Instance((), False)]:
            name, given = f"{_NAME}{len(lines)}", list(one.arguments)
            bound = [declaration.instantiated(text, given) for text in _bound_of(tree, kernel)]
            text = f"auto {name} = &{kernel.spelling}<{', '.join(given)}>;" if declaration.template else ""
            text += f" constexpr long {name}_bound = {bound[0]};" if bound else ""
            lines.append(
                f"namespace {'::'.join(declaration.scope)} {{ {text} }}"
                if declaration.scope and text
                else text
            )
            tried.append((index, one))
    probed = parse("\n".join(lines)) if any(lines) else tree
    made = {one.spelling: one for one in cursors.declarations(probed) if one.spelling.startswith(_NAME)}
    unfit, found = _unfit_lines(probed), [list[Instance]() for _ in kernels]
    for number, (index, one) in enumerate(tried):
        variable, bound_variable = made.get(f"{_NAME}{number}"), made.get(f"{_NAME}{number}_bound")
        function = kernels[index]
        if cursors.is_a(function, Kind.FUNCTION_TEMPLATE):
            named = (
                (use.referenced for use in cursors.descendants(variable, Kind.DECL_REF_EXPR))
                if variable
                else ()
            )
            function = next((own for own in named if own and own.spelling == function.spelling), None)
            if not cursors.is_a(function, Kind.FUNCTION_DECL) or (
                one.is_guess and variable and variable.location.line in unfit
            ):
                continue
        found[index].append(
            Instance(
                one.arguments,
                one.is_guess,
                function,
                bound_variable and cursors.integer_value(bound_variable),
            )
        )
    return probed, found


def _unfit_lines(tree: Tree) -> set[int]:
    """The lines of the file that led to such an error."""
    lines: set[int] = set()
    requests: list[int] = []
    for error in tree.unit.diagnostics:
        notes = [(parsing.message_of(note), note.location.line) for note in error.children]
        own = [line for text, line in notes if "requested here" in text]
        # Only the first error in an instance says where that was requested.
        requests = own or requests
        texts = (parsing.message_of(error), *(text for text, _ in notes))
        lines.update(requests if any(map(_UNFIT.match, texts)) else ())
    return lines
