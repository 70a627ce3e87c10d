"""The printer keeps all that the IR holds."""

import textwrap

import pytest
from support.ir_reader import read

from kbuild import ir
from kbuild.core.errors import Span
from kbuild.ir import build
from kbuild.ir.text import show
from kbuild.ir.verify import verify

SPAN = Span("k.okl", 1, 1)
EVERY_NODE = """\
limits: Constant(f32[2], table=[0.5, inf])
@stands_for('exp')
def grow(v: f32) -> f32:
    return v * 2.0
@aligned('x', 16)
def kernel(n: Param(i32), x: Global(f32, volatile=True), y: Global(u8)):
    require(condition=n > 0, message='n is positive')
    for g in outer(i64(n), max_inner_dims=[8, 4], type=i64):
        tile: Shared(f32[8, 4], axes=[1])
        sum: f32 = f32(-inf)
        for i in inner(8, axis=0, nobarrier=True, simd=[['+', sum]]):
            four: f32x4 = x[i * 4:+4]
            tile[0:+2] = [four.lane3, grow(limits[i])]
            atomic('max', y[g], bitcast[i32](sum))
        reduce(items=[['+', sum]], axes=[0])
        barrier()
        while unroll(4, not isnan[bool](sum)):
            if n > 1:
                break
            else:
                (sum := -sum)
            with step:
                sum = 0.0 if n < 0 else sum
    with launch('k',
        loops=[GridLoop(index=(h := i32), count=n)],
        group=Group(extents=[32, 1, 1], capacity=32),
        per_thread=True,
        shared=[(flag := Shared(bool))],
    ):
        flag = thread_x() == h
"""


def test_text_with_every_kind_of_node_is_read_back_as_it_was():
    procedure = read(EVERY_NODE)
    verify(procedure)
    assert show(procedure) == EVERY_NODE


@pytest.mark.parametrize(
    "expression",
    [
        "a - b - c",
        "a - (b - c)",
        "(a + b) * c",
        "-(a * b) + ~c",
        "a << (b & c)",
        "(a < b) == (b < c)",
        "not (a < b or b < c) and a & b == c",
        "a < b and (b < c and c < a)",
        "(a if a < b else b) if b < c else c if a < c else -1",
    ],
)
def test_parentheses_stand_just_where_they_are_needed(expression):
    text = f"def kernel(a: Param(i32), b: Param(i32), c: Param(i32)):\n    a = {expression}\n"
    assert show(read(text)) == text


def test_every_variable_has_a_name_of_its_own():
    variables = [ir.Var(name, ir.I32) for name in ("i", "i", "i_1", "in", "f32", "min", "a.b")]
    procedure = ir.Procedure((), [ir.Declare(var, build.ZERO, SPAN) for var in variables], SPAN)
    names = [
        line.partition(":")[0] for line in textwrap.dedent(show(procedure).partition("\n")[2]).splitlines()
    ]
    assert names == ["i", "i_1", "i_1_1", "in_1", "f32_1", "min_1", "a_b"]
