"""Binary floating-point formats, and exact conversion between their bits and Python's floats."""

import math
from functools import cached_property

from kbuild.core.records import frozen


@frozen
class FloatFormat:
    """IEEE 754's layout, with subnormals. An encoding's `magnitude` is its bits without the sign."""

    exponent_bits: int
    mantissa_bits: int
    has_infinity: bool = True
    """If not, the top exponent holds numbers too, and the only NaN is the magnitude of all ones."""

    @cached_property
    def sign_bit(self) -> int:
        return 1 << (self.exponent_bits + self.mantissa_bits)

    @cached_property
    def min_exponent(self) -> int:
        """Of a normal number."""
        return 2 - (1 << (self.exponent_bits - 1))

    @cached_property
    def overflow(self) -> int:
        """The magnitude after the largest number's, which overflow gives: infinity, or else NaN."""
        return self.sign_bit - (1 << self.mantissa_bits if self.has_infinity else 1)

    @cached_property
    def largest(self) -> float:
        return self.decode(self.overflow - 1)

    @cached_property
    def nan(self) -> int:
        return self.overflow | 1 << (self.mantissa_bits - 1)

    def encode(self, value: float) -> int:
        """Rounds to the nearest, with ties to even."""
        sign = self.sign_bit if math.copysign(1, value) < 0 else 0
        if not math.isfinite(value):
            return sign | (self.nan if math.isnan(value) else self.overflow)
        exponent = max(math.frexp(value)[1] - 1, self.min_exponent) if value else self.min_exponent
        # The leading 1 of a normal number, and any carry, add themselves to the exponent's field.
        significand = round(math.ldexp(abs(value), self.mantissa_bits - exponent))
        return sign | min(((exponent - self.min_exponent) << self.mantissa_bits) + significand, self.overflow)

    def decode(self, bits: int) -> float:
        magnitude = bits % self.sign_bit
        if magnitude < self.overflow:
            above = max((magnitude >> self.mantissa_bits) - 1, 0)
            significand = magnitude - (above << self.mantissa_bits)
            value = math.ldexp(significand, self.min_exponent + above - self.mantissa_bits)
        else:
            value = math.inf if self.has_infinity and magnitude == self.overflow else math.nan
        return -value if bits & self.sign_bit else value
