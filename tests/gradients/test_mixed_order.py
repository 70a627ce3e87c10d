"""Launches that reduce along the rows and sum down the columns at once."""

import numpy as np
import pytest
from support import formulas, portable, slopes
from support.sampling import few

from kbuild.tensor.oracle import evaluator

SPEC = """
name: both
args:
  x: in bf16[m, n]
  w: in f32[n]
  b: in f32[n]
  y: out bf16[m, n]
compute: |
  BODY
gradients: [x, w, b]
"""
BODIES = {
    "row": "d[r, c] = x[r, c] - sum(x[r, j] for j) / n;"
    "y[r, c] = d[r, c] * rsqrt(sum(d[r, j] * d[r, j] for j) + 1) * w[c] + b[c];",
    "map": "y[r, c] = tanh(x[r, c] * w[c] + b[c]);",
}


@pytest.mark.slow_on("opencl", "sycl", "metal")
@pytest.mark.parametrize("kind", BODIES)
@pytest.mark.parametrize("backend", portable.RUNNING)
def test_each_gives_what_the_evaluator_gives(backend, kind):
    kernel, runs = formulas.read_all(SPEC.replace("BODY", BODIES[kind]))[1], 0

    def mixed(choices):
        own = [one for one in choices if "MIX" in one.knobs]
        return few(backend, own if backend == "cuda" else own[:3:2], count=1)

    variants = formulas.compile_variants(backend, formulas.emit_variants(kernel, backend, mixed))
    program = formulas.program_of(kernel)
    is_real = backend in ("cpu", "wgpu", "cuda")
    for m, n in [(0, 8), (1, 8), (37, 72), (3, 2048), *[(9001, 16), (700, 1032)] * is_real]:
        values = {"m": m, "n": n} | dict.fromkeys(kernel.signature.optional, 1)
        inputs = slopes.random_inputs(program, values, np.random.default_rng(0))
        wanted = evaluator.evaluate(program, inputs, values)
        arrays = {name: formulas.poisoned(one.shape, one.dtype) for name, one in wanted.items()} | inputs
        for name, one in variants.items():
            if formulas.takes(one.built.unit, values):
                with formulas.blaming(f"{name} at {values}"):
                    got, runs = formulas.run(one, arrays, values), runs + 1
                    formulas.assert_alike(got, wanted, evaluator.evaluate_inexactly(program, inputs, values))
    assert runs >= 3
