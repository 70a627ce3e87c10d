"""The classes of hard input, and the values of each."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kbuild.core.dtypes import DTYPES, DType, Number
from kbuild.core.probing import EVERYWHERE, Domain
from kbuild.core.records import frozen
from kbuild.probe.inputs import SEED, in_domain, ordinary_values
from kbuild.probe.problems import Array, Problem
from kbuild.probe.wanted import is_not_finite

# Past where exp leaves an f32 and an f64, and where a sum of squares leaves an f16.
LARGE = (4.0, 2000.0)
# Past the whole numbers of an f32 and of an i32, though a product of four still fits an f32.
HUGE = (1e4, 3e9)
# Around the usual epsilon of a norm, and below where 1 + x is 1 in an f32.
SMALL, TINY = (1e-4, 1e-2), (1e-9, 1e-7)
# Whole numbers up to here are all tried, for the limits of 8-bit types. So are larger round ones.
COUNTED = 300
ROUND_NUMBERS = (0.25, 0.75, 448, 512, 1000, 1024, 4096, 10_000, 32_767, 32_768, 65_504)


@dataclass
class _Array:
    """One input, while its values are drawn. They are flat, and f64 for any float."""

    rng: np.random.Generator
    dtype: DType
    shape: tuple[int, ...]
    is_first: bool
    """Some draws are hard in the largest array alone, and leave weights and the like as they are."""
    landmarks: list[Number]
    """The scalars, and for integers the sizes, with which a kernel may compare an element."""

    @cached_property
    def count(self) -> int:
        return math.prod(self.shape)

    def ordinary(self, rng: np.random.Generator | None = None) -> Array:
        values = ordinary_values(rng or self.rng, self.dtype, self.count)
        return values if self.dtype.is_float else values.astype(self.dtype.numpy())

    def any_of(self, *values: Number) -> Array:
        """Each about as often as the others, as far as the dtype has them."""
        if self.dtype.is_float:
            own = np.array([one for one in values if not self.largest < abs(one) < math.inf], np.float64)
        else:
            low, high = self.dtype.limits
            whole = [int(one) for one in values if low <= one <= high and one == int(one)]
            own = np.array(whole or [1], self.dtype.numpy())
        return self.rng.permutation(np.resize(self.rng.permutation(own), self.count))

    def among_ordinary(self, values: Array, share: float, leading: int = 0) -> Array:
        """The `leading` elements all have the values."""
        is_chosen = (self.rng.random(self.count) < share) | (np.arange(self.count) < leading)
        return np.where(is_chosen, values, self.ordinary())

    def once(self, value: float) -> Array:
        values = self.ordinary()
        values[self.count // 3 :][:1] = value
        return values

    def magnitudes(self, low: float, high: float, signs: tuple[int, ...] = (-1, 1)) -> Array:
        """Evenly over the powers of two."""
        high = min(high, self.largest)
        low = min(low, high / 16)
        return low * (high / low) ** self.rng.random(self.count) * self.any_of(*signs)

    def tiny(self, low: float, high: float) -> Array:
        assert self.dtype.format is not None
        shift = max(1.0, self.dtype.format.decode(1) / low)
        return self.magnitudes(low * shift, min(high * shift, 1.0))

    def bits(self, most: int) -> Array:
        """Integers of each length up to so many bits."""
        low, high = self.dtype.limits
        values = self.rng.integers(low, high, self.count, self.dtype.numpy(), endpoint=True)
        return np.asarray(
            values >> self.rng.integers(self.dtype.bits - most, self.dtype.bits, self.count, values.dtype)
        )

    @property
    def largest(self) -> float:
        return self.dtype.format.largest if self.dtype.format else self.dtype.limits[1]

    @property
    def row(self) -> int:
        """The elements in its first row, if it has others."""
        return self.shape[-1] if self.shape and self.shape[-1] < self.count else 0


def _equal_to_others(one: _Array) -> Array:
    """Arrays agree with each other or with a scalar or a size, and the first row with itself."""
    values = one.ordinary(np.random.default_rng(SEED))
    if one.dtype.is_float:  # in sixteenths, or each rounding in the sum of that row would go the same way
        values = np.ceil(16 * values) / 16
    values = np.where(one.rng.random(one.count) < 0.25, one.any_of(*one.landmarks or [1]), values)
    values[: one.row] = values[:1]
    return values


def _halves(limit: int, *others: Number) -> Callable[[_Array], Array]:
    values = [half / 2 for half in range(-2 * limit, 2 * limit + 1)]
    return lambda one: one.any_of(*values, *others, *(-value for value in others))


def _subnormals(one: _Array) -> Array:
    """From the top of their range, where a reciprocal is still finite."""
    assert one.dtype.format is not None
    least_normal = 2.0**one.dtype.format.min_exponent
    return one.among_ordinary(
        one.rng.uniform(0.5, 1, one.count) * one.any_of(-1, 1) * least_normal, 0.5, one.row
    )


def _offset(one: _Array) -> Array:
    """The values' squares have no digits left for the variation."""
    assert one.dtype.format is not None
    return one.ordinary() + 1.5 * 2.0 ** (one.dtype.format.mantissa_bits // 2)


def _whole_range(one: _Array) -> Array:
    low, high = one.dtype.limits
    powers = [
        sign * (2**bits + step)
        for bits in (7, 8, 15, 16, 24, 31, 32, 53)
        for step in (-1, 0, 1)
        for sign in (1, -1)
    ]
    special = one.any_of(*[low, low + 1, -1, 0, 1, high - 1, high] * 8, *powers)
    anything = one.rng.integers(low, high, one.count, one.dtype.numpy(), endpoint=True)
    return np.choose(one.rng.integers(3, size=one.count), [special, anything, one.bits(one.dtype.bits)])


def _masked(one: _Array) -> Array:
    """As attention's masks are: the row starts with a long run of them, and every row keeps a number."""
    values = one.among_ordinary(one.any_of(-math.inf), 0.5, (one.row or one.count) * 3 // 4)
    last = slice((one.row or max(1, one.count)) - 1, None, one.row or None)
    values[last] = one.ordinary()[last]
    return values


def _first(draw: Callable[[_Array], Array]) -> Callable[[_Array], Array]:
    return lambda one: draw(one) if one.is_first else one.ordinary()


@frozen
class HardClass:
    name: str
    draws: tuple[Callable[[_Array], Array], ...] = ()
    suits: Callable[[DType], bool] = lambda dtype: dtype.is_float
    is_exact: bool = False
    """Whether its values fall right on a kernel's thresholds, where no rounding excuses the wrong side."""
    is_special: bool = False
    """Whether `fast_math` is excused from it."""
    is_undefined: Callable[[Array], Array] | None = is_not_finite
    """Which of the oracle's results only show that the input is out of its range, so that any will do."""
    spans_domain: bool = False


def _is_number(dtype: DType) -> bool:
    return dtype.kind != "bool"


def _has_infinity(dtype: DType) -> bool:
    return bool(dtype.format and dtype.format.has_infinity)


SUBNORMALS = HardClass("subnormals", (_subnormals,), is_special=True)
FINITE = (
    HardClass(
        "zeros",
        (
            lambda one: one.among_ordinary(one.any_of(0.0, -0.0), 0.5, one.row),
            _first(lambda one: one.any_of(0.0, -0.0)),
        ),
        _is_number,
        is_exact=True,
        is_undefined=None,
    ),
    HardClass(
        "ties",
        (lambda one: one.any_of(-1, 1, 2), _equal_to_others),
        _is_number,
        is_exact=True,
        is_undefined=None,
    ),
    HardClass("halves and whole numbers", (_halves(8), _halves(COUNTED, *ROUND_NUMBERS)), is_exact=True),
    HardClass(
        "large magnitudes",
        (
            _first(lambda one: one.magnitudes(*LARGE)),
            lambda one: one.magnitudes(LARGE[1] / 16, LARGE[1], (-1,)),
        ),
        spans_domain=True,
    ),
    HardClass("huge magnitudes", (_first(lambda one: one.magnitudes(*HUGE)),), spans_domain=True),
    HardClass("tiny magnitudes", (_first(lambda one: one.tiny(*SMALL)), lambda one: one.tiny(*TINY))),
    SUBNORMALS,
    HardClass("a large offset", (_offset,)),
    HardClass(
        "integers over their whole range",
        (_whole_range, lambda one: one.bits(one.dtype.bits * 3 // 4)),
        lambda dtype: dtype.is_integer,
        is_exact=True,
        spans_domain=True,
    ),
)
NON_FINITE = (
    HardClass(
        "infinities",
        (
            _first(_masked),
            lambda one: one.among_ordinary(one.any_of(-math.inf, math.inf), 1 / 16),
            _first(lambda one: one.once(math.inf)),
            _first(lambda one: one.among_ordinary(one.any_of(-math.inf), 0, one.row or one.count)),
        ),
        _has_infinity,
        is_special=True,
        is_undefined=np.isnan,  # another form of the same formula may not meet inf - inf
    ),
    HardClass(
        "NaN",
        (
            _first(lambda one: one.once(math.nan)),
            lambda one: one.among_ordinary(one.any_of(math.nan), 1 / 16),
        ),
        is_special=True,
        is_undefined=None,
    ),
)


def class_of(problem: Problem) -> HardClass:
    """A scalar's class has no draws."""
    return next(
        (one for one in (*FINITE, *NON_FINITE) if one.name == problem.inputs), HardClass(problem.inputs)
    )


def hard_inputs(problem: Problem, made: Mapping[str, Array], domain: Domain) -> dict[str, Array]:
    """For the arrays that suit the problem's class, apart from those that are `made`."""
    hard, inputs = class_of(problem), {}
    rng = np.random.default_rng([SEED, problem.draw, *hard.name.encode()])
    free = (arg for arg in problem.arrays if arg.is_input and arg.name not in made)
    arrays = [arg for arg in free if hard.draws and hard.suits(DTYPES[arg.dtype])]
    first = max(arrays, key=lambda arg: math.prod(problem.shapes[arg.name]), default=None)
    scalars = [sign * problem.values[arg.name] for arg in problem.signature.scalars for sign in (1, -1)]
    sizes = [problem.values[name] + step for name in problem.signature.sizes for step in (-1, 0)]
    for arg in arrays:
        dtype, shape = DTYPES[arg.dtype], problem.shapes[arg.name]
        landmarks = scalars + sizes * dtype.is_integer
        values = hard.draws[problem.draw](_Array(rng, dtype, shape, arg is first, landmarks))
        inputs[arg.name] = in_domain(
            values, dtype, domain.get(arg.name), rng, with_ends=True, whole=hard.spans_domain
        ).reshape(shape)
    return inputs


def other_values(dtype: DType, value: Number, bounds: tuple[Number, ...] = EVERYWHERE) -> list[Number]:
    """For a scalar. An integer may count turns or elements, so only a wide or unsigned one gets large."""
    if dtype.is_float:
        values = [value / 7, 3 * value + 0.5, -value, 1.0, 0.0]
    else:
        values = [value + 1, 2 * value + 3, value - 1, -value, 1, 0]
        values += (
            [value + 2**32] if dtype.bits > 32 else [dtype.limits[1]] * (dtype.is_unsigned or dtype.bits < 32)
        )
    if (own := dtype.within(*bounds)) is None:
        return []
    if all(map(math.isfinite, bounds)):
        values += [*own, own[0] / 2 + own[1] / 2]
    values = [dtype.convert(one) for one in values if own[0] <= one <= own[1] and math.isfinite(one)]
    return [one for one in dict.fromkeys(values) if one != value]
