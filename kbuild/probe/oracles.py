"""Gets the wanted results of a problem from the best oracle that its kernel has."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial

import numpy as np

from kbuild import backends
from kbuild.core.dtypes import DTYPES, DType
from kbuild.core.errors import ArgumentError
from kbuild.core.folder import IndexedKernel
from kbuild.core.manifest import Variant
from kbuild.probe import user_code
from kbuild.probe.arena import Arena
from kbuild.probe.bench import Bench
from kbuild.probe.formula_oracle import FormulaOracle
from kbuild.probe.hard_inputs import class_of
from kbuild.probe.inputs import converted
from kbuild.probe.messages import variant_id
from kbuild.probe.problems import Array, Problem
from kbuild.probe.run_checks import RunChecker, is_poison
from kbuild.probe.tolerance import Tolerances, wrong_places
from kbuild.probe.user_code import OracleError
from kbuild.probe.wanted import Arrays, Wanted, nudged, rounded_elsewhere

# Variants whose outputs are compared to find the majority, where nothing better is known.
VOTERS = 7

Announce = Callable[[str, Problem, str | None], None]


class RunError(OracleError):
    """The kernel's own source went out of bounds, or left an output unwritten."""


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
            return Wanted("reference", outputs, self._beside_reference(problem, inputs, outputs))
        if self.evaluator:
            outputs = self._evaluated(problem, inputs)
            return Wanted("portable", outputs, self._beside_evaluator(problem, inputs, outputs))
        if plain := next((one for one in self._plain if problem.refusal(one) is None), None):
            run = partial(self._run, self._host, plain, problem)
            outputs = run(inputs)
            return Wanted("portable", outputs, self._nudged(problem, run, inputs, outputs))
        return self._majority(problem, inputs, voters, faults)

    def _reference(self, problem: Problem, inputs: Arrays, *, in_f64: bool = False) -> Arrays:
        assert self.kernel.testing.reference is not None
        self.announce("running the reference", problem, None)
        function, root = self.kernel.testing.reference, self.bench.folder.path
        return user_code.reference_outputs(problem, function, root, inputs, in_f64=in_f64)

    def _beside_reference(self, problem: Problem, inputs: Arrays, outputs: Arrays) -> Iterator[Arrays]:
        if not problem.is_hard:
            return
        with suppress(OracleError):  # it may take nothing but f32
            in_f64 = partial(self._reference, problem, in_f64=True)
            yield (precise := in_f64(inputs))
            yield from rounded_elsewhere(outputs, precise)
            yield from self._nudged(problem, in_f64, inputs, precise, lambda dtype: dtype.accumulator)

    def _evaluated(self, problem: Problem, inputs: Arrays) -> Arrays:
        assert self.evaluator is not None
        self.announce("evaluating the body", problem, None)
        return self.evaluator.outputs(problem, inputs)

    def _beside_evaluator(self, problem: Problem, inputs: Arrays, outputs: Arrays) -> Iterator[Arrays]:
        assert self.evaluator is not None
        self.announce("evaluating the body", problem, None)
        for other in self.evaluator.inexact_outputs(problem, inputs):
            yield other
            self.announce("evaluating the body", problem, None)
        yield from self._nudged(problem, partial(self._evaluated, problem), inputs, outputs)

    def _nudged(
        self,
        problem: Problem,
        function: Callable[[Arrays], Arrays],
        inputs: Arrays,
        outputs: Arrays,
        held_as: Callable[[DType], DType] = lambda dtype: dtype,
    ) -> Iterator[Arrays]:
        if problem.is_hard:
            with suppress(OracleError):
                is_exact = class_of(problem).is_exact
                yield from nudged(problem, function, inputs, outputs, held_as=held_as, keeps_ties=is_exact)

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
            executable = bench.executable(variant, problem.values)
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
        support = [sum(self._agree(problem, other, outputs) for _, other in votes) for _, outputs in votes]
        if 2 * max(support) <= len(votes):
            raise OracleError(f"the variants disagree at {problem}, with no majority; add a `reference`")
        leader, outputs = votes[support.index(max(support))]
        run = partial(self._run, self.bench, leader, problem)
        return Wanted("variants", outputs, self._nudged(problem, run, inputs, outputs))

    def _agree(self, problem: Problem, got: Arrays, wanted: Arrays) -> bool:
        tolerances = self.tolerances.of(problem, wanted, is_rough=True)
        return not any(wrong_places(got[name], wanted[name], one).size for name, one in tolerances.items())


def _unwritten(runs: RunChecker, outputs: Arrays) -> str | None:
    """An output that still holds the poison, as a narrow one or a hard input's result may by right."""
    for arg in runs.problem.arrays:
        dtype = DTYPES[arg.dtype]
        is_telling = dtype.kind == "bool" or dtype.bits >= (16 if dtype.is_float else 32)
        if arg.role == "out" and is_telling and not runs.problem.is_hard:
            places = np.flatnonzero(is_poison(outputs[arg.name], arg.dtype, runs.problem.inputs))
            if places.size:
                place = runs.place(arg, int(places[0]))
                return f"it never writes {place} at {runs.problem}; fill it with `= 0`, or make it `inout`"
    return None
