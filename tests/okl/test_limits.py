"""Any input gives a kernel or a located error: never a crash, a full stack or a hang."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.front_end import ARGS, front, kernel, refusal
from support.portable import emit

from kbuild import backends
from kbuild.core.errors import SourceError
from kbuild.okl import tokenize

DEEP = 3000
SEEDED = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def doubling(first, line, count=40):
    return first + "".join(line.format(k + 1, k) for k in range(count))


TOO_MUCH = {
    "macro": kernel("m40", doubling("#define m0 ;\n", "#define m{0} m{1} m{1}\n")),
    "empty macro": kernel("m40", doubling("#define m0\n", "#define m{0} m{1} m{1}\n")),
    "macro arguments": kernel("f(" * DEEP + ")" * DEEP, "#define f(a) a"),
    "pasting": kernel("d(" * 40 + "a" + ")" * 40, "#define c(a) a##a\n#define d(a) c(a)"),
    "brackets": kernel("y[i] = " + "(" * DEEP + "1" + ")" * DEEP + ";"),
    "brackets in #if": "#if " + "(" * DEEP,
    "operators": kernel("y[i] = " + "- " * DEEP + "1;"),
    "casts": kernel("y[i] = " + "(int)" * DEEP + "1;"),
    "members": kernel("float2 v; v" + ".xy" * DEEP + ";"),
    "assignments": kernel("y[i] = " * DEEP + "1;"),
    "calls": kernel("y[i] = " + "exp(" * 98 + "x[i]" + ")" * 98 + ";"),
    "calls within a helper": kernel(
        "y[i] = " + "exp(" * 80 + "f(i)" + ")" * 80 + ";",
        "float f(float v) { return " + "exp(" * 80 + "v" + ")" * 80 + "; }",
    ),
    "blocks": kernel("{" * DEEP + "}" * DEEP),
    "ifs": kernel("if (x[i]) " * 70 + "y[i] = 0;"),
    "loops": kernel("for (int j = 0; j < n; ++j; @inner) " * 98 + "y[i] = 0;"),
    "lists": kernel("int v[1] = " + "{" * DEEP + "}" * DEEP),
    "structs": "struct {" * DEEP,
    "types": doubling("typedef int t0;", "typedef t{1} t{0}[1];"),
    "array": kernel("float v[1 << 20][1 << 20];"),
    "helpers": kernel(
        "f400(i);", doubling("int f0(int v) { return v; }", "int f{0}(int v) {{ return f{1}(v); }}", 400)
    ),
    "inlining": kernel(
        "f20(y);", doubling("void f0(float *p) {}", "void f{0}(float *p) {{ f{1}(p); f{1}(p); }}", 20)
    ),
}
LONG = {
    "sum": "y[i] = x[i]" + " + x[i] * i" * 500 + ";",
    "conjunction": "y[i] = i" + " && x[i]" * 500 + ";",
    "offset": "y[i] = *(x" + " + i - n" * 300 + ");",
    "else if": "if (i == 0) y[i] = 0;" + "".join(f" else if (i == {k}) y[i] = {k};" for k in range(300)),
    "switch": "switch (i) {"
    + "".join(f"case {k}: y[i] += {k};" for k in range(300))
    + " default: y[i] = 0; }",
    "continues": "".join(f"float v{k} = x[{k}]; if (v{k}) continue;" for k in range(200)) + "y[i] = v0;",
    "nest": "if (x[i]) " * 50 + "y[i] = " + "-(1 + " * 10 + "x[i]" + ")" * 10 + ";",
}


@pytest.mark.parametrize("text", TOO_MUCH.values(), ids=TOO_MUCH)
def test_too_much_meets_a_stated_limit(text):
    assert "the limit of" in refusal(text).message


def test_a_file_that_includes_itself_meets_a_stated_limit(tmp_path):
    (tmp_path / "a.h").write_text('#include "a.h"\n#include "a.h"')
    assert "the limit of" in refusal('#include "a.h"', include_dirs=(str(tmp_path),)).message


@pytest.mark.parametrize("body", LONG.values(), ids=LONG)
def test_long_flat_code_passes_through_every_backend(body):
    for backend in backends.BACKENDS:
        assert emit(backend, kernel(body), ARGS).entries


def assert_located_if_refused(text):
    try:
        front(text)
    except SourceError as error:
        span = error.diagnostic.span
        assert span.file == "k.okl" or "#line" in text
        assert span.line >= 1
        assert span.column >= 1


SAMPLE = Path(__file__).with_name("semantics.c").read_text()
PRELUDE, *CASES = SAMPLE.split("\nCASE(")
ATTRIBUTES = """{
  @shared float s[4][4] @dim(2, 2);
  @exclusive vec<T, 4> v = vload<4>(x + i);
  for (int j = 0; j < n; j += 2; @tile(4, @inner, @inner(1), check=false)) {
    @atomic y[j] += dot(v, v);
    @barrier("local");
    auto &w = v.x;
    vstore(y, v * w);
  }
}"""
BODIES = [[t.text for t in tokenize("", case[case.index("{") :])] for case in (*CASES[:-1], ATTRIBUTES)]
WORDS = sorted(
    {word for body in BODIES for word in body}
    | {"void", "auto", "sizeof", "return", "struct", "typedef", "1e999", "'", "@", "\n#pragma unroll", "\n"}
)
DIRECTIVE_WORDS = [
    *(
        f"\n#{word} "
        for word in ("if", "ifdef", "elif", "else", "endif", "define", "undef", "line", "pragma", "")
    ),
    *(
        "A",
        "F(",
        "F",
        "(",
        ")",
        ",",
        "#",
        "##",
        "...",
        "__VA_ARGS__",
        "__VA_OPT__",
        "defined",
        "_Pragma",
        "unroll",
    ),
    *("0", "1", "/", "?", ":", "<<", "-", '"a"', '"', "\\\n", "/*", "*/", " ", "\n", "\n#define F(A) "),
]


@SEEDED
@given(st.lists(st.sampled_from(DIRECTIVE_WORDS), max_size=25).map("".join) | st.text(max_size=40))
def test_random_directives_give_only_located_errors(text):
    assert_located_if_refused(text)


@SEEDED
@given(st.data())
def test_damaged_programs_give_only_located_errors(data):
    words = list(data.draw(st.sampled_from(BODIES)))
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(words) - 1))
        words[start : start + data.draw(st.integers(0, 2))] = data.draw(
            st.lists(st.sampled_from(WORDS), max_size=2)
        )
    assert_located_if_refused(kernel("int a = i, b = n, c = 3, r[8] = {0};" + " ".join(words), PRELUDE))
