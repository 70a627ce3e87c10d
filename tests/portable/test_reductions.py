"""Variables that @inner loops update together: reductions, flags and atomics."""

import numpy as np
import pytest
from support import declared
from support.portable import RUNNING

from kbuild.core.dtypes import DTYPES

pytestmark = pytest.mark.parametrize("backend", RUNNING)

ARGS = "n: i32; x: in T[size]; y: inout T[size]"
X = np.random.default_rng(2).integers(-50, 50, 4096)


def kernel(body, dtype="f32"):
    text = (
        f"#define MAX(a, b) ((a) > (b) ? (a) : (b))\n@kernel void k(const int n, const T *x, T *y) {{{body}}}"
    )
    return declared.kernel(text, ARGS, dtype=dtype)


def run(compiled, n=0, *, dtype="f32", x=X, y=0):
    arrays = {"x": x.astype(DTYPES[dtype].numpy()), "y": np.full(x.size, y, DTYPES[dtype].numpy())}
    return compiled.run(n=n, size=x.size, **arrays)["y"]


@pytest.mark.parametrize("count", ["1", "20", "32", "96", "1024", "n"])
@kernel("""
    for (int g = 0; g < 2; ++g; @outer) {
      T sum = 5, least = 1000, most = -1000;
      for (int i = 0; i < $count; ++i; @inner) {
        sum += x[i] * (g + 1);
        least = fmin(least, x[i]);
        most = MAX(x[i], most);
      }
      for (int i = 0; i < 3; ++i; @inner) y[g * 3 + i] = i == 0 ? sum : i == 1 ? least : most;
    }""")
def test_a_reduction_is_seen_by_every_later_iteration(compiled, count):
    x = X[: 3000 if count == "n" else int(count)]
    expected = [5 + x.sum(), x.min(), x.max(), 5 + 2 * x.sum(), x.min(), x.max()]
    assert list(run(compiled, 3000)[:6]) == expected


@pytest.mark.parametrize(("rows", "columns"), [(8, 4), (4, 32), (3, 64), (5, 7), ("n", "n")])
@kernel("""
    for (int g = 0; g < 1; ++g; @outer) {
      T sum, of_all = 0;
      for (int r = 0; r < $rows; ++r; @inner) {
        sum = 0;
        for (int c = 0; c < $columns; ++c; @inner) sum += x[r * $columns + c];
        for (int c = 0; c < $columns; ++c; @inner) y[1 + r * $columns + c] = sum;
        of_all += sum;
      }
      y[0] = of_all;
    }""")
def test_a_variable_between_two_levels_reduces_each_row(compiled, rows, columns):
    rows, columns = (45, 45) if rows == "n" else (rows, columns)
    sums = X[: rows * columns].reshape(rows, columns).sum(1)
    np.testing.assert_array_equal(
        run(compiled, 45)[: 1 + rows * columns], [sums.sum(), *sums.repeat(columns)]
    )


@pytest.mark.parametrize("dtype", ["f64", "i64", "i16", "f16"])
@kernel(
    """
    for (int g = 0; g < 1; ++g; @outer) {
      T sums[2] = {0, 0};
      bool any = false, all = true, found = false;
      for (int i = 0; i < 64; ++i; @inner) {
        for (int j = 0; j < 2; ++j) sums[j] -= x[2 * i + j];
        any |= x[i] > 40;
        all = all && x[i] > -40;
        if (x[i] == x[7]) found = true;
      }
      y[0] = sums[0]; y[1] = sums[1]; y[2] = any; y[3] = all; y[4] = found;
    }""",
    "$dtype",
)
def test_reductions_of_other_types_arrays_and_truth_values(compiled, dtype):
    assert list(run(compiled, dtype=dtype)[:5]) == [-X[:128:2].sum(), -X[1:128:2].sum(), 1, 0, 1]


@kernel("""
    for (int g = 0; g < 1; ++g; @outer) {
      T pivot, stage[64];
      for (int i = 0; i < 64; ++i; @inner) { if (i == n) pivot = x[i]; stage[i] = x[i]; }
      for (int i = 0; i < 64; ++i; @inner) y[i] = stage[63 - i] - pivot;
    }""")
def test_a_value_that_one_iteration_sets_reaches_the_others(compiled):
    np.testing.assert_array_equal(run(compiled, 50)[:64], X[63::-1] - X[50])


@kernel("for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) { y[0] += x[i]; y[1] = y[1] - 1; }")
def test_an_element_that_every_iteration_adds_to_gets_the_whole_sum(compiled):
    assert list(run(compiled, 4000)[:2]) == [X[:4000].sum(), -4000]


@pytest.mark.parametrize("dtype", ["f32", "i32", "u32", "f16", "bf16", "i8", "u16"])
@kernel(
    """
    for (int g = 0; g < 4; ++g; @outer) {
      @shared T counts[2];
      counts[0] = counts[1] = 0;
      for (int i = 0; i < 10; ++i; @inner) {
        @atomic counts[i & 1] += x[i];
        @atomic y[2] = max(y[2], x[g * 10 + i]);
        @atomic y[3] -= 1;
      }
      for (int i = 0; i < 2; ++i; @inner) { @atomic y[i] += counts[i]; }
      if (g == 1) { @atomic y[4] *= 2; }
    }""",
    "$dtype",
)
def test_atomics_on_arguments_and_on_shared_memory(compiled, dtype):
    x = np.arange(40) % 4
    x[33] = 77
    assert list(run(compiled, dtype=dtype, x=x, y=50)[:6]) == [66, 86, 77, 10, 100, 50]


@kernel(
    """
    for (int i = 0; i < n; ++i; @tile(8, @outer, @inner)) {
      @atomic y[0] |= 1 << i;
      @atomic y[1] &= ~(2 << i);
      @atomic y[2] ^= x[i];
      @atomic y[3] <<= 1;
    }""",
    "i32",
)
def test_bitwise_atomics(compiled):
    expected = [2**20 - 1, 1, 7 ^ np.bitwise_xor.reduce(X[:20]), 7 << 20]
    assert list(run(compiled, 20, dtype="i32", y=7)[:4]) == expected


@kernel("""
    for (int g = 0; g < 1; ++g; @outer) {
      T sums[48] = {0};
      for (int i = 0; i < 250; ++i; @inner) for (int j = 0; j < 48; ++j) sums[j] += x[i + j];
      for (int i = 0; i < 48; ++i; @inner) y[i] = sums[i];
    }""")
def test_many_reductions_share_their_scratch_memory(compiled):
    assert list(run(compiled)[:48]) == [X[j : j + 250].sum() for j in range(48)]


@pytest.mark.parametrize(
    ("statement", "wanted"),
    [
        ("if (x[i] > 0) y[0] += 1;", (X > 0).sum()),
        ("const int v = x[i]; if (v == 3) y[0] += 1;", (X == 3).sum()),
        ("const int odd = i % 2; if (odd == 1) y[0] += 1;", X.size // 2),
        ("if (i == 0) y[1] += 1; else y[0] += 1;", X.size - 1),
        ("if (i != 7) y[0] += 1;", X.size - 1),
        ("if (i > 0) y[0] += 0.5 * x[i];", X[1:].sum() / 2),
    ],
)
@kernel("for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) { $statement }")
def test_a_total_under_a_condition_that_many_iterations_meet_loses_nothing(compiled, statement, wanted):
    assert run(compiled, X.size)[0] == wanted


@kernel("""
    for (int g = 0; g < 1; ++g; @outer) {
      @shared bool flags[8];
      for (int i = 0; i < 8; ++i; @inner) flags[i] = i % 2;
      for (int i = 0; i < 8; ++i; @inner) if (i > 5) { @atomic flags[4] = true; }
      for (int i = 0; i < 8; ++i; @inner) y[i] = flags[i];
    }""")
def test_an_atomic_on_a_bool_does_not_see_its_neighbours(compiled):
    assert list(run(compiled)[:8]) == [0, 1, 0, 1, 1, 1, 0, 1]
