"""Turns a kernel's parameters, and the constant memory that it reads, into a spec's arguments."""

from collections.abc import Iterator
from dataclasses import replace

from clang.cindex import Cursor, Type, TypeKind
from clang.cindex import CursorKind as Kind

from kbuild.backends.shared.front import cursors, types
from kbuild.cli.drafts.found import Parameter
from kbuild.core.dtypes import DTYPES
from kbuild.spec import limits

_HANDLES = ("TextureObject_t", "SurfaceObject_t", "CUtensorMap")
_CASTS = (Kind.CSTYLE_CAST_EXPR, Kind.CXX_STATIC_CAST_EXPR, Kind.CXX_REINTERPRET_CAST_EXPR)


class Undescribable(Exception):
    """No spec can describe the kernel. The text says why."""


def _members(type: Type) -> list[tuple[str, Type]]:
    """Of a struct, an array or a vector, in the order of their bytes."""
    type = type.get_canonical()
    if types.is_a(type, TypeKind.CONSTANTARRAY, TypeKind.EXTVECTOR):
        count, is_vector = type.element_count, types.is_a(type, TypeKind.EXTVECTOR)
        if count > limits.ITEMS:
            raise Undescribable(f"an array of {count:,} elements, and a spec lists at most {limits.ITEMS}")
        names = "xyzw" if is_vector and count <= 4 else [f"e{index}" for index in range(count)]
        return [(name, type.element_type) for name in names[:count]]
    declaration = type.get_declaration()
    if not types.is_a(type, TypeKind.RECORD) or not types.is_complete(type):
        raise Undescribable(f"a {type.spelling}")
    fields = list(type.get_fields())
    if cursors.is_a(declaration, Kind.UNION_DECL) or any(field.is_bitfield() for field in fields):
        raise Undescribable("a union or a bit field")
    bases = cursors.children(declaration, Kind.CXX_BASE_SPECIFIER)
    inherited = [member for base in bases for member in _members(base.type)]
    own = ((field.spelling, field.type) for field in fields)
    return [*inherited, *((name if name.isidentifier() else "unnamed", its) for name, its in own)]


def _dtypes_within(type: Type) -> set[str]:
    element = types.extents_of(type)[0]
    if types.is_a(element, TypeKind.POINTER):
        raise Undescribable("memory that holds pointers")
    if dtype := types.dtype_of(element):
        return {dtype}
    if types.is_a(element, TypeKind.EXTVECTOR):
        return _dtypes_within(element.get_canonical().element_type)
    if not types.is_a(element, TypeKind.RECORD) or not types.is_complete(element):
        raise Undescribable(f"a pointer to {element.spelling}")
    return {dtype for field in element.get_canonical().get_fields() for dtype in _dtypes_within(field.type)}


def _elements(type: Type) -> tuple[str, int]:
    """The dtype that memory of this type is drafted as, and how many of them. A mixed struct is its bytes."""
    found = _dtypes_within(type)
    dtype = found.pop() if len(found) == 1 else "u8"
    return dtype, max(1, type.get_size() // DTYPES[dtype].size_bytes)


def leaves(path: tuple[str, ...], type: Type) -> Iterator[Parameter]:
    """One for a number or a pointer, and one for each field of a struct or a vector."""
    own = Parameter("_".join(path), "u8", path=path if len(path) > 1 else ())
    is_field_array = len(path) > 1 and types.is_a(type, TypeKind.CONSTANTARRAY)
    if any(handle in type.spelling for handle in _HANDLES):
        raise Undescribable("a handle that only the host's code can make")
    if dtype := types.dtype_of(type):
        yield replace(own, dtype=dtype)
    elif (pointee := types.pointee_of(type)) is not None and not is_field_array:
        is_const = pointee.is_const_qualified() or types.spelled(type).startswith(("const ", "__constant "))
        is_void = types.is_a(pointee, TypeKind.VOID)
        dtype, lanes = ("u8", 1) if is_void else _elements(pointee)
        yield replace(
            own, dtype=dtype, is_array=True, is_const=is_const, lanes=lanes, is_type_guessed=is_void
        )
    elif members := _members(type):
        yield from (leaf for name, member in members for leaf in leaves((*path, name), member))
    elif len(path) == 1:  # a tag, which has one byte that means nothing
        yield Parameter(f"{path[0]}_unused", "u8", path=(*path, "unused"), value="0")
    else:
        raise Undescribable("a struct with an empty member")


def as_it_is_cast(function: Cursor, parameter: Cursor, drafted: Parameter) -> Parameter:
    """A `void *`, with the type that the body first casts it to."""
    for cast in cursors.descendants(function, *_CASTS):
        operands = cursors.descendants(cast, Kind.DECL_REF_EXPR)
        pointee = types.pointee_of(cast.type)
        is_known = pointee is not None and types.is_complete(pointee)
        if is_known and operands and operands[0].spelling == parameter.spelling:
            dtype, lanes = _elements(pointee)
            return replace(drafted, dtype=dtype, lanes=lanes)
    return drafted


def constant_of(variable: Cursor) -> Parameter | None:
    """None unless it is in constant memory, and waits for the host to fill it."""
    if "constant" not in cursors.marks(variable) or cursors.initialiser_of(variable):
        return None
    element, axes = types.extents_of(variable.type)
    if None in axes or cursors.is_invalid(variable):
        raise Undescribable(f"it reads '{variable.spelling}' from constant memory, whose size is not known")
    try:
        dtype, lanes = _elements(element)
    except Undescribable as error:
        raise Undescribable(f"it reads '{variable.spelling}' from constant {error}") from None
    shape = (*filter(None, axes), *[lanes] * (lanes > 1))
    return Parameter(variable.spelling, dtype, is_array=True, is_const=True, constant_shape=shape)
