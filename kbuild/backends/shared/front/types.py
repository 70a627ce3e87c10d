"""Clang's types in kbuild's terms."""

import re

from clang.cindex import Type
from clang.cindex import TypeKind as Kind

_SIGNED = (Kind.CHAR_S, Kind.SCHAR, Kind.SHORT, Kind.INT, Kind.LONG, Kind.LONGLONG)
_UNSIGNED = (Kind.CHAR_U, Kind.UCHAR, Kind.USHORT, Kind.UINT, Kind.ULONG, Kind.ULONGLONG)
_BY_NAME = {
    **dict.fromkeys(("__half", "half", "_Float16", "__fp16"), "f16"),
    **dict.fromkeys(("__nv_bfloat16", "hip_bfloat16", "sycl::ext::oneapi::bfloat16", "kbuild_bf16"), "bf16"),
    **dict.fromkeys(("bool", "_Bool"), "bool"),
    "__nv_fp8_e4m3": "f8e4m3",
    "__nv_fp8_e5m2": "f8e5m2",
    "float": "f32",
    "double": "f64",
}
_NOT_THE_NAME = re.compile(r"\b(?:const|volatile|struct|__(?:private|local|global|constant|generic)) ?")


def is_a(type: Type, *kinds: Kind) -> bool:
    # `type.kind` raises for the kinds that the binding has no name for.
    return any(type.get_canonical()._kind_id == kind.value for kind in kinds)


def spelled(type: Type) -> str:
    """As source outside all namespaces can write it."""
    return str(type.get_canonical().spelling).replace("(anonymous namespace)::", "")


def name_of(type: Type) -> str:
    """Without qualifiers. A vector is known by its typedef alone."""
    return _NOT_THE_NAME.sub("", type.spelling if is_a(type, Kind.EXTVECTOR) else spelled(type)).strip()


def dtype_of(type: Type) -> str | None:
    type = type.get_canonical()
    if is_a(type, Kind.ENUM):
        return dtype_of(type.get_declaration().enum_type)
    if is_a(type, *_SIGNED, *_UNSIGNED):
        return f"{'i' if is_a(type, *_SIGNED) else 'u'}{8 * type.get_size()}"
    return _BY_NAME.get(name_of(type))


def is_complete(type: Type) -> bool:
    """Whether it has a size, which one that depends on a template's parameter has not."""
    return not is_a(type, Kind.UNEXPOSED, Kind.DEPENDENT, Kind.VOID, Kind.AUTO) and type.get_size() > 0


def pointee_of(type: Type) -> Type | None:
    """A parameter that is written as an array is a pointer too."""
    type = type.get_canonical()
    if is_a(type, Kind.CONSTANTARRAY, Kind.INCOMPLETEARRAY, Kind.VARIABLEARRAY):
        return type.get_array_element_type()
    return type.get_pointee() if is_a(type, Kind.POINTER) else None


def extents_of(type: Type) -> tuple[Type, tuple[int | None, ...]]:
    """An array's element and axes, with None for an axis of no fixed size. What is no array has no axes."""
    axes: list[int | None] = []
    while is_a(type, Kind.CONSTANTARRAY, Kind.INCOMPLETEARRAY, Kind.DEPENDENTSIZEDARRAY):
        is_plain = type._kind_id == type.get_canonical()._kind_id
        type = type if is_plain else type.get_canonical()
        axes.append(type.get_array_size() if is_a(type, Kind.CONSTANTARRAY) else None)
        type = type.get_array_element_type()
    return type, tuple(axes)
