"""Loop nests give what they give when run in order, on every backend."""

import numpy as np
import pytest
from support.portable import RUNNING, build, variant

from kbuild.core.errors import ArgumentError

pytestmark = pytest.mark.parametrize("backend", RUNNING)

ARGS = "n: i32; x: in i32[size]; y: inout i32[size]"
X = np.random.default_rng(1).integers(1, 100, 4096, dtype=np.int32)


def run(backend, body, n=0, *, before="", bound=None, size=X.size):
    text = f"{before}\n@kernel void k(const int n, const int *x, int *y) {{\n{body}\n}}"
    arrays = {"x": np.resize(X, size), "y": np.zeros(size, np.int32)}
    return build(backend, text, variant(ARGS, bound)).run(n=n, size=size, **arrays)["y"]


def assert_starts_with(actual, expected):
    """The rest must be untouched."""
    expected = np.ravel(expected)
    np.testing.assert_array_equal(actual, np.pad(expected, (0, actual.size - expected.size)))


@pytest.mark.parametrize("n", [0, 1, 100])
def test_a_tile_on_a_loop_whose_step_is_not_one(backend, n):
    y = run(backend, "for (int i = 2; i < n; i += 3; @tile(8, @outer, @inner)) y[i] += 1;", n)
    assert list(np.flatnonzero(y)) == list(range(2, n, 3)) and y.max(initial=0) <= 1


@pytest.mark.parametrize("size", ["4 + 3", "1 << 3", "n / 10"])
def test_a_tile_size_that_is_an_expression(backend, size):
    y = run(backend, f"for (int i = 0; i < n; i += 2; @tile({size}, @outer, @inner)) y[i / 2] += i;", 100)
    assert_starts_with(y, range(0, 100, 2))


def test_tiles_within_tiles(backend):
    body = """
    for (int r = 0; r < n; ++r; @tile(4, @outer, @inner))
      for (int c = 0; c < 50; ++c; @tile(16, @outer, @inner)) y[r * 50 + c] += x[c] + r;"""
    assert_starts_with(run(backend, body, 7), X[:50] + np.arange(7)[:, None])


def test_explicit_axes_in_another_order_than_the_nesting(backend):
    body = """
    for (int a = 0; a < 2; ++a; @outer(0)) for (int b = 0; b < n; ++b; @outer(1))
      for (int i = 0; i < 3; ++i; @inner(0)) for (int j = 0; j < 5; ++j; @inner(2))
        for (int l = 0; l < 7; ++l; @inner(1)) {
          const int at = (((a * n + b) * 3 + i) * 5 + j) * 7 + l;
          y[at] += at;
        }"""
    assert_starts_with(run(backend, body, 3), range(2 * 3 * 105))


def test_sibling_inner_loops_of_different_lengths(backend):
    body = """
    for (int g = 0; g < 1; ++g; @outer) {
      for (int i = 0; i < 4; ++i; @inner) y[i] += 1;
      for (int i = 0; i < 2000; ++i; @inner) y[i] += 10;
      for (int i = 0; i < n; ++i; @inner) y[i] += 100;
    }"""
    at = np.arange(2000)
    assert_starts_with(run(backend, body, 700), (at < 4) + 10 + 100 * (at < 700))


def test_a_flat_loop_beside_a_square_nest_uses_the_whole_group(backend):
    body = """
    for (int g = 0; g < 1; ++g; @outer) {
      @shared int tile[256];
      @exclusive int mine;
      for (int i = 0; i < 256; ++i; @inner) tile[i] = x[i];
      for (int r = 0; r < 16; ++r; @inner) for (int c = 0; c < 16; ++c; @inner) mine = tile[c * 16 + r];
      for (int r = 0; r < 16; ++r; @inner) for (int c = 0; c < 16; ++c; @inner) y[r * 16 + c] = mine;
    }"""
    assert_starts_with(run(backend, body), X[:256].reshape(16, 16).T)


def test_a_barrier_follows_an_inner_loop_that_ends_an_if(backend):
    body = """
    for (int g = 0; g < 2; ++g; @outer) {
      @shared int s[256];
      if (n > 0) { for (int i = 0; i < 256; ++i; @inner) s[i] = x[i]; }
      for (int i = 0; i < 256; ++i; @inner) y[g * 256 + i] = s[255 - i];
    }"""
    assert_starts_with(run(backend, body, 1), [X[255::-1]] * 2)


def test_consecutive_inner_loops_see_each_others_writes_to_an_argument(backend):
    body = """
    for (int g = 0; g < 1; ++g; @outer) {
      for (int i = 0; i < 256; ++i; @inner) y[i] = x[i];
      for (int i = 0; i < 256; ++i; @inner) y[256 + i] = y[255 - i];
    }"""
    assert_starts_with(run(backend, body), [X[:256], X[255::-1]])


def test_code_between_the_levels_takes_effect_once(backend):
    body = """
    for (int g = 0; g < 2; ++g; @outer) {
      y[g] += 1;
      for (int r = 0; r < 3; ++r; @inner) {
        y[2 + g * 3 + r] += 2;
        for (int c = 0; c < 32; ++c; @inner) if (c == 31) y[2 + g * 3 + r] += y[g];
      }
    }"""
    assert_starts_with(run(backend, body), [1, 1, *[3] * 6])


def test_a_barrier_inside_an_inner_loop_splits_it(backend):
    body = """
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
    }"""
    assert_starts_with(run(backend, body), X[:128].sum() - X[:128])


def test_a_barrier_in_a_loop_that_iterations_leave_at_different_times(backend):
    body = """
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
    }"""
    assert_starts_with(run(backend, body), np.cumsum(range(20)))


def test_a_barrier_under_a_condition_read_from_shared_memory(backend):
    body = """
    for (int g = 0; g < 1; ++g; @outer) {
      @shared int left;
      left = n;
      while (left > 0) {
        for (int i = 0; i < 20; ++i; @inner) y[i] += left;
        if (y[19] > 11) break;
        left -= 1;
      }
    }"""
    assert_starts_with(run(backend, body, 5), [5 + 4 + 3] * 20)


def test_exclusives_under_ranges_that_only_the_call_knows(backend):
    body = """
    for (int g = 0; g < 1; ++g; @outer) {
      @exclusive int kept[2];
      kept[1] = 7;
      for (int r = 0; r < n; ++r; @inner) for (int c = 0; c < n + 2; ++c; @inner) kept[0] = r * c;
      for (int r = 0; r < n; ++r; @inner) for (int c = 0; c < n + 2; ++c; @inner)
        y[r * (n + 2) + c] = kept[0] + kept[1];
    }"""
    assert_starts_with(run(backend, body, 5), np.outer(range(5), range(7)) + 7)
    with pytest.raises(ArgumentError, match="exclusive variables allow 1024"):
        run(backend, body, 32)


@pytest.mark.parametrize("count", ["min(64, n - g)", "(g + 64 < n ? 64 : n - g)", "lesser(g + 64, n) - g"])
def test_exclusives_under_a_range_that_is_cut_to_a_tile(backend, count):
    body = f"""
    for (int g = 0; g < n; g += 64; @outer) {{
      @exclusive int kept;
      const int count = {count};
      for (int i = 0; i < count; ++i; @inner) kept = x[g + i];
      for (int i = 0; i < count; ++i; @inner) y[g + i] = kept;
    }}"""
    before = "int lesser(int a, int b) { if (a < b) return a; return b; }"
    assert_starts_with(run(backend, body, 3000, before=before), X[:3000])


def test_a_launch_beyond_the_stated_bound_is_refused_before_it_runs(backend):
    body = "for (int g = 0; g < 1; ++g; @outer) for (int i = 0; i < n; ++i; @inner) y[i] += 1;"
    assert_starts_with(run(backend, body, 10, bound=(64,)), [1] * 10)
    with pytest.raises(ArgumentError, match=r"k.okl:3: @max_inner_dims allows 64 \(n=65\)"):
        run(backend, body, 65, bound=(64,))


@pytest.mark.parametrize("inner_count", [1, 3])
def test_more_groups_than_an_axis_of_the_grid_takes(backend, inner_count):
    body = f"""
    for (int a = 0; a < n; ++a; @outer) for (int b = 0; b < {inner_count}; ++b; @outer)
      for (int i = 0; i < 1; ++i; @inner) y[a * {inner_count} + b] += a + 1;"""
    y = run(backend, body, 70_001, size=220_000)
    assert_starts_with(y, np.repeat(np.arange(1, 70_002), inner_count))


def test_an_outer_loop_whose_range_the_host_cannot_know_runs_in_order(backend):
    body = """
    for (int a = 0; a < 4; ++a; @outer) for (int b = 0; b < x[a] % 5; ++b; @outer)
      for (int i = 0; i < 8; ++i; @inner) y[(a * 5 + b) * 8 + i] += 1;"""
    assert_starts_with(run(backend, body), np.repeat(np.arange(5) < X[:4, None] % 5, 8))


def test_an_unparenthesised_dim_index(backend):
    body = """
    const int *m @dim(n + 1, 4) = x;
    for (int i = 0; i < 3; ++i; @tile(4, @outer, @inner)) y[i] = m(i << 1, i + 1);"""
    assert_starts_with(run(backend, body, 9), [X[2 * i + 10 * (i + 1)] for i in range(3)])


def test_temporaries_declared_at_the_top_belong_to_each_iteration(backend):
    body = """
    int j, t, u, pair[2];
    for (int g = 0; g < 2; ++g; @outer) {
      for (int i = 0; i < 64; ++i; @inner) {
        if (i < n) u = x[i];
        for (j = 0; j < 2; ++j) pair[j] = x[i + j];
        t = pair[0] * pair[1];
        if (i < n) y[g * 60 + i] = t + u;
      }
      for (int i = 0; i < 60; ++i; @inner) { t = i; pair[0] = t; y[g * 60 + i] += pair[0]; }
    }"""
    assert_starts_with(run(backend, body, 60), [X[:60] * X[1:61] + X[:60] + np.arange(60)] * 2)


def test_host_scalars_branches_and_loops_decide_the_launches(backend):
    body = """
    int width = 1;
    const bool is_odd = n & 1;
    for (;; width *= 2) {
      if (width > n) break;
      const short scale = is_odd ? ceil(sqrt((float)width)) : 0;
      for (int i = 0; i < width; ++i; @tile(4, @outer, @inner)) y[i] += scale + is_odd;
    }
    if (width == 16) { for (int i = 0; i < 1; ++i; @tile(4, @outer, @inner)) y[8] = width; }"""
    assert_starts_with(run(backend, body, 9), [12, 10, 7, 7, 4, 4, 4, 4, 16])


def test_host_code_that_reads_arrays_runs_in_the_nests_that_need_it(backend):
    body = """
    int count = n, total = 0;
    for (int j = 0; j < count; ++j) total += x[j] * weights[j % 2];
    count = 2;
    for (int i = 0; i < count; ++i; @tile(4, @outer, @inner)) y[i] = total;
    for (int i = 0; i < count; ++i; @tile(4, @outer, @inner)) y[2 + i] = y[i] + total;"""
    total = X[:4] @ [3, 5, 3, 5]
    y = run(backend, body, 4, before="const int weights[] = {3, 5};")
    assert_starts_with(y, [total, total, 2 * total, 2 * total])


def test_names_that_a_backend_reserves(backend):
    names = ["target", "loop", "let", "fn", "self", "select", "exp", "kb_args", "__x", "k_f32"]
    names += ["threadIdx", "linux", "atomicAdd"]
    declarations = " ".join(f"int {name} = x[i] + {number};" for number, name in enumerate(names))
    body = f"""
    for (int i = 0; i < n; ++i; @tile(4, @outer, @inner)) {{
      {declarations}
      @atomic y[i] += (i > 1 ? i : 0) + filter({" + ".join(names)});
    }}"""
    before = "const int var[] = {1, 2}; int filter(int override) { return override * var[override < 0]; }"
    expected = len(names) * X[:3] + sum(range(len(names))) + [0, 0, 2]
    assert_starts_with(run(backend, body, 3, before=before), expected)


def test_only_the_operands_that_c_evaluates_take_effect(backend):
    body = """
    for (int i = 0; i < 4; ++i; @tile(4, @outer, @inner)) {
      int a = 0, b = 0;
      const int chosen = i & 1 ? ++a : x[i + (i & 1) * 100000000];
      if (i > 1 && ++b) a += 10;
      y[i] = chosen * 1000 + a * 10 + b + (n != 0 && 7 / n > 1) + (n ? 7 / n : 0);
    }"""
    assert_starts_with(run(backend, body, 0), [X[0] * 1000, 1010, X[2] * 1000 + 101, 1111])


@pytest.mark.parametrize("n", [0, 5, 64, 1001])
def test_iterations_that_each_stride_through_an_array(backend, n):
    body = """
    for (int g = 0; g < 1; ++g; @outer) for (int t = 0; t < 16; ++t; @inner) {
      const int first = 2 * t;
      int sum = t;
      for (int c = first; c + 2 <= n; c += 32) sum += x[c] * x[c + 1];
      for (int c = n - n % 2 + t; c < n; c += 16) sum += x[c];
      y[t] = sum + first;
    }"""
    expected = 3 * np.arange(16)
    np.add.at(expected, np.arange(n // 2) % 16, X[: n - n % 2 : 2] * X[1:n:2])
    expected[0] += X[n - 1] * (n % 2)
    assert_starts_with(run(backend, body, n), expected)


def test_host_arithmetic_wraps_as_c_does(backend):
    body = """
    const unsigned hash = (n * 2654435761u) * 4000000007u - 4000000000u;
    for (int i = 0; i < 1; ++i; @tile(4, @outer, @inner)) y[0] = hash >> 1;"""
    assert run(backend, body, 3)[0] == (3 * 2654435761 * 4000000007 - 4000000000) % 2**32 >> 1


def test_spare_threads_of_a_fixed_group_leave_a_loop_with_the_others(backend):
    body = """
    for (int g = 0; g < 2; ++g; @outer) {
      int left = 1;
      while (left > 0) {
        left = 0;
        for (int r = 0; r < 3; ++r; @inner) for (int c = 0; c < 8; ++c; @inner) {
          const int at = g * 24 + r * 8 + c;
          if (y[at] < at % n) { y[at] += 1; left += 1; }
        }
      }
    }"""
    assert_starts_with(run(backend, body, 5, bound=(40,)), np.arange(48) % 5)


@pytest.mark.parametrize("n", [0, 1, 4, 7])
def test_unrolling_changes_no_result(backend, n):
    text = """@kernel void k(const int n, int *y) {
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
    }"""
    y = build(backend, text, "n: i32; y: inout i32[m]").run(n=n, m=4, y=np.zeros(4, np.int32))["y"]
    assert y.tolist() == [13, 27, 210, sum(i * i for i in range(n) if i != 2)]
