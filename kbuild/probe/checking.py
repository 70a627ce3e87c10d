"""Checks the variants of one case on one problem."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from kbuild import backends
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError
from kbuild.core.folder import IndexedKernel
from kbuild.core.manifest import Check, Oracle, Variant
from kbuild.probe.arena import Arena
from kbuild.probe.bench import Bench
from kbuild.probe.formula_oracle import made_inputs
from kbuild.probe.forward_pass import ForwardPass, NoDifferences
from kbuild.probe.hard_inputs import class_of, hard_inputs
from kbuild.probe.inputs import ordinary_inputs
from kbuild.probe.messages import Activity, Fault, Report, variant_id
from kbuild.probe.oracles import Oracles
from kbuild.probe.placements import placement
from kbuild.probe.problems import Array, Problem
from kbuild.probe.run_checks import RunChecker
from kbuild.probe.tolerance import Tolerances, reduction_length
from kbuild.probe.wanted import Wanted, is_not_finite
from kbuild.runtime.executable import Executable

# A problem this large gets the timeout once more, and so on.
BYTES_PER_TIMEOUT = 64 << 20
# An oracle is plain code on the host, and may be this many times slower than any variant.
ORACLE_PATIENCE = 30
# Hard inputs are small, and meet code that has run already. A loop that they make endless is not waited for.
HARD_PATIENCE = 0.25
# From about this many terms, an f32 sum taken in order drifts further than any tolerance allows.
DRIFTING_TERMS = 1 << 22
# Each place takes two runs of the forward pass. All of a small hand-written gradient's are tried.
FEW_PLACES, ALL_PLACES = 12, 256


class Checker:
    def __init__(
        self,
        bench: Bench,
        kernel: IndexedKernel,
        variants: Sequence[Variant],
        timeout_seconds: float,
        report: Report,
    ) -> None:
        self.bench, self.kernel, self.variants, self.testing = bench, kernel, variants, kernel.testing
        self.timeout_seconds, self.report = timeout_seconds, report
        self.tolerances = Tolerances(kernel.testing)
        self.has_ieee_floats = backends.get(bench.device.info.backend).has_ieee_floats
        self.trial: str | None = None
        """The hard inputs that are being tried."""
        self.faults: dict[str, str] = {}
        self.failed_checks: dict[str, Check] = {}
        self.refusals: dict[str, str] = {}
        """Why a variant would not take a problem, in case it takes none."""
        self.oracles: dict[str, set[Oracle]] = {}
        """What each variant has passed against."""
        self._executables: dict[tuple[object, ...], Executable] = {}

    @cached_property
    def oracle(self) -> Oracles:
        return Oracles(self.bench, self.kernel, self.variants[0], self.tolerances, self.announce)

    def announce(
        self,
        doing: str,
        problem: Problem,
        blamed: str | None,
        patience: float = 0,
        check: Check | None = None,
    ) -> None:
        patience = patience or (1 if blamed else ORACLE_PATIENCE)
        if self.trial:
            patience = min(patience * HARD_PATIENCE, 1)
        seconds = self.timeout_seconds * patience * (1 + problem.footprint_bytes / BYTES_PER_TIMEOUT)
        may_stray = bool(self.trial) and not self.testing.formula
        self.report(
            Activity(f"{doing} at {problem}", seconds, blamed, check or problem.check, self.trial, may_stray)
        )

    @cached_property
    def forwards(self) -> list[ForwardPass]:
        """The kernels whose `backward` this is."""
        names, signature, case = self.testing.forwards, self.kernel.signature, self.variants[0]
        return [*filter(None, (ForwardPass.of(self.bench.folder, name, signature, case) for name in names))]

    def inputs(self, problem: Problem) -> dict[str, Array]:
        if problem.is_differenced:
            return self._differences(problem)[0]
        inputs = self._own_inputs(problem)
        with suppress(NoDifferences):
            return self.forwards[0].with_results(problem, inputs) if self.forwards else inputs
        return inputs

    def _own_inputs(self, problem: Problem) -> dict[str, Array]:
        made, domain = self.made_inputs(problem), self.testing.domain
        if problem.cut_from:
            return _cut(self._own_inputs(problem.whole), problem) | made
        hard = hard_inputs(problem, made, domain) if problem.is_hard else {}
        return ordinary_inputs(problem, made | hard, domain)

    def made_inputs(self, problem: Problem) -> dict[str, Array]:
        self.announce("making the inputs", problem, None)
        return made_inputs(problem, self.testing, self.oracle.evaluator, self.bench.folder.path)

    @property
    def is_derived(self) -> bool:
        return bool(self.testing.formula and self.testing.formula.derived_from)

    def _differences(self, problem: Problem) -> tuple[dict[str, Array], Wanted]:
        inputs, most = self._own_inputs(problem), max(map(math.prod, problem.shapes.values()))
        is_thorough = not self.is_derived and most <= ALL_PLACES
        self.announce("taking finite differences", problem, None)
        return self.forwards[problem.draw].differences(
            problem, inputs, ALL_PLACES if is_thorough else FEW_PLACES
        )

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
        before = set(self.faults)
        arena, wanted = self.prepare(problem, self.variants, self.faults, memory)
        self.failed_checks |= dict.fromkeys(self.faults.keys() - before, problem.check)
        judges = {one.leeway: one for one in eligible}
        runs = {leeway: self.judge(arena, wanted, one) for leeway, one in judges.items()}
        for variant in (one for one in eligible if variant_id(one) not in self.faults):
            name = variant_id(variant)
            try:
                fault = self.run(runs[variant.leeway], variant)
            except ArgumentError as error:
                self.refusals[name] = str(error)
                continue
            if fault is None:
                self.oracles.setdefault(name, set()).add(wanted.oracle)
                continue
            self.faults[name], self.failed_checks[name] = fault
            if problem.is_differenced:
                self.faults[name] += (
                    f"; by finite differences of '{self.forwards[problem.draw].kernel.signature.name}'"
                )
            elif wanted.oracle == "portable" and not self.oracle.is_precise and _may_drift(problem):
                self.faults[name] += "; so long a sum may drift in the portable source, so add a `reference`"
        return arena

    def prepare(
        self, problem: Problem, voters: Sequence[Variant], faults: dict[str, str], memory: ExitStack
    ) -> tuple[Arena, Wanted]:
        if problem.is_differenced:
            inputs, wanted = self._differences(problem)
            return Arena(self.bench, problem, inputs, memory), wanted
        inputs = self.inputs(problem)
        arena = Arena(self.bench, problem, inputs, memory)
        return arena, self.oracle.wanted(problem, inputs, voters, faults)

    def judge(self, arena: Arena, wanted: Wanted, variant: Variant) -> RunChecker:
        """For that variant, and for any that has its `leeway`."""
        problem = arena.problem
        if variant.rounding:
            wanted = self.oracle.on_matrix_unit(problem, arena.inputs, wanted, variant.rounding)
        if problem.is_hard:
            wanted = wanted.undefined_where(
                is_not_finite if variant.is_rough else class_of(problem).is_undefined
            )
        is_rough = variant.is_rough or not (self.oracle.is_precise and self.has_ieee_floats)
        tolerances = self.tolerances.of(problem, wanted.outputs, is_rough=is_rough, rounding=variant.rounding)
        return RunChecker(arena, wanted, tolerances)

    def run(self, runs: RunChecker, variant: Variant) -> Fault | None:
        """Raises `ArgumentError` if the variant does not take the problem."""
        tolerances = {name: tuple(one) for name, one in runs.tolerances.items()}
        check = replace(runs.problem.check, tolerances=tolerances)
        self.announce("running", runs.problem, variant_id(variant), check=check)
        placed = placement(runs.problem, variant, self.bench.device.info.backend)
        values = placed.values if placed else runs.problem.values_for(variant)
        key = (variant.key, *values.values())
        executable = self._executables.get(key) or self.bench.executable(variant, values)
        if runs.problem.is_hard:  # whose few sizes come again and again
            self._executables[key] = executable
        if placed is None:
            runs.arena.run_afresh(executable)
        elif strayed := placed.run(self.bench, executable, runs.arena.refreshed(executable)):
            return Fault(f"it writes between the elements of '{strayed}' at {runs.problem}{placed}", check)
        return Fault(f"{reason}{placed or ''}", check) if (reason := runs.fault(executable)) else None


def _cut(whole: dict[str, Array], problem: Problem) -> dict[str, Array]:
    """An axis that is an expression of sizes is cut from its start."""
    parts = {}
    for arg in (one for one in problem.arrays if one.is_input):
        shape = problem.shapes[arg.name]
        starts = (problem.cut_from.get(axis, (0,))[0] for axis in arg.shape)
        part = whole[arg.name][
            tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))
        ]
        parts[arg.name] = np.resize(part, shape)
    return parts


def _may_drift(problem: Problem) -> bool:
    floats = (arg for arg in problem.arrays if arg.is_output and DTYPES[arg.dtype].is_float)
    return any(reduction_length(problem, arg) >= DRIFTING_TERMS for arg in floats)
