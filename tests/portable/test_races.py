"""Elements that many iterations read and overwrite: the result of the loops in order, or a refusal."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from support.declared import kernel
from support.portable import RUNNING, THREADED, build, emit, variant

from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import SourceError

ARGS = "n: i32; x: in T[size]; y: inout T[size]"
HELPERS = (
    "T add(T a, T b) { return a + b; } T get(T *p, int k) { return p[k]; } "
    "void put(T *p, int k, T v) { p[k] = v; }\n#define MAX(a, b) ((a) > (b) ? (a) : (b))\n"
)
N = 4000
X = np.random.default_rng(3).integers(-50, 50, N + 8)
X[[1234, 2345]] = 90, -90
ELEMENTS = 2
"""Each statement has this many of `y`, which it calls `r`, to itself."""

IN_ANY_TYPE = [
    "r[0] = r[0] + x[i] + 1;",
    "r[0] = x[i] + r[0] - 1;",
    "if (x[i] > r[0]) r[0] = x[i];",
    "if (i % 2 == 1 && r[0] > x[i]) r[0] = x[i];",
    "r[0] = MAX(x[i], r[0]);",
    "T t = r[0]; r[0] = t + x[i];",
    "T t = r[0]; if (x[i] > t) t = x[i]; r[0] = t;",
    "T t = r[0]; for (int j = 0; j < 3; ++j) t += x[i + j]; r[0] = t;",
    "const T a = r[0], b = r[1]; r[0] = a + x[i]; r[1] = b - 1;",
    "r[0] = x[i] > 0 ? r[0] + 2 : r[0];",
    "r[0] = add(r[0], x[i]);",
    "r[0] += r[1];",
    "r[0] = r[0] || x[i] == 90;",
    "if (i == 0) r[0] += 5; r[0] += x[i];",
    "for (int j = 0; j < 70; ++j) if (i == j) r[0] += 1;",
    "r[0] = 2; for (int j = 0; j < 3; ++j) r[0] += x[j];",
    "if (i < 1) r[0] = r[0] * 2 + x[i];",
    "if (x[i] == 90) r[0] = r[0] * 2 + x[i];",
    "if (x[i] > r[0]) r[0] = MAX(r[0], x[i]);",
    "if (n < 0) r[1] = r[0]; else r[0] += x[i];",
    "if (n == 1) r[0] = r[0] * 2 + x[i];",
    "if (r[0] != 7) r[0] = 7;",
    "put(r, n % 2, get(r, n % 2) + x[i]);",
    "for (int j = 0; j < 2; ++j) put(r, 1 - j, get(r, 1 - j) + x[i + j]);",
    "const int p = n % 2; r[p] = r[n % 2] + x[i];",
    "int p = n % 2; const int q = p; ++p; r[q] += x[i];",
    "r[0] = x[i] == 90 ? 1 : r[0]; r[1] = x[i] != -90 ? r[1] : 2;",
    "T f = r[0]; if (x[i] == 90) f = 0; r[0] = f;",
    "if (r[0] < 0) r[0] = -r[0];",
]
REORDERABLE = {
    "f32": [
        *IN_ANY_TYPE,
        "r[0] = fma(x[i], 2, r[0]);",
        "r[0] = fmax(r[0], x[i]);",
        "r[0] = fmin(fmin(x[i], r[0]), x[i + 1]);",
        "if (0.5 * x[i] > r[0]) r[0] = 0.5 * x[i];",
        "if (i % 500 == 0) r[0] = 4 * r[0] / 2;",
        "r[0] = fabs(r[0]);",
    ],
    "i32": [
        *IN_ANY_TYPE,
        "r[0] = (r[0] ^ x[i]) ^ i;",
        "r[0] = r[0] && x[i] != 90;",
        "r[0] = r[0] && x[i] != 91;",
        "if (i % 500 == 0) r[0] <<= 1;",
        "if (i % 2000 == 0) r[0] /= -2;",
    ],
}
IN_ORDER = [
    "»r[0] = r[0] / 2 + x[i];",
    "»r[0] = x[i] - r[0];",
    "const T t = r[0]; »r[0] = t / 2 + x[i];",
    "if (x[i] > r[0]) { »r[0] = x[i]; r[1] = i; }",
    "r[0] += x[i]; »r[1] = r[0] * i;",
    "r[0] += x[i]; »r[0] *= -1;",
    "»r[0] = i == 3 ? x[i] : r[0];",
    "r[0] = x[i]; »r[0] += 1;",
    "if (i > 0) »r[0] = r[0] / 2 + 1;",
    "for (int j = i; j < n; j += 64) »r[0] = r[0] / 2 + x[j];",
]
LOOPS = {
    "tiled": "for (int i = 0; i < n; ++i; @tile(64, @outer, @inner))",
    "inner": "for (int g = 0; g < 1; ++g; @outer) for (int i = 0; i < n; ++i; @inner)",
    "fixed": "for (int g = 0; g < 1; ++g; @outer) for (int i = 0; i < 64; ++i; @inner)",
}


def source(loop, statements):
    blocks = (f"{{ T *r = y + {ELEMENTS * k};\n{statement} }}" for k, statement in enumerate(statements))
    loops = "\n".join(f"{loop} {block}" for block in blocks)
    return f"{HELPERS}@kernel void k(const int n, const T *x, T *y) {{\n{loops}\n}}"


def arrays(dtype):
    return {"x": X.astype(DTYPES[dtype].numpy()), "y": np.full(X.size, 9, DTYPES[dtype].numpy())}


@pytest.fixture(scope="module")
def as_plain_c(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs cc")
    results = {}

    def run(text, dtype):
        if (text, dtype) not in results:
            plain = f"#include <math.h>\ntypedef {'float' if dtype == 'f32' else 'int'} T;\n{text}"
            for attribute in ("; @tile(64, @outer, @inner)", "; @outer", "; @inner", "@kernel", "@shared"):
                plain = plain.replace(attribute, "").replace("@barrier", "")
            path = tmp_path_factory.mktemp("races") / "k.so"
            command = ["cc", "-shared", "-fPIC", "-xc", "-", "-lm", "-o", path]
            subprocess.run(command, input=plain, text=True, check=True)
            x, y = arrays(dtype).values()
            ctypes.CDLL(str(path)).k(N, x.ctypes, y.ctypes)
            results[text, dtype] = y
        return results[text, dtype]

    return run


def run(compiled, dtype):
    return compiled.run(n=N, size=X.size, **arrays(dtype))["y"]


def assert_as_in_c(backend, text, dtype, as_plain_c):
    compiled = build(backend, text, variant(ARGS, dtype=dtype))
    np.testing.assert_array_equal(run(compiled, dtype), as_plain_c(text, dtype))


def reorderable(loop, dtype):
    blocks = [f"{{ T *r = y + {ELEMENTS * k}; {one} }}" for k, one in enumerate(REORDERABLE[dtype])]
    return pytest.param(source(LOOPS[loop], ["\n".join(blocks)]), dtype, id=f"{loop}-{dtype}")


@pytest.mark.parametrize("backend", RUNNING)
@pytest.mark.parametrize(("text", "dtype"), [reorderable("tiled", "f32"), reorderable("inner", "i32")])
@kernel("$text", ARGS, dtype="$dtype")
def test_updates_that_may_be_reordered_lose_nothing(compiled, text, dtype, as_plain_c):
    np.testing.assert_array_equal(run(compiled, dtype), as_plain_c(text, dtype))


@pytest.mark.parametrize("backend", RUNNING)
@kernel(
    """@kernel void k(const int n, const T *x, T *y) {
      for (int g = 0; g < n / 80; ++g; @outer) {
        @shared T most;
        most = -1000;
        T sum = y[4];
        for (int t = 0; t < 20; ++t; @inner) {
          const int i = (g * 20 + t) * 4;
          *(vec<T, 4> *)y += vload<4>(x + i);
          if (x[i] > most) most = x[i];
          sum += x[i];
        }
        y[4] = sum;
        y[5] = y[5] + most + 1;
      }
    }""",
    ARGS,
)
def test_a_vector_and_a_shared_variable_gather_every_share(compiled):
    y = run(compiled, "f32")
    rows = X[:N].reshape(-1, 20, 4)
    assert list(y[:6] - 9) == [*rows.sum((0, 1)), rows[..., 0].sum(), (rows[..., 0].max(1) + 1).sum()]


@pytest.mark.parametrize("loop", LOOPS)
def test_the_cpu_runs_in_order_what_cannot_be_reordered(loop, as_plain_c):
    text = source(LOOPS[loop], IN_ORDER).replace("»", "")
    assert_as_in_c("cpu", text, "i32", as_plain_c)


@pytest.mark.parametrize("statement", IN_ORDER)
@pytest.mark.parametrize("loop", LOOPS)
def test_a_gpu_refuses_what_cannot_be_reordered(loop, statement):
    text = source(LOOPS[loop], [statement])
    before = text[: text.index("»")].split("\n")
    with pytest.raises(SourceError, match=r"loop on line 4 .* order matters") as caught:
        emit(THREADED[0], text.replace("»", ""), variant(ARGS, dtype="i32"))
    span = caught.value.diagnostic.span
    assert (span.line, span.column) == (len(before), len(before[-1]) + 1)
    assert "plain loop" in caught.value.diagnostic.hint


@pytest.mark.parametrize(
    "loop",
    [
        "for (int g = 0; g < 1; ++g; @outer) for (int i = 0; i < 1; ++i; @inner)",
        "for (int i = 0; i < 1; ++i; @tile(64, @outer, @inner))",
        "const int m = n > 0 ? 1 : 0; for (int i = 0; i < m; ++i; @tile(64, @outer, @inner))",
        f"if (n <= 1) {LOOPS['tiled']}",
        f"{LOOPS['tiled']} if (i >= n - 1)",
        f"{LOOPS['tiled']} if (i > 2 && i < 4)",
    ],
)
def test_a_loop_in_which_one_iteration_does_the_work_is_not_refused(loop, as_plain_c):
    assert_as_in_c("wgpu", source(loop, ["r[0] = r[0] * 2 + x[i];"]), "i32", as_plain_c)


@pytest.mark.parametrize("loop", LOOPS)
def test_a_named_condition_that_picks_one_iteration_needs_no_atomic(loop):
    statement = "const bool is_first = i == 0; if (is_first) { T t = r[0]; r[0] = t + x[i]; }"
    text = emit("cuda", source(LOOPS[loop], [statement]), variant(ARGS, dtype="i32")).text
    assert "atomic" not in text[text.index("__global__") :]


GROUP = "for (int g = 0; g < 1; ++g; @outer)"
INNER = "for (int i = 0; i < 64; ++i; @inner)"
HALVE = "r[0] = r[0] / 2 + x[i];"


@pytest.mark.parametrize(
    "statement",
    [
        f"{INNER} if (n > 3) {{ @barrier; {HALVE} }}",
        f"{INNER} if (n != 4) r[1] = 1; else {{ @barrier; {HALVE} }}",
        f"{INNER} for (int k = 0; k < n % 8; ++k) {{ @barrier; {HALVE} }}",
        f"{INNER} if (i < 48) {{ @barrier; {HALVE} }}",
        f"{INNER} if (i < 48) {{ @barrier; r[0] += x[i]; r[i + 2] = r[0]; }}",
        f"for (int k = 0; k < 2; ++k) {INNER} {{ r[k] += x[i]; r[k] *= -1; }}",
        f"for (int k = 0; k < 2; ++k) {INNER} {{ r[k] = x[i]; r[k] += 1; }}",
    ],
)
def test_neither_a_barrier_nor_an_outer_counter_hides_a_certain_race(statement):
    with pytest.raises(SourceError, match="order matters"):
        emit(THREADED[0], source(GROUP, [statement]), variant(ARGS, dtype="i32"))


def test_what_may_be_right_there_is_not_refused(as_plain_c):
    statements = [
        f"if (n < 3) {{ {INNER} {{ @barrier; {HALVE} }} }}",
        f"{INNER} for (int k = 0; k < 2; ++k) {{ @barrier; if (k == n) {HALVE} }}",
        f"{INNER} if (i == 3) {{ @barrier; {HALVE} }}",
        f"{INNER} if (i < 48) {{ @barrier; r[0] = r[0] - r[0] % 4; }}",
        f"{INNER} if (i < 48) {{ @barrier; r[0] |= x[i] & 7; r[1] |= r[0]; }}",
        f"for (int k = 0; k < 1 + (n < 0); ++k) {INNER} {{ r[k] |= x[i] & 7; r[k + 1] |= r[k]; }}",
    ]
    assert_as_in_c("wgpu", source(GROUP, statements), "i32", as_plain_c)


UPDATES = """for (int i = 0; i < 64; ++i; @inner) {
  if (x[i] > most) most = x[i];
  sum = sum + x[i] + 1; sum += 0; idle += 0;
  any = any || x[i] > 40; all = all && x[i] > 0; all &= x[i] < 0;
}"""
SET_BY_ONE = f"""#include <stdbool.h>
@kernel void k(const int n, const T *x, T *y) {{
  for (int g = 0; g < 1; ++g; @outer) {{
    T most = 0, idle = 3; long sum = 0; bool any = false, all = true;
    {UPDATES}
    y[0] = most; y[1] = sum; y[2] = any; y[3] = all;
    for (int i = 0; i < 64; ++i; @inner) if (i == 1) {{ most = sum = x[i]; any = false; all = true; }}
    {UPDATES}
    y[4] = most; y[5] = sum; y[6] = any; y[7] = all; y[8] = idle;
  }}
}}"""


@pytest.mark.parametrize("backend", RUNNING)
@kernel(SET_BY_ONE, ARGS, dtype="i32")
def test_a_variable_that_one_iteration_sets_is_reduced_before_and_after(compiled, as_plain_c):
    np.testing.assert_array_equal(run(compiled, "i32"), as_plain_c(SET_BY_ONE, "i32"))


SHARED_TRUTHS = """#include <stdbool.h>
@kernel void k(const int n, const T *x, T *y) {
  for (int g = 0; g < 1; ++g; @outer) {
    @shared bool any[2], all[2];
    any[0] = any[1] = false; all[0] = all[1] = true;
    for (int i = 0; i < n; ++i; @inner) {
      any[0] = any[0] || x[i] == 90; any[1] |= x[i] == 90;
      all[0] = all[0] && x[i] != 90; all[1] &= x[i] != 90;
    }
    y[0] = any[0]; y[1] = any[1]; y[2] = all[0]; y[3] = all[1];
  }
}"""


@pytest.mark.parametrize("backend", RUNNING)
@kernel(SHARED_TRUTHS, ARGS, dtype="i32")
def test_shared_truth_values_gather_every_iteration(compiled, as_plain_c):
    np.testing.assert_array_equal(run(compiled, "i32"), as_plain_c(SHARED_TRUTHS, "i32"))
