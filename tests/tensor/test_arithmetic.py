"""Declarative bodies, and the evaluator that checks them, keep to the portable language's integer rules."""

import re

import numpy as np
import pytest
from support.integers import INTEGERS, OPERATIONS, edge_floats, edge_pairs, saturated, wanted
from support.projects import need

import kbuild
from kbuild.core.dtypes import DTYPES
from kbuild.tensor.oracle import operations

OUTPUTS = "".join(f"  y{row}: out T[n]\n" for row in range(len(OPERATIONS)))
ARGS = f"dtypes: [i32]\nmax_inner_dims: [32]\nargs:\n  x: in T[n]\n  z: in T[n]\n{OUTPUTS}"
STATEMENTS = " ".join(f"y{row} = {text};" for row, text in enumerate(OPERATIONS))
SPECS = {
    "compute": re.sub(r"\b([abxz]|y\d+)\b", r"\1[i]", f"a = x; b = z; {STATEMENTS}"),
    "elementwise": f"T a = x, b = z; {STATEMENTS}",
}


@pytest.mark.parametrize("form", SPECS)
def test_a_body_has_a_result_for_all_operands(form, tmp_path):
    need("cpu")
    (tmp_path / "k.yaml").write_text(f"name: k\n{ARGS}{form}: |\n  {SPECS[form]}\n")
    kbuild.build(tmp_path / "k.yaml", build_dir=tmp_path / "build", targets="cpu", probe=False)
    a, b = edge_pairs("i32")
    for found, text in zip(kbuild.load(tmp_path / "build", "cpu")["k"](a, b), OPERATIONS, strict=True):
        np.testing.assert_array_equal(found, wanted(text, a, b), text)


@pytest.mark.parametrize("op", ["/", "%", "<<", ">>"])
@pytest.mark.parametrize("dtype", ["i32", "u32", "i64", "u64"])
def test_the_evaluator_divides_and_shifts_alike(dtype, op):
    a, b = edge_pairs(dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(operations.binary(op, a, b, DTYPES[dtype]), wanted(f"a {op} b", a, b))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_the_evaluator_saturates(dtype):
    x = edge_floats("f64")
    np.testing.assert_array_equal(operations.cast(x, DTYPES["f64"], DTYPES[dtype]), saturated(x, dtype))
