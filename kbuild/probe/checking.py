"""Checks the variants of one case on one problem, against the best oracle that the kernel has."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property

import numpy as np

from kbuild import backends
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError
from kbuild.core.folder import IndexedKernel
from kbuild.core.manifest import Oracle, Variant
from kbuild.probe import problems, user_code
from kbuild.probe.arena import Arena
from kbuild.probe.bench import Bench
from kbuild.probe.formula_oracle import FormulaOracle
from kbuild.probe.messages import Activity, variant_id
from kbuild.probe.problems import Array, Problem
from kbuild.probe.run_checks import RunChecker, is_poison
from kbuild.probe.tolerance import Tolerances, reduction_length, wrong_places
from kbuild.probe.user_code import OracleError

# A problem this large gets the timeout once more, and so on.
BYTES_PER_TIMEOUT = 64 << 20
# An oracle is plain code on the host, and may be this many times slower than any variant.
ORACLE_PATIENCE = 30
# Variants whose outputs are compared to find the majority, where nothing better is known.
VOTERS = 7
# From about this many terms, an f32 sum taken in order drifts further than any tolerance allows.
DRIFTING_TERMS = 1 << 22


class Checker:
    def __init__(
        self,
        bench: Bench,
        kernel: IndexedKernel,
        variants: Sequence[Variant],
        timeout_seconds: float,
        report: Callable[[Activity], None],
    ) -> None:
        self.bench, self.kernel, self.variants, self.testing = bench, kernel, variants, kernel.testing
        self.timeout_seconds, self.report = timeout_seconds, report
        self.tolerances = Tolerances(kernel.testing)
        self.evaluator = FormulaOracle.of(kernel, variants[0]) if variants else None
        self.faults: dict[str, str] = {}
        self.refusals: dict[str, str] = {}
        """Why a variant would not take a problem, in case it takes none."""
        self.oracles: dict[str, set[Oracle]] = {}
        """What each variant has passed against."""

    def announce(self, doing: str, problem: Problem, blamed: str | None, patience: float = 1) -> None:
        seconds = self.timeout_seconds * patience * (1 + problem.footprint_bytes / BYTES_PER_TIMEOUT)
        self.report(Activity(f"{doing} at {problem}", seconds, blamed))

    def inputs(self, problem: Problem) -> dict[str, Array]:
        self.announce("making the inputs", problem, None, ORACLE_PATIENCE)
        made = user_code.make_inputs(problem, self.testing.inputs, self.bench.folder.path)
        if self.evaluator:
            made = self.evaluator.subscripts(problem, may_stray=not self.testing.reference) | made
        return problems.with_random_inputs(problem, made)

    def check(self, problem: Problem, variants: Sequence[Variant], memory: ExitStack) -> Arena | None:
        """Runs each variant that has no fault yet and takes the problem. The arena lasts as `memory` does."""
        eligible = []
        for variant in (one for one in variants if variant_id(one) not in self.faults):
            if refusal := problem.refusal(variant):
                self.refusals[variant_id(variant)] = refusal
            else:
                eligible.append(variant)
        if not eligible:
            return None
        inputs = self.inputs(problem)
        arena = Arena(self.bench, problem, inputs, memory)
        oracle, wanted = self._wanted(arena, inputs, eligible)
        is_evaluated = self.evaluator and not self.testing.reference
        runs = RunChecker(
            arena, wanted, self.tolerances, self._inexact(problem, inputs) if is_evaluated else ()
        )
        for variant in eligible:
            if (name := variant_id(variant)) in self.faults:
                continue
            if self._passes(runs, variant):
                self.oracles.setdefault(name, set()).add(oracle)
            elif name in self.faults and oracle == "portable" and not is_evaluated and _may_drift(problem):
                self.faults[name] += "; so long a sum may drift in the portable source, so add a `reference`"
        return arena

    def _passes(self, runs: RunChecker, variant: Variant) -> bool:
        self.announce("running", runs.problem, variant_id(variant))
        try:
            executable = self.bench.executable(variant, runs.problem.values)
        except ArgumentError as error:
            self.refusals[variant_id(variant)] = str(error)
            return False
        runs.arena.run_afresh(executable)
        if fault := runs.fault(executable):
            self.faults[variant_id(variant)] = fault
        return not fault

    def _wanted(
        self, arena: Arena, inputs: Mapping[str, Array], eligible: Sequence[Variant]
    ) -> tuple[Oracle, dict[str, Array]]:
        problem = arena.problem
        if self.testing.reference:
            self.announce("running the reference", problem, None, ORACLE_PATIENCE)
            return "reference", user_code.reference_outputs(
                problem, self.testing.reference, self.bench.folder.path, inputs
            )
        if self.evaluator:
            self.announce("evaluating the body", problem, None, ORACLE_PATIENCE)
            return "portable", self.evaluator.outputs(problem, inputs)
        for plain in self.bench.folder.variants(problem.signature.name, self.kernel.oracle_batches):
            if plain.case == eligible[0].case and self._host.runs(plain) and problem.refusal(plain) is None:
                return "portable", self._plain_outputs(problem, inputs, plain)
        return "variants", self._majority_outputs(arena)

    def _inexact(self, problem: Problem, inputs: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
        assert self.evaluator is not None
        self.announce("evaluating the body", problem, None, ORACLE_PATIENCE)
        yield from self.evaluator.inexact_outputs(problem, inputs)

    @cached_property
    def _host(self) -> Bench:
        return Bench(backends.HOST.driver().open_device(), self.bench.folder)

    def _plain_outputs(
        self, problem: Problem, inputs: Mapping[str, Array], plain: Variant
    ) -> dict[str, Array]:
        self.announce("running the portable source as plain C", problem, None, ORACLE_PATIENCE)
        with ExitStack() as memory:
            runs = RunChecker(Arena(self._host, problem, inputs, memory), {}, self.tolerances)
            executable = self._host.executable(plain, problem.values)
            runs.arena.run_afresh(executable)
            outputs = runs.outputs()
            if fault := runs.fault(executable) or _unwritten(runs, outputs):
                raise OracleError(f"as plain C, {fault}")
            return outputs

    def _majority_outputs(self, arena: Arena) -> dict[str, Array]:
        """Any variant may vote. An edge size may be one variant's alone, and it would agree with itself."""
        runs = RunChecker(arena, {}, self.tolerances)
        votes: list[dict[str, Array]] = []
        for variant in (one for one in self.variants if variant_id(one) not in self.faults):
            if len(votes) < VOTERS and self._passes(runs, variant):
                if fault := _unwritten(runs, outputs := runs.outputs()):
                    self.faults[variant_id(variant)] = fault
                else:
                    votes.append(outputs)
        if not votes:
            return {}
        support = [sum(self._agree(arena.problem, other, outputs) for other in votes) for outputs in votes]
        if 2 * max(support) <= len(votes):
            raise OracleError(
                f"the variants disagree at {arena.problem}, with no majority; add a `reference`"
            )
        return votes[support.index(max(support))]

    def _agree(self, problem: Problem, got: Mapping[str, Array], wanted: Mapping[str, Array]) -> bool:
        outputs = (arg for arg in problem.arrays if arg.is_output)
        tolerances = {arg.name: self.tolerances.of(problem, arg, wanted[arg.name]) for arg in outputs}
        return not any(wrong_places(got[name], wanted[name], one).size for name, one in tolerances.items())


def _may_drift(problem: Problem) -> bool:
    floats = (arg for arg in problem.arrays if arg.is_output and DTYPES[arg.dtype].is_float)
    return any(reduction_length(problem, arg) >= DRIFTING_TERMS for arg in floats)


def _unwritten(runs: RunChecker, outputs: Mapping[str, Array]) -> str | None:
    """An output that still holds the poison. A narrow integer or an 8-bit float may hold it by right."""
    for arg in runs.problem.arrays:
        dtype = DTYPES[arg.dtype]
        is_telling = dtype.kind == "bool" or dtype.bits >= (16 if dtype.is_float else 32)
        if arg.role == "out" and is_telling:
            places = np.flatnonzero(is_poison(outputs[arg.name], arg.dtype, runs.problem.signs))
            if places.size:
                place = runs.place(arg, int(places[0]))
                return f"it never writes {place} at {runs.problem}; fill it with `= 0`, or make it `inout`"
    return None
