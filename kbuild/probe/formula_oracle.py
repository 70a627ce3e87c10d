"""A declarative body's own meaning, as the oracle of its kernel."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Self

import numpy as np

from kbuild.core.dtypes import DTYPES, Number, with_accumulator
from kbuild.core.evaluate import evaluate
from kbuild.core.expr import ExprError
from kbuild.core.folder import IndexedKernel
from kbuild.core.manifest import Variant
from kbuild.core.records import frozen
from kbuild.probe.inputs import SEED
from kbuild.probe.problems import Array, Problem, shape_of
from kbuild.probe.user_code import OracleError
from kbuild.tensor import graph
from kbuild.tensor.front import read_program
from kbuild.tensor.oracle import evaluator
from kbuild.tensor.oracle.evaluator import is_scan
from kbuild.tensor.oracle.interpreter import EndlessLoop
from kbuild.tensor.oracle.subscripts import subscript_inputs
from kbuild.tensor.program import Case, Program
from kbuild.tensor.volumes import Volumes


@frozen
class FormulaOracle:
    program: Program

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

    def subscripts(self, problem: Problem, *, may_stray: bool) -> dict[str, Array]:
        return subscript_inputs(
            self.program, _values(problem), np.random.default_rng(SEED), may_stray=may_stray
        )

    def outputs(self, problem: Problem, inputs: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return evaluator.evaluate(self.program, *self._operands(problem, inputs))
        except EndlessLoop as error:
            raise OracleError(f"at {problem}, {error}") from None

    def inexact_outputs(self, problem: Problem, inputs: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
        return evaluator.evaluate_inexactly(self.program, *self._operands(problem, inputs))

    def _operands(
        self, problem: Problem, inputs: Mapping[str, Array]
    ) -> tuple[dict[str, Array], dict[str, Number]]:
        """An optional array that is left out reads as zeros."""
        zeros = {
            arg.name: np.zeros(shape_of(arg, problem.values), DTYPES[arg.typed(problem.types).dtype].numpy())
            for arg in problem.signature.arrays
            if arg.is_optional and arg.name not in inputs
        }
        return zeros | dict(inputs), _values(problem)


def _values(problem: Problem) -> dict[str, Number]:
    derived = problem.derived
    for arg in (one for one in problem.signature.derived if one.name not in derived):
        derived[arg.name] = 1  # the tuner chooses it, so no result may depend on it
    return problem.values | derived
