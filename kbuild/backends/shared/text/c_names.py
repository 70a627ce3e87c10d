"""The keywords of C-like languages, and their names of the dtypes."""

from kbuild.core.dtypes import DTYPES

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t
    class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    decltype default delete do double dynamic_cast else enum explicit export extern false float for friend
    goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private
    protected public register reinterpret_cast requires restrict return short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true try typedef typeid typename
    typeof typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq
"""
KEYWORDS = frozenset(_KEYWORDS.split())


def _complete(names: dict[str, str]) -> dict[str, str]:
    """A dtype that has no name is held as its bits, which needs no extension or header."""
    return {name: names.get(name) or names[dtype.storage.name] for name, dtype in DTYPES.items()}


def _integers(*names: str) -> dict[str, str]:
    return dict(zip(("i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"), names, strict=True))


_FLOATS = {"f32": "float", "f64": "double"}
_C_INTEGERS = _integers(
    *("signed char", "unsigned char", "short", "unsigned short"),
    *("int", "unsigned", "long long", "unsigned long long"),
)
C_TYPES = _complete(_FLOATS | _C_INTEGERS | {"bool": "bool"})
# The languages that descend from OpenCL C, whose bool has no fixed size.
NUMBER_TYPES = _complete(
    _FLOATS | _integers("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong")
)
