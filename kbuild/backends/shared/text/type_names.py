"""The names of the dtypes in C-like languages."""

from kbuild.core.dtypes import DTYPES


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
