"""Every dtype is loaded, converted and stored as C would, alone and in vectors."""

import numpy as np
import pytest
from support.declared import kernel
from support.floats import (
    NARROW_FLOATS,
    QUANTISE,
    QUANTISE_ARGS,
    assert_same,
    converted,
    every_value,
    rounding_cases,
)
from support.portable import RUNNING

from kbuild.core.dtypes import DTYPES

pytestmark = pytest.mark.parametrize("backend", RUNNING)

WIDE = """
@kernel void k(const int n, const T step, const T *x, T *y, T *z) {
  for (int g = 0; g < n; g += 8 * VEC; @outer) {
    @shared T stage[8 * VEC];
    for (int t = 0; t < 8; ++t; @inner) {
      vec<T, VEC> v = vload<VEC>(x + g + t * VEC);
      vstore(stage + t * VEC, v);
      vstore(z + g + t * VEC, v);
    }
    for (int t = 0; t < 8; ++t; @inner) {
      vec<ACC, VEC> v = vload<VEC>(stage + t * VEC);
      if (t < 7) vstore(y + g + t * VEC, (vec<T, VEC>)(v + (ACC)step));
      else for (int j = 0; j < VEC; ++j) y[g + t * VEC + j] = x[g + t * VEC + j] + step;
    }
  }
}"""


def wide(width):
    args = "n: i32; step: T; x: in T[n]; y: out T[n]; z: out T[n]"
    return pytest.param(width, marks=kernel(WIDE, args, dtype="$dtype", constants={"VEC": width}))


@pytest.mark.parametrize("width", [wide(2), wide(8)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_wide_and_single_accesses_to_one_array(compiled, dtype, width):
    x = np.arange(-64, 64).astype(DTYPES[dtype].numpy())
    step = DTYPES[dtype].convert(3)
    result = compiled.run(n=x.size, step=step, x=x, y=np.zeros_like(x), z=np.zeros_like(x))
    np.testing.assert_array_equal(result["y"], x + x.dtype.type(step))
    np.testing.assert_array_equal(result["z"], x)


def elementwise(statement, source, result, before=""):
    text = f"""{before}
    @kernel void k(const int n, const {source} *x, T *y) {{
      for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) {{ {statement} }}
    }}"""
    return kernel(text, f"n: i32; x: in {source}[n]; y: out T[n]", dtype=result)


def run(compiled, x, result_dtype):
    return compiled.run(n=x.size, x=x, y=np.zeros(x.size, DTYPES[result_dtype].numpy()))["y"]


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
@elementwise("y[i] = x[i];", "$dtype", "f32")
def test_every_narrow_float_widens_exactly(compiled, dtype):
    every = every_value(dtype)
    assert_same(run(compiled, every, "f32"), converted(every, "f32"))


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
@elementwise("y[i] = x[i];", "f32", "$dtype")
def test_floats_round_to_the_nearest_even_narrow_float(compiled, dtype):
    x = rounding_cases(dtype)
    assert_same(run(compiled, x, dtype), converted(x, dtype))


@pytest.mark.parametrize("dtype", ["f8e4m3", "f8e5m2"])
@kernel(QUANTISE, QUANTISE_ARGS, dtype="$dtype")
def test_vectors_of_8_bit_floats_round_as_single_ones_do(compiled, dtype):
    x = rounding_cases(dtype)
    result = compiled.run(n=x.size, x=x, y=converted(np.zeros_like(x), dtype), back=np.zeros_like(x))
    assert_same(result["y"], converted(x, dtype))
    assert_same(result["back"], converted(converted(x, dtype), "f32"))


@pytest.mark.parametrize(("dtype", "name"), [(one, DTYPES[one].numpy_name) for one in ("f8e4m3", "f8e5m2")])
@elementwise(
    "y[i] = i < 4 ? table[i] : i == 4 ? (T)-0.3f : i == 5 ? AS((u8)0x85) : AS((u8)x[i]);",
    "i32",
    "$dtype",
    before="#define AS as_$dtype\nconst $name table[] = {-0.0f, 1e-3f, 17, 1e6f};",
)
def test_8_bit_floats_in_constants_tables_and_bit_casts(compiled, dtype, name):
    expected = converted(np.float32([-0.0, 1e-3, 17, 1e6, -0.3, 0, 0]), dtype)
    expected.view(np.uint8)[5:] = 0x85, 0x41
    assert_same(run(compiled, np.full(7, 0x41, np.int32), dtype), expected)


@elementwise("y[i] = x[i];", "f32", "bool")
def test_bools_are_single_bytes_of_0_or_1(compiled):
    x = np.float32([0, -0.0, 0.25, 256, -3, 0, 1])
    np.testing.assert_array_equal(run(compiled, x, "bool").view(np.uint8), x != 0)


@elementwise("y[i] = x[i] + 2 * !x[i];", "bool", "i32")
def test_bools_are_read_as_0_or_1(compiled):
    x = np.bool([0, 0, 1, 1, 1, 0, 1])
    np.testing.assert_array_equal(run(compiled, x, "i32"), 2 - x)


@pytest.mark.parametrize(("dtype", "op"), [("bool", "="), ("f8e4m3", "+="), ("f8e5m2", "+=")])
@elementwise("if (x[i]) { @atomic y[i / 2] $op 1; }", "$dtype", "$dtype")
def test_an_atomic_on_a_byte_leaves_its_neighbours_alone(compiled, dtype, op):
    x = np.int32([1, 0, 0, 0, 1, 1, 0, 0, 0, 0, 1, 1]).astype(DTYPES[dtype].numpy())
    expected = np.append(x[::2] + x[1::2], np.zeros(6, x.dtype))
    assert_same(run(compiled, x, dtype), expected)


@pytest.mark.parametrize(
    ("op", "ufunc"), [("|", np.bitwise_or), ("&", np.bitwise_and), ("^", np.bitwise_xor)]
)
@elementwise("@atomic y[i % 16] $op= x[i];", "bool", "bool")
def test_bools_take_the_bitwise_atomics(compiled, op, ufunc):
    x, y = np.random.default_rng(0).random((2, 80)) < {"|": 0.1, "&": 0.9, "^": 0.5}[op]
    expected = y.copy()
    ufunc.at(expected, np.arange(x.size) % 16, x)
    assert 0 < expected[:16].sum() < 16
    np.testing.assert_array_equal(compiled.run(n=x.size, x=x, y=y)["y"], expected)


@elementwise(
    """
      const unsigned big = x[i];
      const char small = x[i] * 3;
      const float third = x[i] / 3;
      const int cut = x[i] * 0.7f;
      y[i] = (x[i] < 1u) + 2 * !x[i] + small + (big >> 28) + (long)third + cut + (x[i] >> 1L) + -big % 7;""",
    "i32",
    "i64",
)
def test_implicit_conversions(compiled):
    x = np.int32([-100, -1, 0, 1, 50, 101])
    big = x.astype(np.uint32)
    unsigned = ((x == 0) * 3 + (x * 3).astype(np.int8) + (big >> 28).astype(np.int64)).astype(np.uint32)
    expected = unsigned + np.trunc(x / 3) + np.trunc(np.float32(x) * np.float32(0.7)) + (x >> 1) + -big % 7
    np.testing.assert_array_equal(run(compiled, x, "i64"), expected)


@elementwise(
    """
      const float values[] = {INFINITY, -INFINITY, NAN, FLT_MAX, -2147483647 - 1, 0.1f};
      y[i] = i < 6 ? values[i] : i == 6 ? x[i] - INFINITY : limits[(int)x[i]];
      if (n < 0) y[i] = x[i] / 0.0f + i / (n * 0) + (i << 40);""",
    "f32",
    "f32",
    before="const float limits[] = {0, INFINITY};",
)
def test_extreme_constants(compiled):
    y = run(compiled, np.ones(9, np.float32), "f32")
    most = np.finfo(np.float32).max
    np.testing.assert_array_equal(
        y, np.float32([np.inf, -np.inf, np.nan, most, -(2**31), 0.1, -np.inf, np.inf, np.inf])
    )


@pytest.mark.parametrize(
    ("call", "reference"),
    [
        ("sin(x[i])", np.sin),
        ("cos(x[i])", np.cos),
        ("tan(x[i] / 1024)", lambda x: np.tan(x / 1024)),
        ("remainder(x[i], 2.0f)", lambda x: x - 2 * np.rint(x / 2)),
    ],
)
@elementwise("y[i] = $call;", "f32", "f32")
def test_periodic_functions_are_accurate_far_from_zero(compiled, call, reference):
    x = np.float32([*np.linspace(-1000, 1000, 777), 1e-6, 1, 3, -5])
    expected = reference(x.astype(np.float64))
    np.testing.assert_allclose(run(compiled, x, "f32"), expected, rtol=1e-6, atol=1e-8)
