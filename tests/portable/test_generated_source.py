"""Generated source as people meet it: in a compiler's error, and beside a profiler."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.portable import EVERY_ACCESS, EVERY_ACCESS_ARGS, build, compile_units, emit, variant

from kbuild.backends.shared.text.wrapping import MAX_COLUMNS, wrapped
from kbuild.core.errors import CompileError

ARGS = "n: i32; x: in f32[n]; y: out f32[n]"
BACKENDS = ["cpu", "cuda", "wgpu"]
# Each four-digit number starts with the number of its line.
NUMBERED = """float twice(float a) {

  return a * 3001;
}
@kernel void k(const int n, const float *x, float *y) {
  for (int i = 0; i < n; ++i; @tile(16, @outer, @inner)) {
    float v = i > 3 ? x[i] : twice(x[0]), w = v * 7001;
    #pragma unroll
    for (int j = 0; j < 9001; ++j)

      if (v > 1101) w += v;
      else { w -= 1201; }
    @atomic y[i] += w * 1301;
  }
}"""


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("number", ["3001", "7001", "9001", "1101", "1201", "1301"])
def test_a_backend_compilers_error_is_at_the_users_own_line(backend, number):
    unit = emit(backend, NUMBERED, ARGS)
    broken = replace(unit, text=re.sub(rf"\b{number}[.\w]*", "undeclared", unit.text))
    with pytest.raises(CompileError) as caught:
        compile_units(backend, [broken])
    line = next(at for at, text in enumerate(NUMBERED.split("\n"), 1) if number in text)
    assert re.search(rf"k\.okl[:(]{line}\b", str(caught.value))


@pytest.mark.parametrize("backend", BACKENDS)
def test_loops_have_ordinary_headers_and_lines_fit_a_window(backend):
    assert re.search(r"for \((int|var) j = 0i?; ", emit(backend, NUMBERED, ARGS).text)
    text = emit(backend, EVERY_ACCESS, variant(EVERY_ACCESS_ARGS, dtype="i16")).text
    assert max(map(len, text.split("\n"))) <= MAX_COLUMNS


@pytest.mark.parametrize("backend", ["cpu", "wgpu"])
def test_a_counter_that_is_read_after_its_loop_stays_in_scope(backend):
    text = """@kernel void k(const int n, const float *x, float *y) {
      for (int i = 0; i < n; ++i; @tile(4, @outer, @inner)) {
        int j = 0;
        for (; j < n && j < i; ++j) {}
        for (int a = 0, b = 3; a < b; ++a, --b) j += 10;
        y[i] = j;
      }
    }"""
    zeros = np.zeros(5, np.float32)
    assert list(build(backend, text, ARGS).run(n=5, x=zeros, y=zeros)["y"]) == [20, 21, 22, 23, 24]


def test_wrapping_changes_only_white_space_and_spares_directives():
    statement = "y = f(" + ", ".join(f"g(a{i} + b{i}, c{i})" for i in range(40)) + ");"
    lines = wrapped("  ", statement)
    assert " ".join(lines).split() == statement.split()
    assert all(len(line) <= MAX_COLUMNS and line.endswith(("),", ");")) for line in lines)
    assert wrapped("", f"#pragma {statement}") == [f"#pragma {statement}"]
