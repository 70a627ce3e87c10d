"""The element types."""

import struct
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np

Number = int | float
# Anything narrower is widened before arithmetic, as in C.
ARITHMETIC_BITS = 32


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """A type of number, or a vector of such. There is one instance of each."""

    name: str
    kind: Literal["float", "signed", "unsigned", "bool", "opaque"]
    bits: int
    """Of one lane."""
    numpy_name: str = ""
    struct_code: str = ""
    """How `struct` packs what `to_storage` returns. Narrow floats travel as their bits."""
    lanes: int = 1

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return _vector, (self.element.name, self.lanes)

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def is_signed(self) -> bool:
        return self.kind == "signed"

    @property
    def is_unsigned(self) -> bool:
        return self.kind == "unsigned"

    @property
    def is_narrow_float(self) -> bool:
        """Whether it is a float that is only stored, and converted to f32 for arithmetic."""
        return self.is_float and self.bits < ARITHMETIC_BITS

    @cached_property
    def size_bytes(self) -> int:
        return self.bits * self.lanes // 8

    @property
    def element(self) -> "DType":
        return DTYPES[self.name.partition("x")[0]] if self.lanes > 1 else self

    def vector(self, lanes: int) -> "DType":
        return _vector(self.element.name, lanes)

    @cached_property
    def promoted(self) -> "DType":
        """The type that C does arithmetic on it in."""
        return self if self.bits >= ARITHMETIC_BITS else F32 if self.is_float else I32

    @property
    def unsigned(self) -> "DType":
        """The unsigned integer with as many bits."""
        return DTYPES[f"u{self.bits}"]

    @property
    def accumulator(self) -> "DType":
        """The type that source sees as `ACC`."""
        return self.promoted if self.is_float else self

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type or of bool."""
        if self.is_signed:
            return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1
        return 0, 1 if self.kind == "bool" else 2**self.bits - 1

    def numpy(self) -> "np.dtype[Any]":
        import numpy as np

        if self.name == "bf16":
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)  # type: ignore[no-any-return]
        return np.dtype(self.numpy_name)

    def convert(self, value: Number) -> Number:
        """What a C cast to this type gives: floats round to nearest, integers truncate and wrap."""
        if self.kind == "bool":
            return int(value != 0)
        if not self.is_float:
            low, high = self.limits
            return (int(value) - low) % (high - low + 1) + low
        if self.name == "f64":
            return float(value)
        if self.name == "bf16":
            return float(struct.unpack("<f", struct.pack("<I", _bf16_bits(value) << 16))[0])
        code = "<e" if self.name == "f16" else "<f"
        try:
            return float(struct.unpack(code, struct.pack(code, float(value)))[0])
        except OverflowError:
            return float("inf") if value > 0 else float("-inf")

    def to_storage(self, value: Number) -> Number:
        """The value to pack with `struct_code`."""
        if self.name == "bf16":
            return _bf16_bits(value)
        if self.name == "f16":
            return int.from_bytes(struct.pack("<e", self.convert(value)), "little")
        return self.convert(value)

    def to_bytes(self, value: Number) -> bytes:
        return struct.pack(f"<{self.struct_code}", self.to_storage(value))


def _bf16_bits(value: Number) -> int:
    if value != value:
        return 0x7FC0
    bits = int.from_bytes(F32.to_bytes(value), "little")
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


@cache
def _vector(element: str, lanes: int) -> DType:
    dtype = DTYPES[element]
    return dtype if lanes == 1 else replace(dtype, name=f"{element}x{lanes}", lanes=lanes)


F16 = DType("f16", "float", 16, "float16", "H")
BF16 = DType("bf16", "float", 16, "bfloat16", "H")
F32 = DType("f32", "float", 32, "float32", "f")
F64 = DType("f64", "float", 64, "float64", "d")
I8 = DType("i8", "signed", 8, "int8", "b")
U8 = DType("u8", "unsigned", 8, "uint8", "B")
I16 = DType("i16", "signed", 16, "int16", "h")
U16 = DType("u16", "unsigned", 16, "uint16", "H")
I32 = DType("i32", "signed", 32, "int32", "i")
U32 = DType("u32", "unsigned", 32, "uint32", "I")
I64 = DType("i64", "signed", 64, "int64", "q")
U64 = DType("u64", "unsigned", 64, "uint64", "Q")
BOOL = DType("bool", "bool", 8, "bool", "?")
DTYPES = {dtype.name: dtype for dtype in (F16, BF16, F32, F64, I8, U8, I16, U16, I32, U32, I64, U64, BOOL)}

SPELLINGS = {
    **{name: name for name in DTYPES},
    **{dtype.numpy_name: dtype.name for dtype in DTYPES.values()},
    "half": "f16",
    "fp16": "f16",
    "__half": "f16",
    "bfloat": "bf16",
    "__nv_bfloat16": "bf16",
    "float": "f32",
    "fp32": "f32",
    "double": "f64",
    "fp64": "f64",
    "int": "i32",
    "uint": "u32",
}


def canonical_dtype(spelling: str) -> str | None:
    """kbuild's name for `f16`, `Float16`, `half`, `fp16`, `int32_t` and the like."""
    return SPELLINGS.get(spelling.lower().removesuffix("_t"))


def with_accumulator(dtypes: dict[str, str]) -> dict[str, str]:
    """A variant's dtype names, and `ACC` where it has a `T`."""
    return dtypes | ({"ACC": DTYPES[dtypes["T"]].accumulator.name} if "T" in dtypes else {})
