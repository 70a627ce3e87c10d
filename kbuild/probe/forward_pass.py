"""A backward kernel's forward pass: the source of its inputs and, by finite differences, of its results."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from kbuild.core.dtypes import DTYPES, F64, with_accumulator
from kbuild.core.errors import ArgumentError
from kbuild.core.folder import BuildFolder, IndexedKernel
from kbuild.core.manifest import Variant
from kbuild.core.probing import Domain, Workload, confined
from kbuild.core.signature import GRADIENT_PREFIX, Signature
from kbuild.probe import user_code
from kbuild.probe.formula_oracle import FormulaOracle, Smooth, made_inputs
from kbuild.probe.inputs import SEED, converted, in_domain, ordinary_inputs
from kbuild.probe.problems import LARGE_OF_FORWARD, OTHER_SIZES, SCALARS_OF_FORWARD, Array, Problem
from kbuild.probe.wanted import Arrays, Wanted, either_side
from kbuild.runtime import symbolic

# Steps, as shares of an input. A reference may work in f32, whose rounding a shorter one would drown in.
EVALUATOR_STEP, REFERENCE_STEP = 2.0**-20, 2.0**-10
# A sum of f64 results is taken to be off by this share of their magnitudes.
NOISE = 2.0**-48
# What ordinary inputs are made into until every result is finite, as a logarithm's or an arcsine's must be.
_TAMINGS: tuple[Callable[[Array], Array], ...] = (
    lambda values: values,
    np.abs,
    lambda values: np.abs(values) / 4 + 1 / 16,
    lambda values: np.abs(values) + 1.25,
)


# Among large magnitudes, this share of the elements grows, by factors up to 2 to this power.
LARGE_SHARE, LARGE_POWER = 0.3, 6


def with_other_floats(values: Workload, domain: Domain) -> Workload:
    """Neither 0 nor 1, whatever they were. A probability stays one."""
    return confined(
        {name: 0.6 * one + 0.17 for name, one in values.items() if isinstance(one, float)}, domain
    )


class NoDifferences(Exception):
    """The forward pass has no finite results that go with this problem."""


class ForwardPass:
    def __init__(self, kernel: IndexedKernel, case: Variant, root: Path) -> None:
        self.kernel, self.case, self.root = kernel, case, root
        self.evaluator = FormulaOracle.of(kernel, case)

    @classmethod
    def of(cls, folder: BuildFolder, name: str, backward: Signature, case: Variant) -> Self | None:
        """In the case that goes with the backward kernel's. None if there is none, or no f64 oracle."""
        kernel = folder.index.kernels[name]
        dtypes = {arg.name: arg.typed(with_accumulator(case.dtypes)).dtype for arg in backward.arrays}

        def fits(one: Variant) -> bool:
            own = (arg.typed(with_accumulator(one.dtypes)) for arg in kernel.signature.arrays)
            return all(
                case.specialize.get(key, value) == value for key, value in one.specialize.items()
            ) and all(
                dtypes.get(arg.name, dtypes.get(GRADIENT_PREFIX + arg.name, arg.dtype)) == arg.dtype
                for arg in own
            )

        own = next(filter(fits, folder.variants(name, kernel.batches)), None)
        return (
            cls(kernel, own, folder.path)
            if own and (kernel.testing.formula or kernel.testing.reference)
            else None
        )

    def with_results(self, backward: Problem, inputs: Arrays) -> dict[str, Array]:
        """The backward kernel's inputs, in which the forward's results are those of the others."""
        made = {arg.name for arg in self.kernel.signature.arrays if arg.role == "out"}
        if made.isdisjoint(inputs):
            return dict(inputs)
        problem = self._problem(backward)
        given = {
            name: one.reshape(problem.shapes[name]) for name, one in inputs.items() if name in problem.shapes
        }
        return self._handed(backward, inputs, self._results(problem, self._inputs(problem, given)), made)

    def differences(
        self, backward: Problem, ordinary: Arrays, places: int
    ) -> tuple[dict[str, Array], Wanted]:
        """Inputs for the backward kernel, and at so many places in each gradient what it has to give."""
        problem = self._problem(backward)
        seeds = {
            arg.name: ordinary[GRADIENT_PREFIX + arg.name].astype(float).reshape(problem.shapes[arg.name])
            for arg in problem.arrays
            if arg.is_output and GRADIENT_PREFIX + arg.name in ordinary
        }
        for inputs in self._tamed(problem, is_large=backward.inputs == LARGE_OF_FORWARD):
            results = self._results(problem, inputs)
            if all(np.isfinite(results[name].astype(float)).all() for name in seeds):
                handed = self._handed(backward, ordinary, results | inputs, {*results, *inputs})
                return handed, self._wanted(backward, problem, inputs, seeds, places)
        raise NoDifferences(f"'{problem.signature.name}' has results that are not finite")

    def _problem(self, backward: Problem) -> Problem:
        signature, testing, known = self.kernel.signature, self.kernel.testing, []
        for arg in signature.arrays:
            for shape in (
                backward.shapes[one]
                for one in (arg.name, GRADIENT_PREFIX + arg.name)
                if one in backward.shapes
            ):
                known.append((arg, (*[1] * (len(arg.shape) - len(shape)), *shape) if arg.shape else ()))
        workload = confined(dict.fromkeys(signature.sizes, OTHER_SIZES[0]), testing.domain)
        workload |= {name: one for name, one in testing.workloads["cpu"][0].items() if name not in workload}
        if backward.inputs == SCALARS_OF_FORWARD:
            floats = (
                arg.name
                for arg in signature.scalars
                if DTYPES[arg.typed(with_accumulator(self.case.dtypes)).dtype].is_float
            )
            workload |= with_other_floats({name: float(workload[name]) for name in floats}, testing.domain)
        workload |= {
            name: one for name, one in backward.values.items() if name in (*workload, *signature.optional)
        }
        try:
            problem = Problem.of(signature, self.case, workload | symbolic.infer(known, self.case.specialize))
        except ArgumentError as error:
            raise NoDifferences(str(error)) from None
        if any(math.prod(problem.shapes.get(arg.name, shape)) != math.prod(shape) for arg, shape in known):
            raise NoDifferences(f"no sizes of '{signature.name}' give these shapes")
        return problem

    def _inputs(self, problem: Problem, given: Arrays) -> dict[str, Array]:
        names, testing = {arg.name for arg in problem.arrays if arg.is_input}, self.kernel.testing
        own = {name: one for name, one in given.items() if name in names}
        made = {} if own.keys() == names else made_inputs(problem, testing, self.evaluator, self.root)
        return ordinary_inputs(problem, made | own, testing.domain)

    def _tamed(self, problem: Problem, *, is_large: bool) -> Iterator[dict[str, Array]]:
        made, domain = (
            made_inputs(problem, self.kernel.testing, self.evaluator, self.root),
            self.kernel.testing.domain,
        )
        inputs, rng = self._inputs(problem, made), np.random.default_rng(SEED)
        floats = [
            arg
            for arg in problem.arrays
            if arg.is_input and arg.name not in made and DTYPES[arg.dtype].is_float
        ]
        values = {arg: inputs[arg.name].astype(float) for arg in floats}
        for arg, one in values.items() if is_large else ():
            values[arg] = one * 2 ** (
                rng.uniform(1, LARGE_POWER, one.shape) * (rng.random(one.shape) < LARGE_SHARE)
            )
        for tame in _TAMINGS:
            own = {arg: np.asarray(tame(one)) for arg, one in values.items()}
            yield inputs | {
                arg.name: in_domain(one, DTYPES[arg.dtype], domain.get(arg.name), rng)
                for arg, one in own.items()
            }

    def _results(self, problem: Problem, inputs: Arrays) -> dict[str, Array]:
        if self.evaluator:
            return self.evaluator.outputs(problem, inputs)
        assert self.kernel.testing.reference is not None
        return user_code.reference_outputs(
            problem, self.kernel.testing.reference, self.root, inputs, in_f64=True
        )

    def _handed(self, backward: Problem, inputs: Arrays, arrays: Arrays, names: set[str]) -> dict[str, Array]:
        own = (arg for arg in backward.arrays if arg.name in names and arg.name in arrays)
        return {
            **inputs,
            **{
                arg.name: converted(arrays[arg.name], DTYPES[arg.dtype]).reshape(backward.shapes[arg.name])
                for arg in own
            },
        }

    def _in_f64(self, problem: Problem, inputs: Arrays) -> Smooth:
        if self.evaluator:
            return self.evaluator.smoothly(problem, inputs)
        wide = tuple(
            replace(arg, dtype=F64.name) if DTYPES[arg.dtype].is_float else arg for arg in problem.arrays
        )
        return lambda own, arrays: self._results(replace(own, arrays=wide), arrays)

    def _wanted(
        self, backward: Problem, problem: Problem, inputs: Arrays, seeds: Mapping[str, Array], places: int
    ) -> Wanted:
        """At a kink, anything between the slopes on its two sides is right. Other places are NaN."""
        floats = (arg.name for arg in problem.arrays if arg.is_input and DTYPES[arg.dtype].is_float)
        inputs = {**inputs, **{name: inputs[name].astype(float) for name in floats}}
        run, rng = self._in_f64(problem, inputs), np.random.default_rng(SEED)
        before, share = run(problem, inputs), EVALUATOR_STEP if self.evaluator else REFERENCE_STEP
        noise = NOISE / share * sum(np.abs(seed * before[name]).sum() for name, seed in seeds.items())

        def slope(name: str, place: int, sign: int) -> float:
            values = np.array(inputs.get(name, problem.values.get(name)), float)
            step = sign * share * max(abs(values.flat[place]), 1 / 8)
            values.flat[place] += step
            after = (
                run(problem, {**inputs, name: values})
                if name in inputs
                else run(problem.at({name: float(values)}), inputs)
            )
            with np.errstate(all="ignore"):
                return float(
                    sum((seed * (after[key] - before[key])).sum() for key, seed in seeds.items()) / step
                )

        sides: list[dict[str, Array]] = [{}, {}, {}]
        for arg in (one for one in backward.arrays if one.is_output):
            name, count = arg.name.removeprefix(GRADIENT_PREFIX), math.prod(backward.shapes[arg.name])
            slopes = np.full((2, count), np.nan)
            if name in inputs or (name not in problem.signature.optional and name in problem.values):
                for place in list(dict.fromkeys([0, count - 1, *rng.permutation(count)]))[
                    : min(places, count)
                ]:
                    slopes[:, place] = slope(name, place, -1), slope(name, place, 1)
            slopes[:, ~np.isfinite(slopes).all(axis=0)] = np.nan
            for side, values in zip(sides, (slopes.mean(axis=0), *slopes), strict=True):
                side[arg.name] = converted(values, DTYPES[arg.dtype]).reshape(backward.shapes[arg.name])
        others = [*sides[1:], *either_side(sides[0], dict.fromkeys(sides[0], np.float64(noise)))]
        return Wanted("portable" if self.evaluator else "reference", sides[0], others).undefined_where(
            np.isnan
        )
