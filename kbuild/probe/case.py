"""Checks one case's variants on one device, then times those that passed."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from kbuild.backends.devices import Trial
from kbuild.backends.shared.devices.packing import plan_of
from kbuild.core import plan as plans
from kbuild.core.errors import ArgumentError
from kbuild.core.evaluate import bind, evaluate
from kbuild.core.expr import ExprError
from kbuild.core.manifest import EntryPoint, Oracle, SkippedWorkload, Timing, Variant, Winner
from kbuild.core.probing import Workload
from kbuild.probe import problems, race
from kbuild.probe.arena import Arena, Guarded
from kbuild.probe.bench import Bench
from kbuild.probe.checking import Checker
from kbuild.probe.effort import host_memory_bytes, is_stand_in
from kbuild.probe.forward_pass import NoDifferences
from kbuild.probe.hard_checks import HardChecks
from kbuild.probe.messages import TIMING, AskCase, CaseResult, Outcome, Report, variant_id
from kbuild.probe.oracles import RunError
from kbuild.probe.problems import OF_FORWARD, Problem
from kbuild.probe.run_checks import WRONG_RESULT
from kbuild.probe.timing import run_race
from kbuild.probe.user_code import OracleError
from kbuild.runtime.selection import prior

# With no budget, how long the leaders of one workload may race after each variant has had a turn.
DEFAULT_SECONDS = {"cpu": 0.1, "gpu": 0.4}
# Close places on a software adapter say nothing of any GPU.
STAND_IN_SECONDS = 0.02
# A check holds each array, its pristine copy and the wanted result, and the host holds more.
COPIES_IN_MEMORY = 4
# A long edge of a body that is quadratic or worse in one size would take the evaluator minutes.
MAX_EDGE_POINTS = 1 << 24
# About how long the arrays are that finite differences are taken of.
SLOPE_ELEMENTS = (32, 2048)
# The weakest that a variant met counts, and one that met none of them is unverified.
_WEAKEST_FIRST: tuple[Oracle, ...] = ("variants", "portable", "reference", "unverified")


class CaseProbe:
    def __init__(
        self,
        bench: Bench,
        ask: AskCase,
        report: Report,
        evictor: Callable[[], Callable[[], None]],
    ) -> None:
        self.bench, self.device, self.ask, self.evictor = bench, bench.device, ask, evictor
        self.kernel = bench.folder.index.kernels[ask.kernel]
        wanted, built = set(ask.variant_ids), bench.folder.variants(ask.kernel, self.kernel.batches)
        self.all = [one for one in built if variant_id(one) in wanted]
        self.variants = sorted(
            (one for one in self.all if not self.device.lacks(one)),
            key=lambda one: (one.is_for_views, prior(one)),
        )
        self.checker = Checker(bench, self.kernel, self.variants, ask.options.timeout_seconds, report)
        self.hard = HardChecks(self.checker, ask.verdicts)
        self.timings: dict[str, list[Timing]] = {}
        self.winners: list[tuple[Winner, int]] = []
        self.skipped: list[SkippedWorkload] = []
        self.timing_seconds = 0.0

    def run(self) -> CaseResult:
        try:
            self._check_and_time()
        except OracleError as error:
            failed = Outcome("failed", str(error))
            return CaseResult(dict.fromkeys(map(variant_id, self.all), failed), is_final=False)
        return CaseResult(
            outcomes={variant_id(variant): self._outcome(variant) for variant in self.all},
            winners=tuple(winner for winner, _ in reversed(self.winners)),
            skipped_workloads=tuple(self.skipped),
            footprint_bytes=tuple(footprint for _, footprint in reversed(self.winners)),
            timing_seconds=self.timing_seconds,
            weaknesses=tuple(self.hard.weaknesses),
        )

    def _check_and_time(self) -> None:
        testing = self.kernel.testing
        own = [one for one in testing.workloads[self.device.info.kind] if problems.applies(one, self.all[0])]
        if self.ask.is_sample:
            del own[1:-1]
        base = (own or testing.workloads[self.device.info.kind])[0]
        self._check_edges(base)
        self._check_slopes(base)
        checks = [one for one in testing.checks if problems.applies(one, self.all[0])]
        # The constraints may leave no edge, and optional arrays must be tried both ways all the same.
        checks += [
            other
            for one in (*checks, *own[:1])
            for other in problems.with_and_without(self.kernel.signature, one)[1:]
            if other not in own
        ]
        for problem in self._problems(checks):
            with ExitStack() as memory:
                self.checker.check(problem, self.variants, memory)
        # The largest is checked last and timed first, so that it is set up once.
        workloads = sorted(self._problems(own), key=lambda problem: problem.footprint_bytes)
        with ExitStack() as memory:
            arena = None
            for problem in workloads:
                memory.close()
                arena = self.checker.check(problem, self.variants, memory)
            self.hard.run(self._contenders(), base, workloads)
            for left, problem in reversed(list(enumerate(workloads, start=1))):
                self._time(problem, arena, memory, left)
                arena = None
                memory.close()

    def _check_edges(self, base: Workload) -> None:
        signature, testing = self.kernel.signature, self.kernel.testing
        by_sizes: dict[tuple[object, ...], tuple[Problem, dict[str, Variant]]] = {}
        for variant in self.variants:
            for problem in problems.edge_problems(signature, variant, base, testing.domain, self.hard.serves):
                _, eligible = by_sizes.setdefault((problem.inputs, *problem.values.values()), (problem, {}))
                eligible[variant_id(variant)] = variant
        for problem, variants in sorted(by_sizes.values(), key=lambda pair: pair[0].footprint_bytes):
            evaluator = self.checker.oracle.evaluator
            if evaluator and evaluator.points(problem) > MAX_EDGE_POINTS:
                continue
            try:
                with ExitStack() as memory:
                    self.checker.check(problem, list(variants.values()), memory)
            except OracleError as error:
                # Few references are written for an empty array, such as `y[n - K + 1]` at a small n.
                # And a spec's own `inputs` may suit only some sizes, without saying so.
                is_empty = testing.reference and not all(map(problem.nbytes, problem.arrays))
                if isinstance(error, RunError) or not (is_empty or testing.inputs):
                    raise

    def _check_slopes(self, base: Workload) -> None:
        """Holds a backward kernel to finite differences. A derived one is the same formula at every size."""
        checker, signature, domain = self.checker, self.kernel.signature, self.kernel.testing.domain
        for draw in range(len(checker.forwards) if self.variants else 0):
            for elements in SLOPE_ELEMENTS[: 1 if checker.is_derived else None]:
                for one in problems.hard_sizes(
                    signature, self.variants, base, domain, self.hard.serves, elements
                ):
                    try:
                        with ExitStack() as memory:
                            checker.check(replace(one, inputs=OF_FORWARD, draw=draw), self.variants, memory)
                    except NoDifferences as error:
                        self._skip(one.workload, f"no finite differences can be taken: {error}")

    def _problems(self, workloads: Sequence[Workload]) -> Iterator[Problem]:
        info = self.device.info
        for workload in workloads:
            try:
                problem = Problem.of(self.kernel.signature, self.all[0], workload)
            except ArgumentError as error:
                self._skip(workload, str(error))
                continue
            largest = max(problem.arrays, key=problem.nbytes)
            needed = COPIES_IN_MEMORY * problem.footprint_bytes
            nbytes, limit = problem.nbytes(largest), info.max_buffer_bytes
            if limit and Guarded.whole_bytes(nbytes) > limit:
                size = f"'{largest.name}' takes {nbytes:,} bytes"
                self._skip(workload, f"{size}, and with guard zones the device's limit is {limit:,}")
            elif needed > (room := min(info.memory_bytes or needed, host_memory_bytes())):
                self._skip(workload, f"checking it takes {needed:,} bytes of memory, and there are {room:,}")
            else:
                yield problem

    def _skip(self, workload: Workload, reason: str) -> None:
        self.skipped.append(SkippedWorkload(self.all[0].dtypes, self.all[0].specialize, workload, reason))

    def _time(self, problem: Problem, arena: Arena | None, memory: ExitStack, workloads_left: int) -> None:
        passed = self._contenders()
        candidates = {variant_id(one): one for one in passed if problem.refusal(one) is None}
        if not candidates:
            if passed:
                self._skip(problem.workload, f"no variant takes it: {problem.refusal(passed[0])}")
            return
        arena = arena or Arena(self.bench, problem, self.checker.inputs(problem), memory)
        earlier_winners = (one for one in self.ask.earlier_winners if one.workload == problem.workload)
        earlier = next(map(variant_id, earlier_winners), None)
        order = sorted(candidates, key=lambda name: name != earlier)
        trials = {name: trial for name in order if (trial := self._trial(arena, candidates[name]))}
        if not trials:
            self._skip(problem.workload, self.checker.refusals[order[0]])
            return
        budget, start = self.ask.seconds, time.perf_counter()
        seconds = (
            STAND_IN_SECONDS if is_stand_in(self.device.info) else DEFAULT_SECONDS[self.device.info.kind]
        )
        if budget is not None:
            seconds = (budget - self.timing_seconds) / workloads_left
        samples, finalists = run_race(
            self.device,
            trials,
            seconds,
            budget is not None,
            lambda name: self.checker.announce(TIMING, problem, name, 1 if name else len(trials)),
        )
        self.timing_seconds += time.perf_counter() - start
        for name, own in samples.items():
            median, spread = _microseconds(statistics.median(own)), _microseconds(race.spread(own))
            self.timings.setdefault(name, []).insert(0, Timing(problem.workload, median, spread, len(own)))
        best = race.winner({name: samples[name] for name in finalists}, earlier)
        untimed = tuple(candidates[name].entrypoint_name for name in trials if name not in samples)
        self.winners.append((self._winner(problem, candidates[best], untimed), problem.footprint_bytes))

    def _trial(self, arena: Arena, variant: Variant) -> Trial | None:
        try:
            executable = self.bench.executable(variant, arena.problem.values_for(variant))
        except ArgumentError:  # the check has noted why
            return None
        work = self.bench.work(executable, arena.buffers(executable))
        updated = [arg.name for arg in arena.problem.arrays if arg.role == "inout"]
        evict = self.evictor() if self.ask.options.caches == "cold" else None

        def setup() -> None:
            if evict is None:
                work()
            arena.restore(*updated)
            if evict is not None:
                evict()

        return Trial(work, setup)

    def _winner(self, problem: Problem, variant: Variant, untimed: tuple[str, ...]) -> Winner:
        timing, testing = self.timings[variant_id(variant)][0], self.kernel.testing
        moved = sum(problem.nbytes(arg) * (arg.is_input + arg.is_output) for arg in problem.arrays)
        moved, flops = _cost(testing.bytes, problem) or moved, _cost(testing.flops, problem)
        seconds = max(timing.median_us, 0.001) / 1e6
        return Winner(
            dtypes=variant.dtypes,
            specialize=variant.specialize,
            workload=problem.workload,
            entrypoint_name=variant.entrypoint_name,
            target=variant.target,
            median_us=timing.median_us,
            spread_us=timing.spread_us,
            gb_per_s=round(moved / seconds / 1e9, 4),
            flop_per_s=None if flops is None else round(flops / seconds),
            bytes=moved,
            flops=flops,
            untimed=untimed,
        )

    def _contenders(self) -> list[Variant]:
        """A variant for views has the arithmetic of one of these, and runs only what none of them takes."""
        return [one for one in self.variants if self._has_passed(one) and not one.is_for_views]

    def _has_passed(self, variant: Variant) -> bool:
        return variant_id(variant) in self.checker.oracles and variant_id(variant) not in self.checker.faults

    def _outcome(self, variant: Variant) -> Outcome:
        name, checker = variant_id(variant), self.checker
        if lack := self.device.lacks(variant):
            return Outcome("skipped", lack)
        if variant.rounding and checker.faults.get(name, "").startswith(WRONG_RESULT):
            reason = f"its matrix unit rounds too coarsely for this body: {checker.faults[name]}"
            return Outcome("skipped", reason, failed_check=checker.failed_checks.get(name))
        if name in checker.faults:
            return Outcome("failed", checker.faults[name], failed_check=checker.failed_checks.get(name))
        if name not in checker.oracles:
            refusal = checker.refusals.get(name, "none fits here")
            return Outcome("skipped", f"it takes no size that could be checked: {refusal}")
        oracle = next(one for one in _WEAKEST_FIRST if one in checker.oracles[name])
        entries = tuple(self._completed(variant, entry) for entry in variant.entry_points)
        return Outcome(
            "ok", None, oracle, tuple(self.timings.get(name, ())), entries, checker.failed_checks.get(name)
        )

    def _completed(self, variant: Variant, entry: EntryPoint) -> EntryPoint:
        steps = plans.walk(plan_of(variant).steps)
        launches = [one for one in steps if isinstance(one, plans.Launch) and one.entry == entry.name]
        try:
            shared_bytes = int(evaluate(launches[0].shared_bytes, {})) if launches else 0
        except ExprError:  # it depends on the sizes
            return entry
        info = self.device.complete_info(self.bench.module(variant), entry.name, entry.info, shared_bytes)
        return replace(entry, info=info)


def _microseconds(seconds: float) -> float:
    return round(seconds * 1e6, 3)


def _cost(text: str | None, problem: Problem) -> int | None:
    try:
        return (
            None
            if text is None
            else int(evaluate(bind(text, {}, problem.types), problem.values | problem.derived))
        )
    except ExprError:
        return None
