"""What OCCA takes beyond C: its spellings, and C++'s overloads and templates."""

from dataclasses import replace

import numpy as np
import pytest
from support.front_end import HEAD, find, front, kernel
from support.portable import build, variant

from kbuild import ir
from kbuild.core.signature import Parameter
from kbuild.ir.text import show

PLAIN = """@kernel void k(const int n, const float *x, float *y) {
  for (int i = 0; i < n; ++i; @tile(16, @outer, @inner)) if (i > 1 && !(i & 2)) y[i] = x[i];
}"""
LOOP = "for (int i = 0; i < n; ++i; @tile(16, @outer, @inner))"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.replace("@", "@ ").replace("float *y", "@ restrict float *y"),
        PLAIN.replace("const float *x", "@\n  globalPtr const float *x"),
        PLAIN.replace("int n", "int &n"),
        f'#include <cstring>\nusing namespace std;\nextern "C" {{ {PLAIN} }}',
        PLAIN.replace("&& !(i & 2)", "and not (i bitand 2)"),
        PLAIN.replace(LOOP, 'OKL("@tile(16, @outer, @inner)"); for (int i = 0; i < n; ++i)'),
        PLAIN.replace(LOOP, "#pragma occa attributes @tile(16, @outer, @inner)\nfor (int i = 0; i < n; ++i)"),
        '@directive("#define TILE 16") ' + PLAIN.replace("16", "TILE"),
        "#define FIRST(a) a \\  \\\n > 1\n" + PLAIN.replace("i > 1", "FIRST(i)"),
        PLAIN.replace("(i & 2)", "(i; & 2)"),
        f"namespace one::two {{ const int size = 16; {PLAIN.replace('16', 'size')} }}",
        PLAIN.replace("const float *x", "const void *x").replace("x[i]", "((const float *)x)[i]"),
        f"#if OCCA_VERSION >= 10000 and defined(__OCCA__) and OCCA_USING_GPU\n{PLAIN}\n#endif",
    ],
)
def test_another_spelling_gives_the_same_kernel(text):
    assert show(front(text)) == show(front(PLAIN))


def test_the_extents_of_a_typedef_may_name_the_kernels_parameters():
    indexed = PLAIN.replace("x[i]", "x(i, 1)")
    text = "typedef const float *Rows @dim(n, 2);" + indexed.replace("const float *x", "Rows x")
    assert show(front(text)) == show(front(indexed.replace("*x", "*x @dim(n, 2)")))


def test_a_barriers_string_is_only_a_label():
    assert show(front(kernel('@barrier("after the loads");'))) == show(front(kernel("@barrier;")))


def test_a_pointer_in_a_struct_that_has_one_target_costs_no_branch():
    record = (
        "struct Data { int at; @globalPtr const float *work; }; float get(Data *d) { return d->work[d->at]; }"
    )
    result = front(kernel("Data d; d.at = i; d.work = x; y[i] = get(&d);", record))
    assert len(find(result, ir.If)) == len(find(front(kernel("y[i] = x[i];")), ir.If))


def test_an_optional_array_that_is_left_out_is_null():
    text = kernel("const float *p = 0; if (i) p = x; y[i] = (x ? 1 : 0) + (p != NULL ? p[i] : 10);")
    args = variant("n: i32; x_is_given: bool; x: in f32[n]; y: out f32[n]")
    derived = (replace(args.args[1], value="x"),)
    built = build("cpu", text, replace(args, presence={"x": "x_is_given"}, derived=derived))
    arrays = {"x": np.array([3, 5], np.float32), "y": np.zeros(2, np.float32)}
    assert [list(built.run(n=2, x_is_given=given, **arrays)["y"]) for given in (1, 0)] == [[11, 6], [10, 10]]


def test_a_struct_by_value_is_made_of_the_specs_fields():
    text = """typedef struct { int count; float2 line; } Shape;
    @kernel void k(const Shape s, float *y) {
      for (int i = 0; i < s.count; ++i; @tile(4, @outer, @inner)) y[i] = s.line.x * i + s.line[1];
    }"""
    fields = Parameter("s", tuple(map(Parameter, ("s_count", "s_a", "s_b"))))
    args = replace(variant("s_count: i32; s_a: f32; s_b: f32; y: out f32[3]"), parameters=(fields,))
    y = build("cpu", text, args).run(s_count=3, s_a=2.0, s_b=1.0, y=np.zeros(3, np.float32))["y"]
    assert list(y) == [1, 3, 5]


HELPERS = """
int which(int v) { return 1; }
int which(float v) { return 2; }
int which(double v, int more = 10) { return 3 + more; }
int which(float *p) { return 4; }
int which(const float *p) { return 5; }
int which(float2 v) { return 6; }
float2 max(float2 a, float2 b) { return {max(a.x, b.x) + 1, max(a.y, b.y)}; }

template <typename U> int kind(U v);
template <typename U> int kind(U v) { return sizeof(U); }
template <typename U> int kind(const U *p) { return 100 + sizeof(U); }
template <> int kind<short>(short v) { return -2; }
int kind(uint v) { return -4; }
template <int N, class U = float> U power(U v) {
  if constexpr (N == 0) return 1; else return v * power<N - 1>(v);
}
template <class U, int N> U total(const U (&list)[N]) {
  U sum = 0; for (int k = 0; k < N; ++k) sum += list[k]; return sum;
}
template <class U, int N> auto last(vec<U, N> v) { return v[N - 1]; }
template <class U> void exchange(U &a, U &b) { const U kept = a; a = b; b = kept; }

template <class U> struct Complex { U re, im; };
template <class U> Complex<U> operator*(Complex<U> a, const Complex<U> &b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
template <class U> void operator+=(Complex<U> &a, U b) { a.re += b; }
Complex<int> operator-(Complex<int> a) { return {-a.re, -a.im}; }
int swapped(int a, int b) { exchange(a, b); return 10 * a + b; }
float other(const float *p, const float *q) { exchange(p, q); return *p; }
namespace outer {
  const int base = 100;
  struct Pair { int a, b; };
  int which(Pair p) { return p.a + base; }
  namespace inner { int which(int v) { return 7 + base; } template <int N> int fixed() { return N; } }
}
namespace outer { int again() { return which({1, 2}) + inner::fixed<3>(); } }
namespace more { int which(long v) { return 8; } }
using namespace more;
float untyped(const void *p) { return p ? *(const float *)p : 0; }
struct Unused { void *anything; long double wide; };
int declaring(int n) {
  int total = 0, list[2] __attribute__((aligned(16))) = {0, 0};
  while (const int left = n--) { if (left == 2) continue; total or_eq 1 << left; }
  if (int none = list[0]) return -1; else if (int *p = list) total += *p + none + 100;
  switch (int k = total % 2) case 0: total += 1000 + k;
  return total;
}
float parts(float v) {
  float whole, sine, cosine, rest = modff(v, &whole);
  sincos(0.0f, &sine, &cosine);
  std::swap(sine, cosine);
  return 100 * whole + 10 * rest + sine;
}
int turned(int re) { Complex<int> z = {re, 1}; z += 2; return (-(z * z)).im; }
"""
CALLS = {
    "which(n) + 10 * which((short)n)": 11,
    "which(x[0]) + 10 * which((half)x[0])": 22,
    "which(0.5) + 100 * which(n, 1)": 413,
    "which(y) + 10 * which(x) + 100 * which(float2(1, 2))": 654,
    "max(float2(x[0], 0), float2(0, 0)).x + max(n, 7)": 11,
    "kind(1L) + kind(x) + kind<char>(n)": 113,
    "kind((short)n) + kind(1u)": -6,
    "power<3>(x[0]) + power<2, int>(x[0] + 0.5f)": 36,
    "total(list) + last(int3(1, 2, n))": 10,
    "swapped(1, n) + other(x, x + 1)": 26,
    "turned(n)": -8,
    "outer::again() + outer::inner::which(n) + which(1L) + outer::which(outer::Pair{n, 0})": 321,
    "untyped(x + 1) + declaring(n + 1)": 1115,
    "parts(x[0] + 0.5f) + fdim(x[0], x[1]) + fdim(x[1], n) + __ldg(x) + signbit(-x[0]) + lround(2.5)": 316,
    "__popc(0xf0f * n) + 100 * __clz(n) + 10000 * __ffsll((long)n << 40) + __clzll(n - 2)": 423072,
}


def test_each_call_finds_the_function_that_cpp_would():
    stores = "".join(f"y[{number}] = {call};" for number, call in enumerate(CALLS))
    text = f"""{HEAD} {{ for (int g = 0; g < 1; ++g; @outer) {{ int list[] = {{1, n, 5}}; {stores} }} }}"""
    built = build("cpu", HELPERS + text, "n: i32; x: in f32[n]; y: out f32[n]")
    y = built.run(n=2, x=np.array([3, 5], np.float32), y=np.zeros(len(CALLS), np.float32))["y"]
    assert dict(zip(CALLS, y.tolist(), strict=True)) == CALLS
