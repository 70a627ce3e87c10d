"""Where C leaves an integer result open, every backend gives NumPy's."""

import numpy as np
import pytest
from support.declared import kernel
from support.integers import INTEGERS, OPERATIONS, edge_floats, edge_pairs, saturated, wanted
from support.portable import RUNNING, build

from kbuild.core.dtypes import DTYPES

EACH = "for (int i = 0; i < n; ++i; @tile(64, @outer, @inner))"
UPDATED = ("/", "<<", ">>", "*", "-")
ARITHMETIC = f"""
T through_a_helper(T a, T b) {{ return a % b; }}
@kernel void k(const int n, const T *x, const T *z, T *y, T *updated) {{
  {EACH} {{
    const T a = x[i], b = z[i];
    {" ".join(f"y[{row} * n + i] = {text};" for row, text in enumerate(OPERATIONS))}
    vec<T, 2> pair = {{a, a}};
    pair /= b;
    y[{len(OPERATIONS)} * n + i] = pair.y;
    y[{len(OPERATIONS) + 1} * n + i] = through_a_helper(a, b);
    {" ".join(f"@atomic updated[{row} * n + i] {op}= b;" for row, op in enumerate(UPDATED))}
  }}
}}"""
ARGS = "n: i32; x: in T[n]; z: in T[n]; y: out T[32, n]; updated: inout T[5, n]"
PLAIN = "\n".join(line for line in ARITHMETIC.split("\n") if "@atomic" not in line)


def declared(dtype):
    """WGSL and Metal have no 64-bit atomics."""
    return [
        pytest.param(
            *(one.values[0], dtype, has_atomics),
            marks=[*one.marks, kernel(ARITHMETIC if has_atomics else PLAIN, ARGS, dtype=dtype)],
        )
        for one in RUNNING
        for has_atomics in [DTYPES[dtype].bits < 64 or one.values[0] not in ("wgpu", "metal")]
    ]


@pytest.mark.parametrize(
    ("backend", "dtype", "has_atomics"),
    [one for dtype in ("i8", "u16", "i32", "u32", "i64", "u64") for one in declared(dtype)],
)
def test_integer_operations_have_a_result_for_all_operands(compiled, dtype, has_atomics):
    a, b = edge_pairs(dtype)
    arrays = {"y": np.zeros((32, a.size), a.dtype), "updated": np.tile(a, (len(UPDATED), 1))}
    result = compiled.run(n=a.size, x=a, z=b, **arrays)
    for row, text in zip(result["y"], [*OPERATIONS, "a / b", "a % b"], strict=False):
        np.testing.assert_array_equal(row, wanted(text, a, b), text)
    for row, op in zip(result["updated"], UPDATED if has_atomics else (), strict=False):
        np.testing.assert_array_equal(row, wanted(f"a {op} b", a, b), f"@atomic {op}=")


@kernel(
    f"""@kernel void k(const int n, const T *x, long *y) {{
      {EACH} {{ {" ".join(f"y[{row} * n + i] = ({name})x[i];" for row, name in enumerate(INTEGERS))} }}
    }}""",
    "n: i32; x: in T[n]; y: out i64[8, n]",
    dtype="$dtype",
)
@pytest.mark.parametrize("dtype", ["f16", "f32", "f64"])
@pytest.mark.parametrize("backend", RUNNING)
def test_a_float_saturates_to_any_integer_and_nan_is_zero(compiled, dtype):
    x = edge_floats(dtype)
    result = compiled.run(n=x.size, x=x, y=np.zeros((len(INTEGERS), x.size), np.int64))
    for row, name in zip(result["y"], INTEGERS, strict=True):
        np.testing.assert_array_equal(row, saturated(x, name).astype(np.int64), name)


def test_an_atomic_shift_sees_all_of_a_long_count():
    text = f"@kernel void k(const int n, const long *x, int *y) {{ {EACH} @atomic y[i] >>= x[i]; }}"
    built = build("cpu", text, "n: i32; x: in i64[n]; y: inout i32[n]")
    result = built.run(n=3, x=np.array([2**32, -(2**32), 1]), y=np.array([8, -8, 8], np.int32))
    assert result["y"].tolist() == [0, -1, 4]


def test_indices_are_divided_by_an_empty_size_and_hashed():
    text = f"""@kernel void k(const int n, const int m, const int *x, int *y) {{
      {EACH} y[i] = i / m + i % m + (i * 1103515245 < 0);
    }}"""
    built = build("cpu", text, "n: i32; m: i32; x: in i32[m]; y: out i32[n]")
    result = built.run(n=64, m=0, x=np.zeros(1, np.int32), y=np.zeros(64, np.int32))
    np.testing.assert_array_equal(result["y"], np.arange(64, dtype=np.int32) * 1103515245 < 0)


def computed_on_the_host(texts, dtype, result):
    names = " ".join(f"const {result} v{row} = {text};" for row, text in enumerate(texts))
    stores = " ".join(f"y[{row}] = v{row};" for row in range(len(texts)))
    text = f"""@kernel void k(const T a, const T b, {result} *y) {{
      {names}
      for (int g = 0; g < 1; ++g; @outer) for (int t = 0; t < 1; ++t; @inner) {{ {stores} }}
    }}"""
    return kernel(text, f"a: T; b: T; y: out {result}[32]", dtype=dtype)


@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param(name, marks=computed_on_the_host(OPERATIONS, name, name))
        for name in ("i32", "u32", "i64")
    ],
)
@pytest.mark.parametrize("backend", ["cpu"])
def test_host_code_gives_the_same_integers(compiled, dtype):
    a, b = edge_pairs(dtype)
    y = np.zeros(32, a.dtype)
    found = np.array([compiled.run(a=int(p), b=int(q), y=y)["y"] for p, q in zip(a, b, strict=True)])
    for column, text in zip(found.T, OPERATIONS, strict=False):
        np.testing.assert_array_equal(column, wanted(text, a, b), text)


@computed_on_the_host([f"({name})a" for name in INTEGERS if name != "u64"], "f64", "i64")
@pytest.mark.parametrize("backend", ["cpu"])
def test_host_code_saturates(compiled):
    x = edge_floats("f64")
    found = np.array([compiled.run(a=float(one), b=0.0, y=np.zeros(32, np.int64))["y"] for one in x])
    for column, name in zip(found.T, [name for name in INTEGERS if name != "u64"], strict=False):
        np.testing.assert_array_equal(column, saturated(x, name), name)


CONSTANTS = {
    "7 / 0": 0,
    "INT_MIN / -1": -(2**31),
    "INT_MIN % -1": 0,
    "1 << 32": 0,
    "1 << -1": 0,
    "-8 >> 40": -1,
    "x[0] / -1": -(2**31),
    "x[0] % -1": 0,
    "x[0] >> 32": -1,
    "(uint)x[0] >> 32": 0,
    "(x[0] + 1) << 32": 0,
    "(uchar)300.0f": 255,
    "(int)NAN": 0,
}


def test_constants_fold_by_the_same_rules():
    stores = " ".join(f"y[{row}] = {text};" for row, text in enumerate(CONSTANTS))
    text = f"@kernel void k(const int n, const int *x, int *y) {{ {EACH} {{ {stores} }} }}"
    built = build("cpu", text, "n: i32; x: in i32[n]; y: out i32[13]")
    result = built.run(n=1, x=np.array([-(2**31)], np.int32), y=np.ones(len(CONSTANTS), np.int32))
    assert dict(zip(CONSTANTS, result["y"].tolist(), strict=True)) == CONSTANTS
