import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.front_end import assert_refused_at_mark, find, front, kernel, refusal

from kbuild import ir
from kbuild.core.errors import SourceError
from kbuild.core.sources import Sources
from kbuild.okl import tokenize
from kbuild.okl.preprocessor import preprocess

TEXTS = {
    "recursion stops": "#define a b a\n#define b a b\n#define f(x) x f(x)\na b f(f(a))",
    "a call is completed by later text": "#define f(x) x*g\n#define g(x) f(x)\n#define h f\nf(2)(9) h (3) f",
    "arguments first": "#define N 3\n#define cat(a,b) a##b\n#define x(a,b) cat(a,b)\ncat(N,1) x(N,1)",
    "empty pastes": "#define t(a,b,c) [a##b##c]\nt(1,2,3) t(,4,5) t(6,,7) t(8,9,) t(,,) t(a b,c d,e f)",
    "operators paste": "#define p(a,b) a ## b\n#define two < ## <\np(+,=) p(1e,+) p(.,5) two",
    "strings keep spacing": '#define s(x) #x\n#define w(x) s(x+ x)\ns( a  +b "q\\n" \'"\' ) w(1) s()',
    "variadics": "#define v(a,...) a(__VA_ARGS__) #__VA_ARGS__\n#define n(r...) r\nv(f) v(f,1, (2,3)) n(1,2)",
    "optional commas": "#define o(a,...) a __VA_OPT__(,(x)) __VA_ARGS__\n#define c(a,...) a,##__VA_ARGS__\n"
    "o(1) o(1,2) c(1) c(1,2)",
    "options see expansions": "#define E\n#define o(a,r...) a##__VA_OPT__(b) c __VA_OPT__(,) r\n"
    "o(a) o(a,E) o(a,1)",
    "options expand their argument once": "#define o(...) __VA_OPT__(+) __VA_ARGS__\n"
    f"o(__COUNTER__) {'o(' * 24}__COUNTER__{')' * 24}",
    "defined within a macro": "#define X 0\n#define D defined(X) && defined X\n#if D\n1\n#endif",
    "has_include": "#define H(f) __has_include(f)\n"
    '#if defined(__has_include) && __has_include(<math.h>) && !H("gone.h")\n1\n#endif',
    "counter": "#define c(a) a __COUNTER__\nc(__COUNTER__) __COUNTER__",
    "pushed macros": '#define A 1\n#pragma push_macro("A")\n#pragma push_macro("B")\n#undef A\n#define B 2\n'
    'A B\n#pragma pop_macro("A")\n#pragma pop_macro("B")\nA B',
    "line markers": '# 12 "other.c"\n__LINE__ __FILE__',
    "escapes": r"#if '\e' == 27 && '\x041' == 65" "\n1\n#endif",
    "splices and comments": "#define lo\\\nng 1 /* a\nb */ + 2 // c\\\nd\nlong a/**/b __LINE__",
    "conditions": "#define A 2\n#if A*3 == 6 && !defined B && defined(A)\n1\n#elif 1/0\n2\n#else\n3\n#endif",
    "64 bits": "#if -1 < 0u\n1\n#elif 1 << 40 > 0xffffffff && (0 && 1/0 || 'a' == 97)\n2\n#endif",
    "skipped text is not read": "#if 0\ndon't\n#bogus\n#if (\n#else\n#endif\n#elif U\n1\n#else\n2\n#endif",
    "directives within arguments": "#define f(a,b) b a\nf(1,\n#ifdef f\n2\n#else\n3\n#endif\n)",
    "undef": "#define a 1\na\n#undef a\na\n#define a() 2\na a()\n#\n#line 40\n__LINE__",
}


def ours(text, path="k.okl", folders=()):
    return [token.text for token in preprocess(path, text, {}, Sources(), folders)]


def theirs(text):
    if not shutil.which("cc"):
        pytest.skip("needs cc")
    done = subprocess.run(
        ["cc", "-E", "-P", "-undef", "-xc", "-"], input=text + "\n", text=True, capture_output=True
    )
    return None if done.returncode else [token.text for token in tokenize("cc", done.stdout)]


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_the_tokens_are_those_of_cc(text):
    assert ours(text) == theirs(text)


def soup(*words):
    return st.lists(st.sampled_from(["A", "F", "G", "F(A)", "G(F,1)", "(2)", "+", *words]), max_size=6).map(
        " ".join
    )


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    soup(), soup("x", "x", "x##1", "G(x,x)"), soup("x", "y", "x##y", "F(y)", "y(x)"), soup("F(F)(A)", "G(G,)")
)
def test_random_macros_expand_as_cc_expands_them(a, f, g, use):
    text = f"#define A {a}\n#define F(x) {f}\n#define G(x,y) {g}\n{use}"
    try:
        result = ours(text)
    except SourceError:
        result = None
    assert result == theirs(text)


def test_includes_are_found_beside_the_file_and_then_in_the_folders(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "a.h").write_text("#pragma once\nnear\n#include <b.h>")
    (tmp_path / "lib/a.h").write_text("far")
    (tmp_path / "lib/b.h").write_text('#include "a.h"')
    text = '#include <math.h>\n#define H "a.h"\n#include H\n#include "a.h"'
    assert ours(text, str(tmp_path / "k.okl"), (str(tmp_path / "lib"),)) == ["near", "far"]


def test_line_moves_errors_into_another_file():
    span = refusal(kernel('\n#line 7 "spec.yaml"\n  y[i] = oops;')).span
    assert (span.file, span.line, span.column) == ("spec.yaml", 7, 10)


def test_unroll_takes_macros_in_both_spellings():
    loop = "for (int j = 0; j < n; ++j) y[j] = 0;"
    body = f'\n#pragma unroll 2 * N\n{loop} _Pragma("unroll N") {loop}\n#pragma unroll\n{loop} {loop}'
    result = front(kernel(body), constants={"N": 3})
    assert [loop.unroll for loop in find(result, ir.Loop)] == [6, 3, 0, None]


def test_an_unroll_that_no_statement_follows_does_nothing():
    assert len(find(front(kernel("y[i] = 1;\n#pragma unroll\n")), ir.Store)) == 1


def test_the_specs_defines_may_have_parameters():
    result = front(kernel("y[i] = TWICE(N);"), defines={"TWICE(v)": "(2 * v)"}, constants={"N": -4})
    assert [store.value for store in find(result, ir.Store)] == [ir.Const(-8.0, ir.F32)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#»if 1\n", "no #endif"),
        ("\n#»endif", "has no #if"),
        ("#if 0\n#else\n#»else\n#endif", "after #else"),
        ("#if 1 »/ 0\n#endif", "division by zero"),
        ("#if »1.5\n#endif", "only integers"),
        ("#»defne A", "did you mean 'define'"),
        ("#»error no f16", "no f16"),
        ('#include »"gone.h"', "cannot find 'gone.h'"),
        ('#if »__has_include("a.h"\n#endif', "never closed"),
        ("#define f(a, »a) a", "different names"),
        ("#define f(a) »#b", "followed by a parameter"),
        ("#define f(a) a\n »f(1, 2)", "takes 1 arguments, not 2"),
        ("#define f(a) a\n»f(1", "never closed"),
        ("#define f(a) a ## +\nf(»x)", "does not give a token"),
        ("int a;\n  »/* open", "never closed"),
    ],
)
def test_a_bad_directive_is_located(text, words):
    assert_refused_at_mark(text, words)
