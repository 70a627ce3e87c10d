"""What OKL and kbuild add to C."""

import numpy as np
import pytest
from support import declared
from support.front_end import ARGS, HEAD, find, front, kernel
from support.portable import RUNNING

from kbuild import ir
from kbuild.ir import effects
from kbuild.ir.program import Machine

N = 40
X = np.arange(1, N + 1, dtype=np.float32)
WRITTEN = "n: i32; x: in f32[n]; y: inout f32[n]"


def run(compiled):
    return compiled.run(n=N, x=X, y=np.zeros_like(X))["y"]


def once(body, before=""):
    return declared.kernel(kernel(f"if (i == 0) {{ {body} }}", before), WRITTEN)


@pytest.mark.parametrize("backend", RUNNING)
@once("""
      float4 a = *(const float4 *)x, b = {1, 0, 2};
      a = a.wzyx;
      a *= a.x;
      ((float4 *)y)[0] = a + b;
      vec<int, 2> whole = (vec<int, 2>)(vload<2>(x + 4) / 2);
      vstore(y + 4, whole << 1);
      float3 u = make_float3(x[0], x[1], x[2]), v = float3(0, 3, 4);
      u = cross(u, v);
      vstore(y + 6, u);
      y[9] = dot(u, u) + length(v);
      vstore(y + 10, clamp(float2{x[0], x[8]}, 2, 5));
      vstore(y + 12, fabs(-vload<4>(y)).wzyx);""")
def test_vectors_work_lane_by_lane(compiled):
    expected = [17, 12, 10, 4, 4, 6, -1, -4, 3, 31, 2, 5, 4, 10, 12, 17]
    assert run(compiled)[:16].tolist() == expected


def test_a_whole_vector_moves_in_one_access():
    result = front(kernel("float4 v = vload<4>(x + 4 * i); ((float4 *)y)[i] = v; y[0] = vload<1>(x)[0];"))
    accesses = [(var.name, type.lanes) for var, type in effects.vector_accesses(result.body)]
    assert accesses == [("x", 4), ("y", 4)]


@pytest.mark.parametrize("backend", RUNNING)
@once(
    """
      float a = x[0]; bump(a, 2); auto &b = a; b *= 2; last(y) = a;
      matrix m = y; float *t @dim(2, 3) @dimOrder(1, 0) = y;
      m(1, 0 + 1) = 1; t(1, 0 + 1) = 2;""",
    before="""
      void bump(float &v, const float &by) { v += by; }
      float &last(float *p) { return p[7]; }
      typedef float *matrix @dim(2, 3);""",
)
def test_references_and_dim_name_the_same_memory(compiled):
    assert run(compiled)[:8].tolist() == [0, 0, 0, 1, 2, 0, 0, 6]


HEADERS = {
    "int j = 3; j <= n - 5; j += 4": range(3, N - 4, 4),
    "int j = n - 1; j >= 0; j -= 3": range(N - 1, -1, -3),
    "int j = n - 2; 4 < j; j += -5": range(N - 2, 4, -5),
    "int j = 2; j != n; j = j + 2": range(2, N, 2),
    "unsigned j = n; j < 7; ++j": range(0),
    "int j = n; j < 7; j += 2": range(0),
    "size_t j = 1; j < min(n, 30); j += n / 8": range(1, 30, 5),
    "int j = 0; j < n - 40; j += n - 40": range(0),
    "short j = 0; j < twice(n / 4); j++": range(20),
}
NESTS = " ".join(
    f"for ({header}; @tile(1 + 2, @outer, @inner)) y[j] += {2**bit};" for bit, header in enumerate(HEADERS)
)


@pytest.mark.parametrize("backend", RUNNING)
@declared.kernel(f"int twice(int v) {{ return 2 * v; }} {HEAD} {{ {NESTS} }}", WRITTEN)
def test_a_parallel_loop_visits_what_its_header_says(compiled):
    y = run(compiled).astype(int)
    for bit, (header, visited) in enumerate(HEADERS.items()):
        assert np.flatnonzero(y >> bit & 1).tolist() == sorted(visited), header


@pytest.mark.parametrize("backend", RUNNING)
@declared.kernel(
    HEAD
    + """ {
      for (int row = 0; row < 5; ++row; @tile(2, @outer, @inner))
        for (int column = 0; column < n / 5 - 1; ++column; @tile(4, @outer, @inner)) {
          if (column == row) continue;
          y[row * 8 + column] += 1;
        }
    }""",
    WRITTEN,
)
def test_nested_tiles_cover_a_rectangle(compiled):
    expected = np.pad(1 - np.eye(5, 7), ((0, 0), (0, 1)))
    np.testing.assert_array_equal(run(compiled).reshape(5, 8), expected)


def test_a_range_that_starts_at_the_groups_offset_is_constant():
    text = f"""{HEAD} {{
      for (int b = 0; b < n; ++b; @outer) {{
        const int first = b * 32, end = first + 32;
        for (int j = first; j < end; j += 2; @inner) y[j] = 0;
        for (long j = 32 * b; j < (b + 1) * 32; ++j; @inner) y[j] = 0;
      }}
    }}"""
    outer, *inner = find(front(text), ir.Parallel)
    assert (outer.index.name, outer.count.var.name) == ("b", "n")
    assert [loop.count.value for loop in inner] == [16, 32]


def test_every_form_of_atomic_update_is_recognised():
    body = """@atomic { y[0] += x[i]; y[1]--; y[2] = x[i] * y[2]; y[3] = fmax(y[3], x[i]); y[4] = x[i]; }
      @atomic (*y) /= 2;"""
    result = front(kernel(body), machine=Machine(emulated=frozenset({("fmax", ir.F32)})))
    assert [update.op for update in find(result, ir.Atomic)] == ["+", "-", "*", "max", "=", "/"]
    assert not find(result, ir.Store)


@pytest.mark.parametrize("backend", RUNNING)
@declared.kernel(
    """typedef struct { float scale; float2 shift; } Move;
    @kernel void k(int n, const Move *moves, const float3 by, char tag, float *y) {
      n -= 1;
      for (int i = 0; i <= n; ++i; @tile(8, @outer, @inner))
        y[i] = moves[i].scale * by.z + moves[i].shift.y + tag;
    }""",
    "n: i32; moves: in f32[n, 4]; by: in f32[3]; tag: i32; y: out f32[n]",
)
def test_structs_and_vectors_bind_to_flat_arrays(compiled):
    y = compiled.run(n=10, moves=X, by=X[:3], tag=257, y=np.zeros(10, np.float32))["y"]
    np.testing.assert_array_equal(y, X[::4] * 3 + X[3::4] + 1)


@pytest.mark.parametrize(
    ("body", "options", "dtype"),
    [
        ("y[i] = x[i] * 0.1;", {}, "f64"),
        ("y[i] = x[i] * 0.1;", {"literal_type": ir.F32}, "f32"),
        ("y[i] = x[i] * 0.1;", {"machine": Machine(narrow_literals=True)}, "f32"),
        ("y[i] = x[i] * 0.1; double d;", {"machine": Machine(narrow_literals=True)}, "f64"),
        ("y[i] = sqrt(x[i]) * (half)x[i];", {}, "f32"),
        ("y[i] = sqrt(i) * x[i];", {}, "f64"),
    ],
)
def test_the_type_of_a_product_follows_its_literals_and_functions(body, options, dtype):
    (store,) = find(front(kernel(body), **options), ir.Store)
    assert (store.value.operand if isinstance(store.value, ir.Cast) else store.value).type.name == dtype


@pytest.mark.parametrize(("dtype", "value"), [("f32", 1), ("f16", 2), ("i32", 3)])
def test_source_can_test_a_type_at_compile_time(dtype, value):
    body = "if ((T)0.5 == 0) y[i] = 3; else if (sizeof(T) == 4) y[i] = 1 + as_int((T)0); else y[i] = 2;"
    (store,) = find(front(kernel(body), ARGS, dtype=dtype), ir.Store)
    assert store.value == ir.Const(value, ir.F32)


def test_other_kernels_and_unused_helpers_are_not_compiled():
    before = "@kernel void other(unknown_t *p) { p = ; } float unused(float v) { return missing(v); }"
    assert [param.name for param in front(kernel("y[i] = 0;", before)).params] == ["n", "x", "y"]
