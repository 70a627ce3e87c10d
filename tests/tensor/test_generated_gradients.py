"""The gradients of generated programs agree with finite differences, and every variant with the evaluator.

KBUILD_TEST_EXAMPLES=N makes it a long run.
"""

import os
from functools import partial

import numpy as np
import pytest
from support import formulas, slopes, stage_runner
from support.program_generator import SCALARS, Generated
from support.sampling import few

from kbuild import SpecError
from kbuild.tensor.oracle import evaluator

PROGRAMS = int(os.environ.get("KBUILD_TEST_EXAMPLES", 2))
EVALUATED_FOR_EACH_COMPILED = 40
SCALAR_VALUES = {name: value for name, (_, value) in SCALARS.items()}


def differentiated(seed):
    """The program, its spec with every gradient that it has, and its kernels. None if it has none."""
    generated = Generated(seed, is_short=seed % 2 == 0, floats=["f32"] * 6 + ["bf16"])
    names = [*(one.name for one in generated.arguments if one.is_float and one.role != "out"), "gain"]
    while names and any(one.is_float and one.role != "in" for one in generated.arguments):
        try:
            spec = generated.spec(f"g{seed}", f"gradients: [{', '.join(names)}]")
            return generated, spec, formulas.read_all(spec)
        except SpecError as error:
            assert "no float output varies smoothly" in str(error), spec
            names = [name for name in names if f"with '{name}'" not in str(error)]
    return None


def cases(seeds):
    return filter(None, map(differentiated, seeds))


def seeds_of(first):
    return range(first * EVALUATED_FOR_EACH_COMPILED, (first + 1) * EVALUATED_FOR_EACH_COMPILED)


def whole_inputs(generated, program, sizes):
    """Small whole numbers, whose sums are exact in any order."""
    values, inputs, rng = sizes | SCALAR_VALUES, generated.inputs(sizes), np.random.default_rng(0)
    drawn = slopes.random_inputs(program, values, rng, inputs)
    return {
        name: inputs.get(name, np.asarray(np.rint(drawn[name].astype(float))).astype(drawn[name].dtype))
        for name in program.inputs
    }


@pytest.mark.parametrize("first", range(PROGRAMS))
def test_gradients_agree_with_finite_differences(first):
    counted = 0
    for generated, spec, kernels in cases(seeds_of(first)):
        forward, rng = formulas.program_of(kernels[0]), np.random.default_rng(generated.seed)
        for sizes in generated.small_sizes():
            whole = {name: one for name, one in generated.inputs(sizes).items() if one.dtype.kind in "iub"}
            inputs = slopes.random_inputs(forward, sizes | SCALAR_VALUES, rng, whole)
            with formulas.blaming(f"{spec}\nat {sizes}"):
                counted += slopes.assert_agree(kernels, sizes | SCALAR_VALUES, inputs, rng)
    assert counted > EVALUATED_FOR_EACH_COMPILED


@pytest.mark.parametrize("first", range(PROGRAMS))
def test_fused_stages_of_gradients_stay_in_bounds_and_have_no_races(first):
    for generated, spec, kernels in cases(seeds_of(first)):
        for kernel in kernels[1:]:
            with formulas.blaming(f"{spec}\n{kernel.name}"):
                program, plan = (
                    formulas.program_of(kernel),
                    formulas.plan_of(kernel, narrow=generated.seed % 2 == 0),
                )
                for sizes in generated.small_sizes()[1:3]:
                    inputs, values = whole_inputs(generated, program, sizes), sizes | SCALAR_VALUES
                    wanted = evaluator.evaluate(program, inputs, values)
                    arrays = {
                        name: formulas.poisoned(one.shape, one.dtype) for name, one in wanted.items()
                    } | inputs
                    got = stage_runner.run(plan, arrays, values)
                    formulas.assert_alike(got, wanted, evaluator.evaluate_inexactly(program, inputs, values))


@pytest.mark.parametrize("number", range(PROGRAMS))
@pytest.mark.parametrize("backend", ["cpu", "wgpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_variant_of_a_gradient_gives_what_the_evaluator_gives(backend, number):
    first = 1_000_000 * len(backend) + 100 * number
    generated, spec, (_, kernel, *_) = next(cases(range(first, first + 100, 2)))
    with formulas.blaming(spec):
        units = formulas.emit_variants(kernel, backend, partial(few, backend, count=2))
        program = formulas.program_of(kernel, index_type=formulas.machine_of(backend).index_type)
        variants = formulas.compile_variants(backend, units)
        for sizes in (*generated.small_sizes(), *generated.larger_sizes(20_000)[:2]):
            inputs, values = whole_inputs(generated, program, sizes), sizes | SCALAR_VALUES
            wanted = evaluator.evaluate(program, inputs, values)
            arrays = {name: formulas.poisoned(one.shape, one.dtype) for name, one in wanted.items()} | inputs
            values |= dict.fromkeys(kernel.signature.optional, 1)
            for name, one in variants.items():
                if formulas.takes(one.built.unit, values):
                    with formulas.blaming(f"{name} at {sizes}"):
                        got = formulas.run(one, arrays, values)
                        formulas.assert_alike(
                            got, wanted, evaluator.evaluate_inexactly(program, inputs, values)
                        )
