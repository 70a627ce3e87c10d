"""Holds a derived backward program to finite differences of its forward program."""

import numpy as np

from kbuild.tensor.oracle import evaluator
from support import formulas

STEP = 1e-6
DIRECTIONS = 3


def random_inputs(program, values, rng, given=None, low=-2, high=2):
    """No two floats are alike, unless their dtype makes them so."""
    made = dict(given or {})
    for name, tensor in program.inputs.items():
        shape = [evaluator.number(program, extent, values) for extent in tensor.shape]
        if name not in made:
            drawn = rng.uniform(low, high, shape) if tensor.type.is_float else rng.integers(-1, 6, shape)
            made[name] = np.asarray(drawn).astype(tensor.type.numpy())
    return made


def assert_agree(kernels, values, inputs, rng):
    """Along random directions in each argument. Returns how many had no kink or infinity, and so counted."""
    forward, backward = map(formulas.program_of, kernels[:2])
    given = random_inputs(backward, values, rng, inputs)
    wide = {
        name: one.astype(float) if forward.inputs[name].type.is_float else one for name, one in inputs.items()
    }
    roundings, gradients, counted = [], evaluator.evaluate(backward, given, values), 0
    before = evaluator.evaluate_smoothly(forward, wide, values, roundings)
    seeds = {
        name: given[f"grad_{name}"].astype(float)
        for name, one in forward.outputs.items()
        if one.type.is_float
    }
    if not all(np.isfinite(before[name]).all() for name in seeds):
        return 0

    def slope(name, step, direction):
        if name in wide:
            after = evaluator.evaluate_smoothly(
                forward, wide | {name: wide[name] + step * direction}, values, roundings
            )
        else:
            after = evaluator.evaluate_smoothly(
                forward, wide, values | {name: values[name] + step * direction}, roundings
            )
        return sum((seed * (after[output] - before[output])).sum() for output, seed in seeds.items()) / step

    for name in kernels[0].gradients:
        gradient, epsilon = (
            gradients[f"grad_{name}"].astype(float),
            backward.outputs[f"grad_{name}"].type.epsilon,
        )
        for _ in range(DIRECTIONS):
            direction = rng.standard_normal(gradient.shape)
            left, right = slope(name, -STEP, direction), slope(name, STEP, direction)
            terms = gradient * direction
            room = (2e-4 + epsilon) * (np.abs(terms).sum() + 1e-2 * terms.size) + 1e-6
            if abs(left - right) < 1e-4 * (abs(left) + 1):
                assert abs(terms.sum() - (left + right) / 2) <= room + abs(left - right), (
                    name,
                    terms.sum(),
                    left,
                )
                counted += 1
    if kernels[2:]:
        saving, taking = map(formulas.program_of, kernels[2:])
        saved = evaluator.evaluate_smoothly(saving, wide, values, [])
        for name, one in evaluator.evaluate(taking, saved | given, values).items():
            assert not formulas.differences(one, gradients[name]).any(), f"{name} differs with what was saved"
    return counted
