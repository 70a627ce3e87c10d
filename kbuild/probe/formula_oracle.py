"""A declarative body's own meaning, as the oracle of its kernel."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from kbuild.core.dtypes import DTYPES, Number, with_accumulator
from kbuild.core.evaluate import evaluate
from kbuild.core.expr import ExprError
from kbuild.core.folder import IndexedKernel
from kbuild.core.manifest import Variant
from kbuild.core.probing import ProbeSpec
from kbuild.core.records import frozen
from kbuild.probe import user_code
from kbuild.probe.inputs import SEED, in_domain
from kbuild.probe.problems import Array, Problem, shape_of
from kbuild.probe.user_code import OracleError
from kbuild.tensor import graph
from kbuild.tensor.folds import is_scan
from kbuild.tensor.oracle import evaluator, sampling
from kbuild.tensor.oracle.interpreter import EndlessLoop
from kbuild.tensor.oracle.subscripts import subscript_inputs
from kbuild.tensor.program import Case, Program
from kbuild.tensor.reading import read_program
from kbuild.tensor.volumes import Volumes

Smooth = Callable[[Problem, Mapping[str, Array]], Mapping[str, Array]]


@frozen
class FormulaOracle:
    program: Program
    places: Mapping[str, Array] = field(default_factory=dict)
    grids: Mapping[str, tuple[Array, ...]] = field(default_factory=dict)
    """These two are those of a `Sample`, if it gives only that."""

    @classmethod
    def of(cls, kernel: IndexedKernel, variant: Variant) -> Self | None:
        if kernel.testing.formula is None:
            return None
        case = Case(with_accumulator(variant.dtypes), variant.specialize)
        return cls(read_program(kernel.signature, kernel.testing.formula, case))

    @cached_property
    def _volumes(self) -> list[str]:
        return list(map(graph.spell, Volumes(self.program.assigns, self.program.index_type, is_scan).counts))

    def points(self, problem: Problem) -> float:
        """About how much work it is, which may be far more than its arrays hold."""
        try:
            return max(evaluate(one, _values(problem)) for one in self._volumes)
        except ExprError:
            return 0

    def for_checking(self, problem: Problem) -> Self:
        """Itself, or where that would be too slow one that gives a sample of the outputs."""
        if self.points(problem) <= sampling.MOST_ELEMENTS:
            return self
        sample = sampling.sample_of(self.program, _values(problem), np.random.default_rng(SEED))
        return type(self)(*sample) if sample else self

    def subscripts(self, problem: Problem, *, may_stray: bool) -> dict[str, Array]:
        return subscript_inputs(
            self.program, _values(problem), np.random.default_rng(SEED), may_stray=may_stray
        )

    def outputs(self, problem: Problem, inputs: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return evaluator.evaluate(self.program, *self._operands(problem, inputs))
        except EndlessLoop as error:
            raise OracleError(f"at {problem}, {error}") from None

    def inexact_outputs(
        self, problem: Problem, inputs: Mapping[str, Array], rounding: float = 0.0
    ) -> Iterator[dict[str, Array]]:
        return evaluator.evaluate_inexactly(self.program, *self._operands(problem, inputs), rounding)

    def smoothly(self, problem: Problem, inputs: Mapping[str, Array]) -> Smooth:
        """The outputs in f64, as a smooth function of inputs and scalars near these."""
        roundings: list[Array] = []
        evaluator.evaluate_smoothly(self.program, *self._operands(problem, inputs), roundings)
        return lambda *near: evaluator.evaluate_smoothly(
            self.program, *self._operands(*near), list(roundings)
        )

    def _operands(
        self, problem: Problem, inputs: Mapping[str, Array]
    ) -> tuple[dict[str, Array], dict[str, Number]]:
        """An optional array that is left out reads as zeros."""
        zeros = {
            arg.name: np.zeros(shape_of(arg, problem.values), DTYPES[arg.typed(problem.types).dtype].numpy())
            for arg in problem.signature.arrays
            if arg.is_optional and arg.name not in inputs
        }
        return zeros | dict(inputs) | dict(self.places), _values(problem)


def made_inputs(
    problem: Problem, testing: ProbeSpec, oracle: FormulaOracle | None, root: Path
) -> dict[str, Array]:
    """Those that cannot be random: from the spec's function, or subscripts of a declarative body."""
    made, rng = user_code.make_inputs(problem, testing.inputs, root), np.random.default_rng(SEED)
    subscripts = oracle.subscripts(problem, may_stray=not testing.reference) if oracle else {}
    for arg in (one for one in problem.arrays if one.name in subscripts and one.name not in made):
        made[arg.name] = in_domain(subscripts[arg.name], DTYPES[arg.dtype], testing.domain.get(arg.name), rng)
    return made


def _values(problem: Problem) -> dict[str, Number]:
    derived = problem.derived
    for arg in (one for one in problem.signature.derived if one.name not in derived):
        derived[arg.name] = 1  # the tuner chooses it, so no result may depend on it
    return problem.values | derived
