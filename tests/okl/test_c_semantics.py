"""Each case of semantics.c gives the same through kbuild as through the system's C compiler."""

import ctypes
import itertools
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.declared import kernel
from support.portable import RUNNING

SOURCE = Path(__file__).with_name("semantics.c").read_text()
CASES = re.findall(r"^CASE\((\w+)\)", SOURCE, re.MULTILINE)
HEAD = "#include <stdbool.h>\n#define CASE(name) void name(int a, int b, int c, int *r)\n"
INPUTS = np.array(list(itertools.product(range(-4, 9), repeat=3)), np.int32)
RESULTS = 8


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs cc")
    path = tmp_path_factory.mktemp("semantics") / "semantics.so"
    command = ["cc", "-shared", "-fPIC", "-fsigned-char", "-w", "-xc", "-", "-o", path]
    subprocess.run(command, input=HEAD + SOURCE, text=True, check=True)
    return ctypes.CDLL(str(path))


def kernel_text():
    calls = "\n".join(
        f"{case}(x(0, i), x(1, i), x(2, i), &y(0, i, {number}));" for number, case in enumerate(CASES)
    )
    return f"""{HEAD}{SOURCE}
    @kernel void k(int n, const int *x @dim(3, n), int *y @dim({RESULTS}, n, {len(CASES)})) {{
      for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) {{ {calls} }}
    }}"""


@pytest.mark.parametrize("backend", RUNNING)
@kernel(kernel_text(), "n: i32; x: in i32[n]; y: inout i32[n]")
def test_every_case_is_as_in_c(library, compiled):
    y = np.zeros((len(CASES), len(INPUTS), RESULTS), np.int32)
    for case, actual in zip(CASES, compiled.run(n=len(INPUTS), x=INPUTS, y=y)["y"], strict=True):
        expected = np.zeros_like(actual)
        for inputs, row in zip(INPUTS.tolist(), expected, strict=True):
            getattr(library, case)(*inputs, ctypes.c_void_p(row.ctypes.data))
        np.testing.assert_array_equal(actual, expected, err_msg=case)
