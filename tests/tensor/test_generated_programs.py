"""Every variant gives what the evaluator gives, and that what plain loops give.

KBUILD_TEST_EXAMPLES=N makes it a long run, of N programs on each backend.
"""

import math
import os
from functools import partial

import numpy as np
import pytest
from support import formulas, plain_loops, portable, stage_runner
from support.formulas import assert_alike, blaming
from support.program_generator import MAX_POINTS, SCALARS, Generated
from support.sampling import few

from kbuild import backends
from kbuild.core.manifest import Variant
from kbuild.graph import declarative
from kbuild.probe.placements import placement
from kbuild.probe.problems import Problem
from kbuild.tensor import workloads
from kbuild.tensor.oracle import evaluator
from kbuild.tensor.oracle.subscripts import subscript_inputs

PROGRAMS = int(os.environ.get("KBUILD_TEST_EXAMPLES", 2))
# Compilers take far longer to start than to compile one more kernel.
BATCH = 4
EVALUATED_FOR_EACH_COMPILED = 45
# The variants of each spec that a slow toolchain meets. The first of "auto" takes any size.
SAMPLED = {"auto": 2, "keyed": 1}
# Each backend meets other programs.
FIRST_SEEDS = {name: place * 100_000 for place, name in enumerate(backends.BACKENDS)}
# An emulated group switches between its threads at every barrier and shuffle.
EMULATED_POINTS, EMULATED_THREADS = 20_000, 6_000
SCALAR_VALUES = {name: value for name, (_, value) in SCALARS.items()}


def generate(seed):
    """Long programs try fusion, and short ones try each schedule for less."""
    return Generated(seed, is_short=seed % 2 == 0)


def check_evaluator(seed):
    generated = generate(seed)
    with blaming(generated.spec(f"g{seed}")):
        program = formulas.program_of(formulas.read(generated.spec(f"g{seed}")))
        for sizes in generated.small_sizes():
            inputs = generated.inputs(sizes)
            with blaming(f"at {sizes}"):
                got = evaluator.evaluate(program, inputs, sizes | SCALAR_VALUES)
                assert_alike(got, plain_loops.run(generated, sizes, inputs))


def check_stages(seed):
    generated = generate(seed)
    with blaming(generated.spec(f"g{seed}")):
        kernel = formulas.read(generated.spec(f"g{seed}"))
        program, plan = formulas.program_of(kernel), formulas.plan_of(kernel, narrow=seed % 2 == 0)
        for sizes in generated.small_sizes():
            inputs, values = generated.inputs(sizes), sizes | SCALAR_VALUES
            wanted = evaluator.evaluate(program, inputs, values)
            arrays = {name: formulas.poisoned(one.shape, one.dtype) for name, one in wanted.items()} | inputs
            with blaming(f"at {sizes}"):
                got = stage_runner.run(plan, arrays, values)
                assert_alike(got, wanted, evaluator.evaluate_inexactly(program, inputs, values))


def check_probing(seed):
    generated = generate(seed)
    with blaming(generated.spec(f"g{seed}")):
        kernel = formulas.read(generated.spec(f"g{seed}"))
        for kind, own in declarative.probing(kernel).workloads.items():
            assert own
            for workload in own:
                sizes = {name: workload[name] for name in generated.sizes}
                largest = max(
                    math.prod(eval(one, {}, sizes) for one in each.shape) for each in generated.arguments
                )
                assert largest <= 2 * workloads.ELEMENTS[kind], workload
        for sizes in generated.small_sizes():
            inputs, rng = generated.inputs(sizes), np.random.default_rng(0)
            made = subscript_inputs(formulas.program_of(kernel), sizes | SCALAR_VALUES, rng, may_stray=True)
            assert all(
                (one.shape, one.dtype) == (inputs[name].shape, inputs[name].dtype)
                for name, one in made.items()
            )


def emit_variants(backend, generated):
    units = {}
    for name, keys in (("auto", ""), ("keyed", generated.tuning_keys())):
        spec = generated.spec(f"g{generated.seed}_{name}", keys)
        with blaming(spec):
            units |= formulas.emit_variants(
                formulas.read(spec), backend, partial(few, backend, count=SAMPLED[name])
            )
    return units


def check_variants(backend, generated, variants):
    index_type = formulas.machine_of(backend).index_type
    program = formulas.program_of(formulas.read(generated.spec("g")), index_type=index_type)
    most = MAX_POINTS if backend in ("cpu", "cuda") else EMULATED_POINTS
    for sizes in (*generated.small_sizes(), *generated.larger_sizes(most)):
        inputs, values = generated.inputs(sizes), sizes | SCALAR_VALUES
        wanted = evaluator.evaluate(program, inputs, values)
        arrays = {name: formulas.poisoned(one.shape, one.dtype) for name, one in wanted.items()} | inputs
        fitting = {name: one for name, one in variants.items() if formulas.takes(one.built.unit, values)}
        assert any("auto" in name for name in fitting), f"no variant takes {sizes}"
        for name, one in fitting.items():
            if one.module is None and formulas.threads(one.built.unit, values) > EMULATED_THREADS:
                continue
            with blaming(f"{name} at {sizes}"):
                got = formulas.run(one, arrays, values)
                assert_alike(got, wanted, evaluator.evaluate_inexactly(program, inputs, values))
                for kept in inputs.keys() - wanted.keys():
                    assert got[kept].tobytes() == inputs[kept].tobytes(), f"it changes '{kept}'"


def check_views(backend, generated):
    kernel = formulas.read(generated.spec(f"g{generated.seed}"))
    units = formulas.emit_variants(kernel, backend, partial(few, backend, count=3), for_views=True)
    program, runs = formulas.program_of(kernel), 0
    variants = formulas.compile_variants(backend, units)
    for sizes in (*generated.small_sizes(), *generated.larger_sizes(EMULATED_POINTS)):
        inputs, values = generated.inputs(sizes), sizes | SCALAR_VALUES
        wanted = evaluator.evaluate(program, inputs, values)
        arrays = {name: formulas.poisoned(one.shape, one.dtype) for name, one in wanted.items()} | inputs
        for name, one in variants.items():
            dtypes = {key: own[0] for key, own in kernel.implementations[0].dtypes.items()}
            variant = Variant(
                name, name, backend, dtypes, {}, {}, "built", plan=units[name].plan, is_for_views=True
            )
            placed = placement(Problem.of(kernel.signature, variant, values), variant, backend)
            if placed and (one.module or formulas.threads(units[name], placed.values) <= EMULATED_THREADS):
                with blaming(f"{name} at {sizes}{placed}"):
                    got = formulas.run_on_views(one, arrays, placed)
                    assert_alike(got, wanted, evaluator.evaluate_inexactly(program, inputs, values))
                runs += 1
    assert runs


def check(backend, seeds):
    units = {one: emit_variants(backend, one) for one in map(generate, seeds)}
    built = formulas.compile_variants(
        backend, {name: unit for own in units.values() for name, unit in own.items()}
    )
    for generated, own in units.items():
        with blaming(generated.spec(f"g{generated.seed}")):
            check_variants(backend, generated, {name: built[name] for name in own})


@pytest.mark.parametrize("first", range(PROGRAMS))
def test_the_evaluator_gives_what_plain_loops_give(first):
    for seed in range(first * EVALUATED_FOR_EACH_COMPILED, (first + 1) * EVALUATED_FOR_EACH_COMPILED):
        check_evaluator(seed)


@pytest.mark.parametrize("first", range(PROGRAMS))
def test_fused_stages_stay_in_bounds_and_have_no_races(first):
    for seed in range(first * EVALUATED_FOR_EACH_COMPILED, (first + 1) * EVALUATED_FOR_EACH_COMPILED):
        check_stages(seed)


@pytest.mark.parametrize("first", range(PROGRAMS))
def test_any_program_gets_workloads_that_fit_and_inputs_for_its_subscripts(first):
    for seed in range(first * EVALUATED_FOR_EACH_COMPILED, (first + 1) * EVALUATED_FOR_EACH_COMPILED):
        check_probing(seed)


@pytest.mark.parametrize("first", range(0, PROGRAMS, BATCH))
@pytest.mark.parametrize("backend", portable.RUNNING)
def test_every_variant_gives_what_the_evaluator_gives(backend, first):
    numbers = range(first, min(first + BATCH, PROGRAMS))
    check(backend, [FIRST_SEEDS[backend] + 2 * number + (number % 8 == 7) for number in numbers])


@pytest.mark.parametrize("number", range(PROGRAMS))
@pytest.mark.parametrize("backend", ["cpu", "hip", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_variant_for_views_gives_what_the_evaluator_gives(backend, number):
    generated = generate(FIRST_SEEDS[backend] + 50_000 + 2 * number + (number % 8 == 7))
    with blaming(generated.spec(f"g{generated.seed}")):
        check_views(backend, generated)
