"""A declarative body's own meaning, as the oracle of its kernel."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from kbuild.core.dtypes import with_accumulator
from kbuild.core.evaluate import evaluate
from kbuild.core.expr import ExprError
from kbuild.core.folder import IndexedKernel
from kbuild.core.manifest import Variant
from kbuild.probe.inputs import SEED
from kbuild.probe.problems import Array, Problem
from kbuild.probe.user_code import OracleError
from kbuild.tensor.front import read_program
from kbuild.tensor.oracle import evaluator
from kbuild.tensor.oracle.interpreter import EndlessLoop
from kbuild.tensor.oracle.subscripts import subscript_inputs
from kbuild.tensor.program import Case, Program
from kbuild.tensor.workloads import volumes


@dataclass(frozen=True)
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
        return volumes(self.program)

    def points(self, problem: Problem) -> float:
        """About how much work it is, which may be far more than its arrays hold."""
        try:
            return max(evaluate(one, problem.values) for one in self._volumes)
        except ExprError:
            return 0

    def subscripts(self, problem: Problem, *, may_stray: bool) -> dict[str, Array]:
        return subscript_inputs(
            self.program, problem.values, np.random.default_rng(SEED), may_stray=may_stray
        )

    def outputs(self, problem: Problem, inputs: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return evaluator.evaluate(self.program, inputs, problem.values)
        except EndlessLoop as error:
            raise OracleError(f"at {problem}, {error}") from None

    def inexact_outputs(self, problem: Problem, inputs: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
        return evaluator.evaluate_inexactly(self.program, inputs, problem.values)
