"""The element types."""

import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np

Number = int | float


@dataclass(frozen=True)
class DType:
    name: str
    kind: Literal["float", "signed", "unsigned"]
    size_bytes: int
    numpy_name: str
    struct_code: str
    """How `struct` packs what `to_storage` returns. 16-bit floats travel as their bits."""

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def accumulator(self) -> "DType":
        """The type that source sees as `ACC`."""
        return DTYPES["f32"] if self.is_float and self.size_bytes == 2 else self

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        bits = 8 * self.size_bytes
        return (0, 2**bits - 1) if self.kind == "unsigned" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)

    def numpy(self) -> "np.dtype[Any]":
        import numpy as np

        if self.name == "bf16":
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)  # type: ignore[no-any-return]
        return np.dtype(self.numpy_name)

    def convert(self, value: Number) -> Number:
        """What a C cast to this type gives: floats round to nearest, integers truncate and wrap."""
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
    bits = int.from_bytes(DTYPES["f32"].to_bytes(value), "little")
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("f16", "float", 2, "float16", "H"),
        DType("bf16", "float", 2, "bfloat16", "H"),
        DType("f32", "float", 4, "float32", "f"),
        DType("f64", "float", 8, "float64", "d"),
        DType("i8", "signed", 1, "int8", "b"),
        DType("u8", "unsigned", 1, "uint8", "B"),
        DType("i16", "signed", 2, "int16", "h"),
        DType("u16", "unsigned", 2, "uint16", "H"),
        DType("i32", "signed", 4, "int32", "i"),
        DType("u32", "unsigned", 4, "uint32", "I"),
        DType("i64", "signed", 8, "int64", "q"),
        DType("u64", "unsigned", 8, "uint64", "Q"),
    )
}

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
