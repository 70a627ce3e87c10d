"""The values on which a narrow float's conversions are held to NumPy's and ml_dtypes'."""

import numpy as np

from kbuild.core.dtypes import DTYPES

NARROW_FLOATS = [name for name, dtype in DTYPES.items() if dtype.is_narrow_float]
QUANTISE_ARGS = "n: i32; x: in f32[n]; y: out T[n]; back: out f32[n]"
QUANTISE = """
@kernel void k(const int n, const float *x, T *y, float *back) {
  for (int i = 0; i < n / 8; ++i; @tile(64, @outer, @inner)) {
    vstore(y + 8 * i, (vec<T, 8>)vload<8>(x + 8 * i));
    vstore(back + 8 * i, (vec<float, 8>)vload<8>(y + 8 * i));
  }
}"""


def converted(array, dtype):
    with np.errstate(all="ignore"):
        return array.astype(DTYPES[dtype].numpy())


def every_value(dtype):
    return (
        np.arange(2 ** DTYPES[dtype].bits).astype(DTYPES[dtype].storage.numpy()).view(DTYPES[dtype].numpy())
    )


def rounding_cases(dtype):
    """Every value, each tie and its neighbours, and what overflows or vanishes, in whole vectors of 8."""
    wide = converted(every_value(dtype), "f32")
    finite = np.unique(np.abs(wide[np.isfinite(wide)])).astype(np.float64)
    steps = np.append(finite, 2 * finite[-1] - finite[-2])
    ties = ((steps[:-1] + steps[1:]) / 2).astype(np.float32).view(np.uint32)
    extremes = np.float32([65519.9, 65520, 1e38, 3.4e38, np.inf, np.nan, 1e-30, 1e-45]).view(np.uint32)
    sizes = np.concatenate([ties, ties + 1, ties - 1, extremes]).view(np.float32)
    cases = np.concatenate([wide, sizes, -sizes])
    return np.resize(cases, -(-cases.size // 8) * 8)


def assert_same(got, wanted):
    """Bit for bit, but any NaN stands for any other."""
    assert got.dtype == wanted.dtype

    def bits(array):
        return np.where(
            np.isnan(converted(array, "f32")), -1, array.view(f"u{array.itemsize}").astype(np.int64)
        )

    np.testing.assert_array_equal(bits(got), bits(wanted))
