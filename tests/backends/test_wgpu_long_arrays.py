"""i64 arrays that WGSL takes as pairs of i32, and those that it cannot."""

import numpy as np
import pytest
from support import formulas
from support.front_end import kernel
from support.portable import build, emit

INT64 = "shader-int64"
LEAST, GREATEST = -(2**31), 2**31 - 1
# The low half of several would be a fine subscript.
LONGS = np.int64(
    [0, 3, -1, GREATEST, LEAST, 2**31, LEAST - 1, 2**32, 2**32 + 2, 1 - 2**32, 2**63 - 1, -(2**63)]
)
INTS = np.int32([0, 1, -1, 77, GREATEST, LEAST])
SATURATED = f"(int)min(max({{}}, (long)INT_MIN), (long){GREATEST})"


def source(body, x, y):
    types = {"i32": "int", "u32": "uint", "i16": "short", "i64": "long"}
    text = kernel(body).replace("const float *x, float *y", f"const {types[x]} *x, {types[y]} *y")
    return text, f"n: i32; x: in {x}[n]; y: out {y}[n]"


def run(body, x, y):
    """The output, and whether the kernel has any i64 left."""
    built = build("wgpu", *source(body, f"{x.dtype.kind}{8 * x.itemsize}", y))
    got = built.run(n=x.size, x=x, y=formulas.poisoned(x.shape, np.dtype(f"i{int(y[1:]) // 8}")))["y"]
    return got.tolist(), INT64 in built.unit.features


def results(args, body, inputs, outputs, **sizes):
    """Of each variant that takes the sizes."""
    units = formulas.emit_variants(formulas.read(f"name: k\nargs: {args}\ncompute: {body}"), "wgpu")
    # Only one that loads whole vectors of i64 may need them.
    assert all(INT64 not in unit.features or "vec2<i64>" in unit.text for unit in units.values())
    assert INT64 not in next(iter(units.values())).features
    fitting = {name: unit for name, unit in units.items() if formulas.takes(unit, sizes)}
    assert fitting
    for loaded in formulas.compile_variants("wgpu", fitting).values():
        yield formulas.run(loaded, inputs | outputs, sizes)


@pytest.mark.parametrize(
    "body",
    [
        f"y[i] = {SATURATED.format('x[i]')};",
        f"long at = 5; if (n > 0) at = x[i]; y[i] = {SATURATED.format('at')};",
    ],
)
def test_a_value_beyond_32_bits_saturates(body):
    assert run(body, LONGS, "i32") == (LONGS.clip(LEAST, GREATEST).tolist(), False)


@pytest.mark.parametrize("x", [INTS, np.int16([0, -1, 32767, -32768])], ids=["i32", "i16"])
def test_both_halves_are_written(x):
    assert run("y[i] = x[i];", x, "i64") == (x.tolist(), False)


@pytest.mark.parametrize(
    ("body", "x", "wanted"),
    [
        ("y[i] = x[i];", LONGS, LONGS),
        ("long kept = 0; if (n > 0) kept = x[i]; y[i] = kept;", LONGS, LONGS),
        ("y[i] = x[i] > 2;", LONGS, LONGS > 2),
        ("y[i] = (int)x[i];", LONGS, LONGS.astype(np.int32)),
        ("y[i] = x[i];", INTS.view(np.uint32), INTS.view(np.uint32)),
        ("y[i] = (long)x[i] * 4;", INTS, INTS.astype(np.int64) * 4),
        ("y[i] = 1L << 40;", INTS, np.full(INTS.size, 1 << 40)),
    ],
)
def test_any_other_use_keeps_all_64_bits(body, x, wanted):
    assert run(body, x, "i64") == (wanted.tolist(), True)


def test_arrays_are_not_split_while_one_of_them_needs_i64():
    text, args = source(f"y[i] = x[{SATURATED.format('x[i]')} & 1];", "i64", "i64")
    assert emit("wgpu", text, args).text.count("array<i64>") == 2


def test_a_subscript_beyond_32_bits_reads_zero_and_writes_nothing():
    args = "{x: 'in i32[n]', at: 'in i64[m]', y: 'out i32[m]', counts: 'out i32[n]'}"
    inputs = {"x": np.int32([10, 11, 12, 13]), "at": LONGS}
    outputs = {"y": np.full(LONGS.size, -7, np.int32), "counts": np.full(4, -7, np.int32)}
    for got in results(args, "y[i] = x[at[i]]; counts[at[i]] += 1;", inputs, outputs, n=4, m=LONGS.size):
        assert got["y"].tolist() == [10, 13] + [0] * (LONGS.size - 2)
        assert got["counts"].tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(("n", "wanted"), [(8, [7, 7, 7]), (0, [-1, -1, -1])])
def test_positions_fill_their_elements(n, wanted):
    inputs = {"x": np.arange(3 * n, dtype=np.float32)}
    outputs = {"best": formulas.poisoned((3,), np.dtype(np.int64))}
    args, body = "{x: 'in f32[m, n]', best: 'out i64[m]'}", "best[r] = argmax(x[r, c] for c);"
    for got in results(args, body, inputs, outputs, m=3, n=n):
        assert got["best"].tolist() == wanted
