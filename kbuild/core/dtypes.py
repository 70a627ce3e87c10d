"""The element types."""

import math
import struct
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal

from kbuild.core.float_formats import FloatFormat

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
    """Also its name in ml_dtypes, PyTorch and JAX."""
    struct_code: str = ""
    """How `struct` packs what `to_storage` returns. Narrow floats travel as their bits."""
    format: FloatFormat | None = None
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

    @cached_property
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
    def storage(self) -> "DType":
        """What holds its bits in a language that lacks it."""
        return self.unsigned if self.is_narrow_float or self.kind == "bool" else self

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

    def within(self, low: Number, high: Number) -> tuple[Number, Number] | None:
        """Its least and greatest value from `low` to `high`, if it has any there."""
        if self.format is None:
            least, most = self.limits
            low, high = math.ceil(min(max(low, least), most + 1)), math.floor(max(min(high, most), least - 1))
        else:
            low, high = -self._at_most(-low), self._at_most(high)
        return (low + 0, high) if low <= high else None

    def _at_most(self, bound: Number) -> Number:
        assert self.format is not None
        if bound >= self.format.largest:
            return bound if bound == math.inf and self.format.has_infinity else self.format.largest
        if bound < -self.format.largest:
            return -math.inf
        nearest = self.format.decode(bits := self.format.encode(bound))
        return nearest if nearest <= bound else self.format.decode(bits + (1 if bound < 0 else -1))

    @property
    def epsilon(self) -> float:
        """A float's unit in the last place at 1."""
        return 2.0**-self.format.mantissa_bits if self.format else 0.0

    def numpy(self) -> "np.dtype[Any]":
        import numpy as np

        if self.is_narrow_float and not hasattr(np, self.numpy_name):
            import ml_dtypes

            return np.dtype(getattr(ml_dtypes, self.numpy_name))  # type: ignore[no-any-return]
        return np.dtype(self.numpy_name)

    def convert(self, value: Number) -> Number:
        """What a C cast to this type gives: floats round to nearest, integers truncate and wrap."""
        if self.kind == "bool":
            return int(value != 0)
        if self.format is None:
            low, high = self.limits
            return (int(value) - low) % (high - low + 1) + low
        if self.is_narrow_float:
            return self.format.decode(self.format.encode(value))
        if self is F64:
            return float(value)
        try:
            return self.from_bytes(struct.pack(f"<{self.struct_code}", float(value)))
        except OverflowError:
            return float("inf") if value > 0 else float("-inf")

    def to_storage(self, value: Number) -> Number:
        """The value to pack with `struct_code`."""
        return self.format.encode(value) if self.format and self.is_narrow_float else self.convert(value)

    def to_bytes(self, value: Number) -> bytes:
        return struct.pack(f"<{self.struct_code}", self.to_storage(value))

    def from_bytes(self, data: bytes) -> Number:
        stored: int = struct.unpack(f"<{self.struct_code}", data)[0]
        return self.format.decode(stored) if self.format and self.is_narrow_float else stored


@cache
def _vector(element: str, lanes: int) -> DType:
    dtype = DTYPES[element]
    return dtype if lanes == 1 else replace(dtype, name=f"{element}x{lanes}", lanes=lanes)


F8E4M3 = DType("f8e4m3", "float", 8, "float8_e4m3fn", "B", FloatFormat(4, 3, has_infinity=False))
F8E5M2 = DType("f8e5m2", "float", 8, "float8_e5m2", "B", FloatFormat(5, 2))
F16 = DType("f16", "float", 16, "float16", "H", FloatFormat(5, 10))
BF16 = DType("bf16", "float", 16, "bfloat16", "H", FloatFormat(8, 7))
F32 = DType("f32", "float", 32, "float32", "f", FloatFormat(8, 23))
F64 = DType("f64", "float", 64, "float64", "d", FloatFormat(11, 52))
I8 = DType("i8", "signed", 8, "int8", "b")
U8 = DType("u8", "unsigned", 8, "uint8", "B")
I16 = DType("i16", "signed", 16, "int16", "h")
U16 = DType("u16", "unsigned", 16, "uint16", "H")
I32 = DType("i32", "signed", 32, "int32", "i")
U32 = DType("u32", "unsigned", 32, "uint32", "I")
I64 = DType("i64", "signed", 64, "int64", "q")
U64 = DType("u64", "unsigned", 64, "uint64", "Q")
BOOL = DType("bool", "bool", 8, "bool", "?")
DTYPES = {
    dtype.name: dtype
    for dtype in (F16, BF16, F32, F64, I8, U8, I16, U16, I32, U32, I64, U64, BOOL, F8E4M3, F8E5M2)
}

SPELLINGS = {
    **{name: name for name in DTYPES},
    **{dtype.numpy_name: dtype.name for dtype in DTYPES.values()},
    "half": "f16",
    "fp16": "f16",
    "__half": "f16",
    "bfloat": "bf16",
    "__nv_bfloat16": "bf16",
    "__nv_fp8_e4m3": "f8e4m3",
    "__nv_fp8_e5m2": "f8e5m2",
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
