"""The verifier names each breach of the IR's rules."""

import textwrap
from dataclasses import FrozenInstanceError

import pytest
from support.ir_reader import read

from kbuild.ir.verify import FORMS, InvalidIR, verify

HEAD = "def kernel(n: Param(i32), h: Param(f16), x: Global(f32), y: Global(i8)):\n"


def kernel(body, before=""):
    return read(before + HEAD + textwrap.indent(body, "    "))


BREACHES = [
    ("x[0] = x[1] + n", r"Binary with operands \[f32, i32\] cannot be f32"),
    ("y[0] = y[1] + y[2]", r"Binary with operands \[i8, i8\]"),
    ("x[0] = x[1] % 2.0", r"Binary with operands \[f32, f32\]"),
    ("x[0:+2] = x[2:+2] + x[4:+2]", r"Binary with operands \[f32x2, f32x2\]"),
    ("b: bool = n > 0 and n", r"Binary with operands \[bool, i32\]"),
    ("x[0] = f32(-h)", r"Unary with operands \[f16\]"),
    ("x[0] = 1.0 if n > 0 else 0", "Select with operands"),
    ("x[0] = f32(x[0:+2])", "Cast with operands"),
    ("x[0] = exp(1.0, 2.0)", "Builtin with operands"),
    ("x[0] = no_such_function(1.0)", "Builtin with operands"),
    ("x[0] = bitcast[f32](h)", "Builtin with operands"),
    ("x[0:+2] = [1.0, 2]", "Pack with operands"),
    ("x[0] = x[0:+2].lane2", "Lane with operands"),
    ("y[0] = i8(200)", "Const with operands"),
    ("x[0] = x[1.0]", r"'x' with operands \[f32\]"),
    ("x[0] = x", r"'x' with operands \[\]"),
    ("m: i32 = n[0]", r"'n' with operands \[i32\]"),
    ("x[0] = n", "'x' with operands .* cannot be i32"),
    ("atomic('+', y[0], 1.0)", "'y' takes another operand type"),
    ("t: f32 = 1", "'t' cannot start with this value"),
    ("t: f32[2] = 1.0", "'t' cannot start with this value"),
    ("if n:\n    pass", "a condition must be bool"),
    ("for g in outer(1.0):\n    pass", "a loop counts in integers"),
    ("if n > 0:\n    t: i32 = 0\nt = 1", "'t' is not in scope"),
    ("for g in outer(n):\n    pass\nx[g] = 0.0", "'g' is not in scope"),
    ("t: i32 = 0\nwith launch('k'):\n    x[t] = 0.0", "'t' is not in scope"),
    ("t: i32\nif n > 0:\n    t: i32", "'t' is declared already"),
    ("z: Global(f32)", "a global variable cannot be declared here"),
    ("with launch('k'):\n    m: Param(i32)", "a param variable cannot be declared here"),
    ("n = 0", "'n' is read-only here"),
    ("m: Param(i32)\nwith launch('k'):\n    m = 0", "'m' is read-only here"),
    ("break", "a break needs a loop"),
    ("while n > 0:\n    for g in outer(n):\n        break", "a break needs a loop"),
    ("while n > 0:\n    with step:\n        barrier()", "a step holds only stores"),
    ("return 0", "only a function returns"),
    ("with launch('k'):\n    with launch('j'):\n        pass", "only the host launches"),
    ("with launch('k'):\n    require(condition=n > 0, message='m')", "only the host checks"),
    ("with launch('k'):\n    x[thread_x()] = 0.0", "only a thread's code has thread_x"),
]


@pytest.mark.parametrize(("body", "rule"), BREACHES)
def test_bad_ir_is_refused(body, rule):
    with pytest.raises(InvalidIR, match=rule):
        verify(kernel(body))


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ("return 0", "only a function returns, and in its own type"),
        ("w: f32 = v", "'f' must end by returning"),
        ("barrier()\n    return v", "a function has no barriers"),
        ("for i in inner(2):\n        pass\n    return v", "a function has no parallel loops"),
    ],
)
def test_a_function_that_is_called_is_checked_too(body, rule):
    with pytest.raises(InvalidIR, match=rule):
        verify(kernel("x[0] = f(1.0)", f"def f(v: f32) -> f32:\n    {body}\n"))


def test_a_call_has_the_types_of_its_function():
    with pytest.raises(InvalidIR, match="Call with operands"):
        verify(kernel("x[0] = f(1)", "def f(v: f32) -> f32:\n    return v\n"))


EXAMPLES = {
    "loop nest in host code": "for g in outer(n):\n    pass",
    "@outer loop": "for g in outer(n):\n    pass",
    "@inner loop": "for i in inner(n):\n    pass",
    "barrier": "barrier()",
    "barrier in a parallel loop": "for i in inner(n):\n    if n > 0:\n        barrier()",
    "reduction": "t: i32 = 0\nreduce(items=[['+', t]])",
    "exclusive variable": "t: Exclusive(i32)",
    "shared declaration": "t: Shared(i32)",
    "launch without a grid": "with launch('k'):\n    pass",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_is_valid_until_a_pass_has_removed_it(form):
    verify(kernel(EXAMPLES[form]))
    verify(kernel("x[0] = 0.0"), [form])
    with pytest.raises(InvalidIR, match=rf"after this: ir:\d: no {form} may be left"):
        verify(kernel(EXAMPLES[form]), [form], "after this")


def test_neither_a_variable_nor_a_statement_can_be_changed():
    (declaration,) = kernel("t: i32").body
    with pytest.raises(FrozenInstanceError):
        declaration.var.space = "shared"
    with pytest.raises(FrozenInstanceError):
        declaration.value = None
