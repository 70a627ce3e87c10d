"""Loop nests give what they give when run in order, on every backend."""

import numpy as np
import pytest
from support import declared
from support.portable import RUNNING

from kbuild.core.errors import ArgumentError

pytestmark = pytest.mark.parametrize("backend", RUNNING)

ARGS = "n: i32; x: in i32[size]; y: inout i32[size]"
X = np.random.default_rng(1).integers(1, 100, 4096, dtype=np.int32)


def kernel(body, *, before="", bound=None):
    text = f"{before}\n@kernel void k(const int n, const int *x, int *y) {{\n{body}\n}}"
    return declared.kernel(text, ARGS, bound=bound)


def run(compiled, n=0, *, size=X.size):
    return compiled.run(n=n, size=size, x=np.resize(X, size), y=np.zeros(size, np.int32))["y"]


def assert_starts_with(actual, expected):
    """The rest must be untouched."""
    expected = np.ravel(expected)
    np.testing.assert_array_equal(actual, np.pad(expected, (0, actual.size - expected.size)))


@pytest.mark.parametrize("n", [0, 1, 100])
@kernel("for (int i = 2; i < n; i += 3; @tile(8, @outer, @inner)) y[i] += 1;")
def test_a_tile_on_a_loop_whose_step_is_not_one(compiled, n):
    y = run(compiled, n)
    assert list(np.flatnonzero(y)) == list(range(2, n, 3)) and y.max(initial=0) <= 1


@pytest.mark.parametrize("size", ["4 + 3", "1 << 3", "n / 10"])
@kernel("for (int i = 0; i < n; i += 2; @tile($size, @outer, @inner)) y[i / 2] += i;")
def test_a_tile_size_that_is_an_expression(compiled, size):
    y = run(compiled, 100)
    assert_starts_with(y, range(0, 100, 2))


@kernel("""
    for (int r = 0; r < n; ++r; @tile(4, @outer, @inner))
      for (int c = 0; c < 50; ++c; @tile(16, @outer, @inner)) y[r * 50 + c] += x[c] + r;""")
def test_tiles_within_tiles(compiled):
    assert_starts_with(run(compiled, 7), X[:50] + np.arange(7)[:, None])


@kernel("""
    for (int a = 0; a < 2; ++a; @outer(0)) for (int b = 0; b < n; ++b; @outer(1))
      for (int i = 0; i < 3; ++i; @inner(0)) for (int j = 0; j < 5; ++j; @inner(2))
        for (int l = 0; l < 7; ++l; @inner(1)) {
          const int at = (((a * n + b) * 3 + i) * 5 + j) * 7 + l;
          y[at] += at;
        }""")
def test_explicit_axes_in_another_order_than_the_nesting(compiled):
    assert_starts_with(run(compiled, 3), range(2 * 3 * 105))


@kernel("""
    for (int g = 0; g < 1; ++g; @outer) {
      for (int i = 0; i < 4; ++i; @inner) y[i] += 1;
      for (int i = 0; i < 2000; ++i; @inner) y[i] += 10;
      for (int i = 0; i < n; ++i; @inner) y[i] += 100;
    }""")
def test_sibling_inner_loops_of_different_lengths(compiled):
    at = np.arange(2000)
    assert_starts_with(run(compiled, 700), (at < 4) + 10 + 100 * (at < 700))


@kernel("""
    for (int g = 0; g < 1; ++g; @outer) {
      @shared int tile[256];
      @exclusive int mine;
      for (int i = 0; i < 256; ++i; @inner) tile[i] = x[i];
      for (int r = 0; r < 16; ++r; @inner) for (int c = 0; c < 16; ++c; @inner) mine = tile[c * 16 + r];
      for (int r = 0; r < 16; ++r; @inner) for (int c = 0; c < 16; ++c; @inner) y[r * 16 + c] = mine;
    }""")
def test_a_flat_loop_beside_a_square_nest_uses_the_whole_group(compiled):
    assert_starts_with(run(compiled), X[:256].reshape(16, 16).T)


@kernel("""
    for (int g = 0; g < 2; ++g; @outer) {
      @shared int s[256];
      if (n > 0) { for (int i = 0; i < 256; ++i; @inner) s[i] = x[i]; }
      for (int i = 0; i < 256; ++i; @inner) y[g * 256 + i] = s[255 - i];
    }""")
def test_a_barrier_follows_an_inner_loop_that_ends_an_if(compiled):
    assert_starts_with(run(compiled, 1), [X[255::-1]] * 2)


@kernel("""
    for (int g = 0; g < 1; ++g; @outer) {
      for (int i = 0; i < 256; ++i; @inner) y[i] = x[i];
      for (int i = 0; i < 256; ++i; @inner) y[256 + i] = y[255 - i];
    }""")
def test_consecutive_inner_loops_see_each_others_writes_to_an_argument(compiled):
    assert_starts_with(run(compiled), [X[:256], X[255::-1]])


@kernel("""
    for (int g = 0; g < 2; ++g; @outer) {
      y[g] += 1;
      for (int r = 0; r < 3; ++r; @inner) {
        y[2 + g * 3 + r] += 2;
        for (int c = 0; c < 32; ++c; @inner) if (c == 31) y[2 + g * 3 + r] += y[g];
      }
    }""")
def test_code_between_the_levels_takes_effect_once(compiled):
    assert_starts_with(run(compiled), [1, 1, *[3] * 6])


@kernel("""
    for (int g = 0; g < 1; ++g; @outer) {
      @shared int s[128];
      for (int i = 0; i < 128; ++i; @inner) {
        const int mine = s[i] = x[i];
        @barrier;
        for (int reach = 64; reach > 0; reach /= 2) {
          if (i < reach) s[i] += s[i + reach];
          @barrier("local");
        }
        y[i] = s[0] - mine;
      }
    }""")
def test_a_barrier_inside_an_inner_loop_splits_it(compiled):
    assert_starts_with(run(compiled), X[:128].sum() - X[:128])


@kernel("""
    for (int g = 0; g < 1; ++g; @outer) {
      @shared int s[20];
      for (int i = 0; i < 20; ++i; @inner) {
        for (int turn = 0; turn <= i; ++turn) {
          s[i] = turn;
          @barrier;
          y[i] += s[19];
          @barrier;
        }
      }
    }""")
def test_a_barrier_in_a_loop_that_iterations_leave_at_different_times(compiled):
    assert_starts_with(run(compiled), np.cumsum(range(20)))


@kernel("""
    for (int g = 0; g < 1; ++g; @outer) {
      @shared int left;
      left = n;
      while (left > 0) {
        for (int i = 0; i < 20; ++i; @inner) y[i] += left;
        if (y[19] > 11) break;
        left -= 1;
      }
    }""")
def test_a_barrier_under_a_condition_read_from_shared_memory(compiled):
    assert_starts_with(run(compiled, 5), [5 + 4 + 3] * 20)


@kernel("""
    for (int g = 0; g < 1; ++g; @outer) {
      @exclusive int kept[2];
      kept[1] = 7;
      for (int r = 0; r < n; ++r; @inner) for (int c = 0; c < n + 2; ++c; @inner) kept[0] = r * c;
      for (int r = 0; r < n; ++r; @inner) for (int c = 0; c < n + 2; ++c; @inner)
        y[r * (n + 2) + c] = kept[0] + kept[1];
    }""")
def test_exclusives_under_ranges_that_only_the_call_knows(compiled):
    assert_starts_with(run(compiled, 5), np.outer(range(5), range(7)) + 7)
    with pytest.raises(ArgumentError, match="exclusive variables allow 1024"):
        run(compiled, 32)


@pytest.mark.parametrize("count", ["min(64, n - g)", "(g + 64 < n ? 64 : n - g)", "lesser(g + 64, n) - g"])
@kernel(
    """
    for (int g = 0; g < n; g += 64; @outer) {
      @exclusive int kept;
      const int count = $count;
      for (int i = 0; i < count; ++i; @inner) kept = x[g + i];
      for (int i = 0; i < count; ++i; @inner) y[g + i] = kept;
    }""",
    before="int lesser(int a, int b) { if (a < b) return a; return b; }",
)
def test_exclusives_under_a_range_that_is_cut_to_a_tile(compiled, count):
    assert_starts_with(run(compiled, 3000), X[:3000])


@kernel("for (int g = 0; g < 1; ++g; @outer) for (int i = 0; i < n; ++i; @inner) y[i] += 1;", bound=(64,))
def test_a_launch_beyond_the_stated_bound_is_refused_before_it_runs(compiled):
    assert_starts_with(run(compiled, 10), [1] * 10)
    with pytest.raises(ArgumentError, match=r"k.okl:3: @max_inner_dims allows 64 \(n=65\)"):
        run(compiled, 65)


@pytest.mark.parametrize("inner_count", [1, 3])
@kernel("""
    for (int a = 0; a < n; ++a; @outer) for (int b = 0; b < $inner_count; ++b; @outer)
      for (int i = 0; i < 1; ++i; @inner) y[a * $inner_count + b] += a + 1;""")
def test_more_groups_than_an_axis_of_the_grid_takes(compiled, inner_count):
    y = run(compiled, 70_001, size=220_000)
    assert_starts_with(y, np.repeat(np.arange(1, 70_002), inner_count))


@kernel("""
    for (int a = 0; a < 4; ++a; @outer) for (int b = 0; b < x[a] % 5; ++b; @outer)
      for (int i = 0; i < 8; ++i; @inner) y[(a * 5 + b) * 8 + i] += 1;""")
def test_an_outer_loop_whose_range_the_host_cannot_know_runs_in_order(compiled):
    assert_starts_with(run(compiled), np.repeat(np.arange(5) < X[:4, None] % 5, 8))


@kernel("""
    const int *m @dim(n + 1, 4) = x;
    for (int i = 0; i < 3; ++i; @tile(4, @outer, @inner)) y[i] = m(i << 1, i + 1);""")
def test_an_unparenthesised_dim_index(compiled):
    assert_starts_with(run(compiled, 9), [X[2 * i + 10 * (i + 1)] for i in range(3)])


@kernel("""
    int j, t, u, pair[2];
    for (int g = 0; g < 2; ++g; @outer) {
      for (int i = 0; i < 64; ++i; @inner) {
        if (i < n) u = x[i];
        for (j = 0; j < 2; ++j) pair[j] = x[i + j];
        t = pair[0] * pair[1];
        if (i < n) y[g * 60 + i] = t + u;
      }
      for (int i = 0; i < 60; ++i; @inner) { t = i; pair[0] = t; y[g * 60 + i] += pair[0]; }
    }""")
def test_temporaries_declared_at_the_top_belong_to_each_iteration(compiled):
    assert_starts_with(run(compiled, 60), [X[:60] * X[1:61] + X[:60] + np.arange(60)] * 2)


@kernel("""
    int width = 1;
    const bool is_odd = n & 1;
    for (;; width *= 2) {
      if (width > n) break;
      const short scale = is_odd ? ceil(sqrt((float)width)) : 0;
      for (int i = 0; i < width; ++i; @tile(4, @outer, @inner)) y[i] += scale + is_odd;
    }
    if (width == 16) { for (int i = 0; i < 1; ++i; @tile(4, @outer, @inner)) y[8] = width; }""")
def test_host_scalars_branches_and_loops_decide_the_launches(compiled):
    assert_starts_with(run(compiled, 9), [12, 10, 7, 7, 4, 4, 4, 4, 16])


@kernel(
    """
    int count = n, total = 0;
    for (int j = 0; j < count; ++j) total += x[j] * weights[j % 2];
    count = 2;
    for (int i = 0; i < count; ++i; @tile(4, @outer, @inner)) y[i] = total;
    for (int i = 0; i < count; ++i; @tile(4, @outer, @inner)) y[2 + i] = y[i] + total;""",
    before="const int weights[] = {3, 5};",
)
def test_host_code_that_reads_arrays_runs_in_the_nests_that_need_it(compiled):
    total = X[:4] @ [3, 5, 3, 5]
    y = run(compiled, 4)
    assert_starts_with(y, [total, total, 2 * total, 2 * total])


RESERVED = ["target", "loop", "let", "fn", "self", "select", "exp", "kb_args", "__x", "k_f32"]
RESERVED += ["threadIdx", "linux", "atomicAdd"]


@kernel(
    f"""
    for (int i = 0; i < n; ++i; @tile(4, @outer, @inner)) {{
      {" ".join(f"int {name} = x[i] + {number};" for number, name in enumerate(RESERVED))}
      @atomic y[i] += (i > 1 ? i : 0) + filter({" + ".join(RESERVED)});
    }}""",
    before="const int var[] = {1, 2}; int filter(int override) { return override * var[override < 0]; }",
)
def test_names_that_a_backend_reserves(compiled):
    expected = len(RESERVED) * X[:3] + sum(range(len(RESERVED))) + [0, 0, 2]
    assert_starts_with(run(compiled, 3), expected)


@kernel("""
    for (int i = 0; i < 4; ++i; @tile(4, @outer, @inner)) {
      int a = 0, b = 0;
      const int chosen = i & 1 ? ++a : x[i + (i & 1) * 100000000];
      if (i > 1 && ++b) a += 10;
      y[i] = chosen * 1000 + a * 10 + b + (n != 0 && 7 / n > 1) + (n ? 7 / n : 0);
    }""")
def test_only_the_operands_that_c_evaluates_take_effect(compiled):
    assert_starts_with(run(compiled, 0), [X[0] * 1000, 1010, X[2] * 1000 + 101, 1111])


@pytest.mark.parametrize("n", [0, 5, 64, 1001])
@kernel("""
    for (int g = 0; g < 1; ++g; @outer) for (int t = 0; t < 16; ++t; @inner) {
      const int first = 2 * t;
      int sum = t;
      for (int c = first; c + 2 <= n; c += 32) sum += x[c] * x[c + 1];
      for (int c = n - n % 2 + t; c < n; c += 16) sum += x[c];
      y[t] = sum + first;
    }""")
def test_iterations_that_each_stride_through_an_array(compiled, n):
    expected = 3 * np.arange(16)
    np.add.at(expected, np.arange(n // 2) % 16, X[: n - n % 2 : 2] * X[1:n:2])
    expected[0] += X[n - 1] * (n % 2)
    assert_starts_with(run(compiled, n), expected)


@kernel("""
    const unsigned hash = (n * 2654435761u) * 4000000007u - 4000000000u;
    for (int i = 0; i < 1; ++i; @tile(4, @outer, @inner)) y[0] = hash >> 1;""")
def test_host_arithmetic_wraps_as_c_does(compiled):
    assert run(compiled, 3)[0] == (3 * 2654435761 * 4000000007 - 4000000000) % 2**32 >> 1


@kernel(
    """
    for (int g = 0; g < 2; ++g; @outer) {
      int left = 1;
      while (left > 0) {
        left = 0;
        for (int r = 0; r < 3; ++r; @inner) for (int c = 0; c < 8; ++c; @inner) {
          const int at = g * 24 + r * 8 + c;
          if (y[at] < at % n) { y[at] += 1; left += 1; }
        }
      }
    }""",
    bound=(40,),
)
def test_spare_threads_of_a_fixed_group_leave_a_loop_with_the_others(compiled):
    assert_starts_with(run(compiled, 5), np.arange(48) % 5)


@pytest.mark.parametrize("n", [0, 1, 4, 7])
@declared.kernel(
    """@kernel void k(const int n, int *y) {
      for (int g = 0; g < 1; ++g; @outer) for (int t = 0; t < 1; ++t; @inner) {
        int outliving;
        #pragma unroll
        for (outliving = 1; outliving < 20; outliving *= 3) y[0] += outliving;
        y[1] = outliving;
        #pragma unroll
        for (int i = 3; i >= 0; --i) {
          #pragma unroll
          for (int j = 0; j < 4; ++j) { if (j > i) break; y[2] += 10 * i + j; }
        }
        #pragma unroll 3
        for (int i = 0; i < n; ++i) { const int square = i * i; if (i == 2) continue; y[3] += square; }
      }
    }""",
    "n: i32; y: inout i32[m]",
)
def test_unrolling_changes_no_result(compiled, n):
    y = compiled.run(n=n, m=4, y=np.zeros(4, np.int32))["y"]
    assert y.tolist() == [13, 27, 210, sum(i * i for i in range(n) if i != 2)]
