"""Gets the wanted results of a problem from the best oracle that its kernel has."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial

import numpy as np

from kbuild import backends
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError
from kbuild.core.folder import IndexedKernel
from kbuild.core.manifest import Oracle, Variant
from kbuild.probe import user_code
from kbuild.probe.arena import Arena
from kbuild.probe.bench import Bench
from kbuild.probe.formula_oracle import FormulaOracle
from kbuild.probe.hard_inputs import class_of
from kbuild.probe.inputs import converted
from kbuild.probe.messages import variant_id
from kbuild.probe.problems import Array, Problem
from kbuild.probe.run_checks import RunChecker, is_poison
from kbuild.probe.tolerance import Tolerances
from kbuild.probe.user_code import OracleError
from kbuild.probe.wanted import Arrays, Wanted, nudged, reordered, rounded_elsewhere

# Variants whose outputs are compared to find the majority, where nothing better is known.
VOTERS = 7
# Where more ordinary results differ, it is not worth running the user's code many times over to excuse them.
MOST_EXCUSED = 1 << 16

Announce = Callable[[str, Problem, str | None], None]


class RunError(OracleError):
    """The kernel's own source went out of bounds, or left an output unwritten."""


class Disagreement(RunError):
    """There is no oracle but the variants, and no majority among them."""


class Oracles:
    def __init__(
        self, bench: Bench, kernel: IndexedKernel, case: Variant, tolerances: Tolerances, announce: Announce
    ) -> None:
        self.bench, self.kernel, self.case = bench, kernel, case
        self.tolerances, self.announce = tolerances, announce
        self.evaluator = FormulaOracle.of(kernel, case)
        self.is_precise = bool(kernel.testing.reference or self.evaluator)
        """Whether the oracle can work in f64. Otherwise it is the kernel's own source."""

    def wanted(
        self, problem: Problem, inputs: Arrays, voters: Sequence[Variant], faults: dict[str, str]
    ) -> Wanted:
        """`faults` gains the voters that are wrong whatever is wanted."""
        if self.kernel.testing.reference:
            outputs = self._reference(problem, inputs)
            return self._of_code(
                "reference", problem, outputs, self._beside_reference(problem, inputs, outputs)
            )
        if self.evaluator:
            own = self.evaluator.for_checking(problem)
            outputs = self._evaluated(own, problem, inputs)
            return Wanted(
                "portable", outputs, self._beside_evaluator(own, problem, inputs, outputs), grids=own.grids
            )
        if plain := next((one for one in self._plain if problem.refusal(one) is None), None):
            run = partial(self._run, self._host, plain, problem)
            outputs = run(inputs)
            return self._of_code("portable", problem, outputs, self._perturbed(problem, run, inputs, outputs))
        return self._majority(problem, inputs, voters, faults)

    @property
    def _has_tolerance(self) -> bool:
        return self.kernel.testing.rtol is not None or self.kernel.testing.atol is not None

    def on_matrix_unit(self, problem: Problem, inputs: Arrays, wanted: Wanted, rounding: float) -> Wanted:
        """For a variant that rounds the terms of its products. A spec's own tolerance stands."""
        has_other_oracle = self.kernel.testing.reference or problem.is_differenced
        if not self.evaluator or has_other_oracle or self._has_tolerance:
            return wanted
        own = self.evaluator.for_checking(problem)
        return wanted.beside(self._beside_evaluator(own, problem, inputs, wanted.outputs, rounding))

    def _of_code(self, oracle: Oracle, problem: Problem, outputs: Arrays, others: Iterable[Arrays]) -> Wanted:
        """On ordinary inputs, a spec's own tolerance is the last word."""
        return Wanted(
            oracle,
            outputs,
            others,
            math.inf if problem.is_hard else 0 if self._has_tolerance else MOST_EXCUSED,
        )

    def _reference(self, problem: Problem, inputs: Arrays, *, in_f64: bool = False) -> Arrays:
        assert self.kernel.testing.reference is not None
        self.announce("running the reference", problem, None)
        function, root = self.kernel.testing.reference, self.bench.folder.path
        return user_code.reference_outputs(problem, function, root, inputs, in_f64=in_f64)

    def _beside_reference(self, problem: Problem, inputs: Arrays, outputs: Arrays) -> Iterator[Arrays]:
        with suppress(OracleError):  # it may take nothing but f32
            again = self._reference(problem, inputs)
            if any(again[name].tobytes() != one.tobytes() for name, one in outputs.items()):
                return  # what varies by itself would excuse anything
            in_f64 = partial(self._reference, problem, in_f64=True)
            yield (precise := in_f64(inputs))
            if problem.is_hard:
                yield from rounded_elsewhere(outputs, precise)
            yield from self._perturbed(problem, in_f64, inputs, precise, in_f64=True)

    def _evaluated(self, evaluator: FormulaOracle, problem: Problem, inputs: Arrays) -> Arrays:
        self.announce("evaluating the body", problem, None)
        return evaluator.outputs(problem, inputs)

    def _beside_evaluator(
        self,
        evaluator: FormulaOracle,
        problem: Problem,
        inputs: Arrays,
        outputs: Arrays,
        rounding: float = 0.0,
    ) -> Iterator[Arrays]:
        self.announce("evaluating the body", problem, None)
        for other in evaluator.inexact_outputs(problem, inputs, rounding):
            yield other
            self.announce("evaluating the body", problem, None)
        if problem.is_hard:
            yield from self._perturbed(problem, partial(self._evaluated, evaluator, problem), inputs, outputs)

    def _perturbed(
        self,
        problem: Problem,
        function: Callable[[Arrays], Arrays],
        inputs: Arrays,
        outputs: Arrays,
        *,
        in_f64: bool = False,
    ) -> Iterator[Arrays]:
        """Ordinary inputs keep their ties, which narrow floats have and which a spec's `inputs` may hold."""
        with suppress(OracleError):
            yield from nudged(
                problem,
                function,
                inputs,
                outputs,
                held_as=lambda dtype: dtype.accumulator if in_f64 else dtype,
                keeps_ties=not problem.is_hard or class_of(problem).is_exact,
                # A reference that converts to f32 sees no slight step, and would lose a hard input's ties.
                is_finer=in_f64 and not problem.is_hard,
            )
            if problem.is_hard:
                yield from reordered(problem, function, inputs, outputs)

    @cached_property
    def _host(self) -> Bench:
        return Bench(backends.HOST.driver().open_device(), self.bench.folder)

    @cached_property
    def _plain(self) -> list[Variant]:
        """The portable source, compiled as loops that run in order."""
        built = self.bench.folder.variants(self.kernel.signature.name, self.kernel.oracle_batches)
        return [one for one in built if one.case == self.case.case and self._host.runs(one)]

    def _run(self, bench: Bench, variant: Variant, problem: Problem, inputs: Arrays) -> dict[str, Array]:
        if bench is self.bench:
            self.announce("running", problem, variant_id(variant))
        else:
            self.announce("running the portable source as plain C", problem, None)
        inputs = {
            arg.name: converted(inputs[arg.name], DTYPES[arg.dtype]) for arg in problem.arrays if arg.is_input
        }
        with ExitStack() as memory:
            runs = RunChecker(Arena(bench, problem, inputs, memory))
            executable = bench.executable(variant, problem.values_for(variant))
            runs.arena.run_afresh(executable)
            outputs = runs.outputs()
            fault = runs.fault(executable) or _unwritten(runs, outputs)
        if fault:
            raise RunError(fault if bench is self.bench else f"as plain C, {fault}")
        return outputs

    def _majority(
        self, problem: Problem, inputs: Arrays, voters: Sequence[Variant], faults: dict[str, str]
    ) -> Wanted:
        """Any variant may vote. An edge size may be one variant's alone, and it would agree with itself."""
        votes: list[tuple[Variant, Arrays]] = []
        for variant in (one for one in voters if variant_id(one) not in faults and len(votes) < VOTERS):
            try:
                votes.append((variant, self._run(self.bench, variant, problem, inputs)))
            except RunError as error:
                faults[variant_id(variant)] = str(error)
            except ArgumentError:  # it does not take the problem
                pass
        if len(votes) < 2:
            return Wanted("unverified", votes[0][1] if votes else {})

        def led_by(leader: Variant, outputs: Arrays) -> Wanted:
            run = partial(self._run, self.bench, leader, problem)
            return self._of_code("variants", problem, outputs, self._perturbed(problem, run, inputs, outputs))

        support = [
            sum(not self._difference(problem, other, Wanted("variants", outputs)) for _, other in votes)
            for _, outputs in votes
        ]
        candidates = [(variant, led_by(variant, outputs)) for variant, outputs in votes]
        if 2 * max(support) <= len(votes):
            # Rounding may part them all. But each must say so: an unstable variant would excuse any other.
            for (first, wanted), (second, other) in itertools.permutations(candidates, 2):
                if difference := self._difference(problem, other.outputs, wanted):
                    raise Disagreement(
                        f"the variants disagree at {problem}, with no majority: {first.entrypoint_name} and "
                        f"{second.entrypoint_name} give {difference}; add a `reference`"
                    )
        return candidates[support.index(max(support))][1]

    def _difference(self, problem: Problem, got: Arrays, wanted: Wanted) -> str | None:
        for name, tolerance in self.tolerances.of(problem, wanted.outputs, is_rough=True).items():
            own, theirs = got[name].reshape(-1), wanted.outputs[name].reshape(-1)
            for at in wanted.wrong_places(name, own, tolerance)[:1]:
                return f"{theirs[at]!s} and {own[at]!s} for {problem.place(name, at)}"
        return None


def _unwritten(runs: RunChecker, outputs: Arrays) -> str | None:
    """An output that still holds the poison, as a narrow one or a hard input's result may by right."""
    for arg in runs.problem.arrays:
        dtype = DTYPES[arg.dtype]
        is_telling = dtype.kind == "bool" or dtype.bits >= (16 if dtype.is_float else 32)
        if arg.role == "out" and is_telling and not runs.problem.is_hard:
            places = np.flatnonzero(is_poison(outputs[arg.name], arg.dtype, runs.problem.inputs))
            if places.size:
                place = runs.problem.place(arg.name, places[0])
                return f"it never writes {place} at {runs.problem}; fill it with `= 0`, or make it `inout`"
    return None
