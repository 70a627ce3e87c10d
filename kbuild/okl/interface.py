"""What a file's kernels take, for when there is no spec yet to match them to."""

from typing import NamedTuple

from kbuild import ir
from kbuild.core.errors import SourceError
from kbuild.core.instance import Instance
from kbuild.core.sources import Sources
from kbuild.ir.program import Machine
from kbuild.okl import ctype, declarations, syntax, translation
from kbuild.okl.context import Context


class Declared(NamedTuple):
    """A parameter, or one number of a struct or vector that is passed by value."""

    path: tuple[str, ...]
    """The parameter's name, then those of the members that lead to the number."""
    type: ir.Type
    type_name: str = ""
    """The typedef that it is declared by."""
    is_array: bool = False
    is_const: bool = False


def kernel_names(path: str, text: str, instance: Instance, sources: Sources) -> list[str]:
    tokens = translation.tokens_of(path, text, instance, Machine(), sources)
    return translation.parser_of(path, tokens, instance).kernel_names()


def parameters(path: str, text: str, entry: str, instance: Instance, sources: Sources) -> list[Declared]:
    """Of `instance`, only the types, macros and include folders count. Raises `SourceError`."""
    tokens = translation.tokens_of(path, text, instance, Machine(), sources)
    unit = translation.parser_of(path, tokens, instance).unit(entry)
    ctx = translation.file_context(unit, instance, Machine(), ir.F64)
    function, ctx.scope = translation.entry_of(ctx.scope, unit, entry, path)
    return [one for param in function.params for one in _declared(ctx, *param)]


def _declared(ctx: Context, specifiers: syntax.Specifiers, declarator: syntax.Declarator) -> list[Declared]:
    name, span, steps = declarator.name, declarator.span, [step.op for step in declarator.derivations]
    if not name:
        raise SourceError("this parameter needs a name, for a spec to match it by", span)
    type_name = specifiers.base.text if isinstance(specifiers.base, syntax.Name) else ""
    type = declarations.parameter_type(ctx, specifiers, declarator).type
    if not isinstance(type, ctype.PointerTo):
        return _fields((name,), type, type_name, declarator)
    if steps == ["&"] and type.is_const and isinstance(type.target, ir.Type):
        return [Declared((name,), type.target, type_name)]
    scalars = [ir.U8] if type.target == ctype.VOID else list(ctype.layout(type.target))
    if len(scalars) > 1 or ctype.holds_pointer(type.target):
        raise SourceError(
            f"'{name}' is {ctype.describe(type)}, but a spec's array holds one type of number", span
        )
    return [Declared((name,), scalars[0], type_name, is_array=True, is_const=type.is_const)]


def _fields(
    path: tuple[str, ...], type: ctype.Object, type_name: str, declarator: syntax.Declarator
) -> list[Declared]:
    if isinstance(type, ir.Type):
        return [Declared(path, type, type_name)]
    if isinstance(type, ctype.StoredPointer) or (isinstance(type, ctype.Struct) and type.is_union):
        raise SourceError(
            f"'{path[0]}' holds a pointer or a union, which a spec cannot give", declarator.span
        )
    if isinstance(type, ctype.Struct):
        members = {name: field.type for name, field in type.fields.items()}
    elif isinstance(type, ctype.Vector) and type.lanes <= len("xyzw"):
        members = dict.fromkeys("xyzw"[: type.lanes], type.element)
    else:
        count = type.lanes if isinstance(type, ctype.Vector) else type.length or 0
        members = {f"e{position}": type.element for position in range(count)}
    return [one for name, part in members.items() for one in _fields((*path, name), part, "", declarator)]
