"""What the front end refuses, and where it points."""

import pytest
from support.front_end import HEAD, assert_refused_at_mark, kernel, refusal

IN_A_BODY = [
    ("y[i] = x[i] »y[i] = 0;", "expected ';'"),
    ("y[i] = »sqr(x[i]);", "did you mean 'sqrt'"),
    ("y[i] = »scale;", "unknown name 'scale'"),
    ("»dfloat v = 0;", "unknown type 'dfloat'"),
    ("y[i] = »09;", "not a valid number"),
    ("y[i] = x[i] »% 2;", "use fmod"),
    ("y[i] = »x[0.5];", "must be an integer"),
    ("»x[i] = 0;", "constant"),
    ("(»(float *)x)[i] = 0;", "an 'in' array"),
    ("float *p = y; if (i) p = (float *)x; »*p = 0;", "an 'in' array"),
    ("»i = 0;", "counts a parallel loop"),
    ("»n--;", "gives a parallel loop its range"),
    ("»break;", "cannot break out of a parallel loop"),
    ("if (i) »return;", "cannot return from within a parallel loop"),
    ("goto »end; { end: ; }", "no block around this has the label 'end'"),
    ("»union U { float f; short s[2]; } u;", "numbers of one size"),
    ("union { float f; int k; } u; float *p = »&u.f;", "has no address"),
    ("float v[4]; »v[4] = 0;", "element 4 is outside 'v'"),
    ("struct S { »struct { int a; }; int b; };", "needs a member's name"),
    ("struct S { float v[3] __attribute__((»aligned(16))); };", "is not supported"),
    ("typedef float V __attribute__((»aligned(16)));", "is not supported"),
    ("void *p = y; »p[i] = 0;", "can only be passed on"),
    ("void *p = y; *»(int *)p = 0;", "this points to f32, not to i32"),
    ("y[i] = (i»; 2);", "expected ')'"),
    ("float v[»n];", "known at compile time"),
    ("int a; float »a;", "already declared"),
    ("float4 v; y[i] = v.»q;", "no lane 'q'"),
    ("float4 a; float2 b; a »+ b;", "2 and 4 lanes"),
    ("float2 v = {1, 2, »3};", "too many values"),
    ("y[i] = *»(int *)x;", "as_int"),
    ("float *p; »p[i] = 0;", "points to nothing"),
    ("static int »calls;", "must be const"),
    ('printf("%d", »x[i]);', "'%d' cannot print f32"),
    ('»printf("%d %g", i);', "'%g' has no argument"),
    ('printf("%d", i, »n);', "no conversion for this argument"),
    ('»printf("%n", &i);', "cannot print '%n'"),
    ("atomicAdd(»y[i], 1);", "expected a pointer to a number"),
    ("»atomicOr(y, 1);", "needs integers"),
    ("»atomicAdd((float *)x, 1);", "'in' array"),
    ("switch (i) { case 1: case »1: break; }", "given twice"),
    ("switch (i) { case 0: { »case 1: ; } }", "directly within"),
    ("»@sharde float s;", "did you mean '@shared'"),
    ("»@inner y[i] = 0;", "it goes on a for loop"),
    ("»@restrict int a;", "on a pointer or an array"),
    ("for (;;; »@shared) {}", "cannot stand here"),
    ("»@barrier(1);", '"local"'),
    ("@atomic »y[0] = y[0] * 2 + 1;", "one atomic operation"),
    ("@atomic »y[0] = y[0] > x[i] ? y[0] : x[i];", "one atomic operation"),
    ("float old; @atomic { old = y[0]; »y[0] = old * old; }", "use atomicCAS"),
    ("float old; @atomic { y[0] += 1; y[1] += 1; »old = y[0]; }", "atomic one by one"),
    ("@shared int s; @atomic »s *= 0.5;", "no atomic can do"),
    ("@shared bool s; @atomic »s |= (long)i << 32;", "no atomic can do"),
    ("float *m @dim(2, 2) = y; »m(1) = 0;", "takes 2 arguments"),
    ("float *m @dim(2, 2) »@dimOrder(0, 0) = y;", "each axis"),
    ('static_assert(»sizeof(T) == 8, "needs f64");', "needs f64"),
]
LOOPS = [
    ("for (int i = 1; i < n; »i *= 2; @outer) {}", "adds a nonzero integer"),
    ("for (int i = 0; »i * i < n; ++i; @outer) {}", "compares 'i'"),
    ("for (int i = 0; i < n; »i -= 1; @outer) {}", "goes away"),
    ("»for (int i = 1; i < n; i += i; @outer) {}", "same at every turn"),
    ("for (float »f = 0; f < n; ++f; @outer) {}", "counts with an integer"),
    ("@outer »while (n) {}", "a start, a condition and a step"),
    ("for (int i = 0; i < n; ++i; »@outer(3)) {}", "0, 1 or 2"),
    ("for (int i = 0; i < n; ++i; @outer »@inner) {}", "exactly one of"),
    ("for (int i = 0; i < n; ++i; @tile(»0, @outer, @inner)) {}", "positive"),
    ("for (int i = 0; i < n; ++i; @outer »@nobarrier) {}", "an @inner loop"),
    ("@max_inner_dims(»n) for (int i = 0; i < n; ++i; @outer) {}", "known at compile time"),
    ("int i; for (i = 0; i < n; ++i; @outer) {} int j = »i;", "no value after its parallel loop"),
]
FILES = [
    ("@kernel void k(int n, const float *»xs, float *y) {}", "did you mean 'x'"),
    ("@kernel void »k(int n, const float *x) {}", "argument 'y' is not a parameter"),
    ("@kernel void k(int n, float »x, float *y) {}", "an array in the spec"),
    ("@kernel void k(int *»n, float *x, float *y) {}", "a scalar in the spec"),
    ("@kernel void k(int n, double *»x, float *y) {}", "holds f64 here, but f32 in the spec"),
    ("@kernel void k(int n, float *x, float2 »y) {}", "passed by value"),
    ("»@kernel void other() {}", "it has other"),
    ("void »k() {}", "needs @kernel"),
    (f"{HEAD} »{{", "never closed"),
    (kernel("y[i] = f(i);", "int f(int v) { return v ? »f(v - 1) : 0; }"), "recursive"),
    (kernel("y[i] = »f(i);", "int f(int v);"), "never defined"),
    (kernel("f(»i);", "void f(float *p) {}"), "cannot convert i32 to a pointer"),
    (kernel("", "int f(int v) { return 0; } int »f(int w) { return 1; }"), "defined twice"),
    (kernel("»f(1L);", "void f(int v) {} void f(float v) {}"), "with (i64) is ambiguous"),
    (kernel("»f(i, x[i]);", "template <class U> void f(U a, U b) {}"), "no function 'f' takes (i32, f32)"),
    (kernel("»f();", "template <int N> void f() {}"), "arguments may be given"),
    (kernel("f(i);", "template <class U> void f(U v) { »f(v); }"), "recursive"),
    ("@kernel void k(int n, const float *x, float **»y) {}", "holds pointers"),
    (kernel("", "int »counter;"), "known at compile time"),
    (kernel("", "»class U { int a; };"), "not supported"),
]


@pytest.mark.parametrize(("body", "words"), IN_A_BODY)
def test_a_mistake_in_a_body_is_located(body, words):
    assert_refused_at_mark(kernel(body), words)


@pytest.mark.parametrize(("loop", "words"), LOOPS)
def test_a_loop_that_cannot_run_in_parallel_is_located(loop, words):
    assert_refused_at_mark(f"{HEAD} {{\n  {loop}\n}}", words)


@pytest.mark.parametrize(("text", "words"), FILES)
def test_a_mistake_in_a_declaration_is_located(text, words):
    assert_refused_at_mark(text, words)


def test_a_float_argument_cannot_go_to_an_integer_parameter():
    assert "is i32 here, but f32 in the spec" in refusal("@kernel void k(int a) {}", args="a: f32").message
