"""Any schedule that a search may try is right. KBUILD_TEST_EXAMPLES=N tries N of each kind."""

import os

import numpy as np
import pytest
from support import formulas, slopes

from kbuild.core.sources import Sources
from kbuild.graph.emit import emit
from kbuild.graph.targets import BuildTarget
from kbuild.graph.tunables import tunables
from kbuild.tensor.oracle import evaluator

COUNT = int(os.environ.get("KBUILD_TEST_EXAMPLES", 2))
BODIES = {
    "map": ("m, n", "y[r, c] = x[r, c] * r;"),
    "transpose": ("n, m", "y[c, r] = x[r, c];"),
    "row": ("m, n", "y[r, c] = x[r, c] - max(x[r, j] for j);"),
    "column": ("n", "y[c] = sum(x[r, c] for r);"),
    "scan": ("m, n", "y[r, c] = max(x[r, j] for j <= c);"),
}


@pytest.mark.parametrize("kind", BODIES)
@pytest.mark.parametrize("backend", ["cpu", "wgpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_drawn_schedules_give_what_the_evaluator_gives(backend, kind):
    shape, body = BODIES[kind]
    kernel = formulas.read(f"name: k\nargs:\n  x: in f32[m, n]\n  y: out f32[{shape}]\ncompute: {body}")
    target, rng, runs = formulas.target_of(backend), np.random.default_rng(0), 0
    (tunable,) = tunables(kernel, BuildTarget(target, None))
    points = list(map(tuple, tunable.space.sample(rng, COUNT).tolist()))
    assert all(tunable.point(tunable.text(one)) == one for one in (*tunable.first_points, *points))
    choices = map(tunable.choice, points)
    units = {one.name: emit(kernel.signature, tunable.own.body, one, target, Sources()) for one in choices}
    variants, program = formulas.compile_variants(backend, units), formulas.program_of(kernel)
    for sizes in ({"m": 3, "n": 5}, {"m": 72, "n": 1032}):
        inputs = slopes.random_inputs(program, sizes, rng)
        wanted = evaluator.evaluate(program, inputs, sizes)
        arrays = inputs | {"y": formulas.poisoned(wanted["y"].shape, wanted["y"].dtype)}
        for name in (one for one in variants if formulas.takes(units[one], sizes)):
            with formulas.blaming(f"{name} at {sizes}"):
                got, runs = formulas.run(variants[name], arrays, sizes), runs + 1
                formulas.assert_alike(got, wanted, evaluator.evaluate_inexactly(program, inputs, sizes))
    assert runs
