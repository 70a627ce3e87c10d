"""Runs the variants that have passed so far on each class of hard input, and holds them to the best."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError
from kbuild.core.manifest import Variant, Weakness
from kbuild.core.probing import EVERYWHERE, Workload, is_within
from kbuild.core.records import frozen
from kbuild.probe import problems
from kbuild.probe.checking import Checker
from kbuild.probe.effort import is_stand_in
from kbuild.probe.forward_pass import NoDifferences, with_other_floats
from kbuild.probe.hard_inputs import FINITE, NON_FINITE, SUBNORMALS, HardClass, class_of, other_values
from kbuild.probe.messages import Fault, Verdict, variant_id
from kbuild.probe.oracles import Disagreement, RunError
from kbuild.probe.problems import Problem
from kbuild.probe.run_checks import RunChecker
from kbuild.probe.user_code import OracleError

# When so many variants have crashed or hung on a class and none was right, the rest are taken to do the same.
MOST_LOSSES = 4
# About how long hard arrays are. The last is enough for a rare value, and is used unless the oracle is slow.
ELEMENTS = (32, 128, 512, 2048)
# Once an oracle takes this much longer than at its quickest, the arrays grow no more.
ORACLE_SECONDS = 0.02
# Past 8 bits, past a usual buffer or count of blocks, and past 16 bits.
LONG_AXES = (2**8 + 3, 2**12 + 3, 2**16 + 3)
_MAKING = "sizes "


@frozen
class _Trial:
    """What a variant must be right on as a whole: a class of arrays, or one value of a scalar."""

    name: str
    problems: list[Problem]


class HardChecks:
    def __init__(self, checker: Checker, known: Sequence[Verdict]) -> None:
        self.checker, self.signature, self.testing = checker, checker.kernel.signature, checker.testing
        self.verdicts = {(one.trial, one.variant_id): one for one in known}
        self.weaknesses: list[Weakness] = []
        self._served: dict[object, bool] = {}

    def run(self, variants: list[Variant], base: Workload, workloads: Sequence[Problem]) -> None:
        """A variant that fails gets its fault in the checker."""
        checker = self.checker
        if all(checker.oracles[variant_id(one)] == {"unverified"} for one in variants):
            return
        for trial in self._trials(variants, base, workloads):
            checker.trial = trial.name
            variants = [one for one in variants if variant_id(one) not in checker.faults]
            is_special = class_of(trial.problems[0]).is_special
            if tried := [one for one in variants if not (is_special and one.is_rough)]:
                self._try(trial, tried)
                self._judge(trial, tried, variants, workloads)
        checker.trial = None

    def _trials(
        self, variants: list[Variant], base: Workload, workloads: Sequence[Problem]
    ) -> Iterator[_Trial]:
        # The spec's constraints or its `inputs` may allow only the sizes that it names.
        named = [one for one in workloads[:1] if one.footprint_bytes <= problems.MAX_EDGE_BYTES]
        sizes = self._sizes(variants, base) or named
        free = {dtype for one in sizes for dtype in self._random_dtypes(one) or ()}

        def of_arrays(classes: Sequence[HardClass]) -> Iterator[_Trial]:
            for hard in classes:
                is_kept = hard is not SUBNORMALS or self.checker.has_ieee_floats
                if is_kept and any(hard.suits(DTYPES[dtype]) for dtype in free):
                    draws = range(len(hard.draws))
                    yield _Trial(
                        hard.name,
                        [replace(one, inputs=hard.name, draw=draw) for draw in draws for one in sizes],
                    )

        yield from of_arrays(FINITE)
        for arg in self.signature.scalars if sizes else ():
            dtype, name = DTYPES[arg.typed(sizes[0].types).dtype], f"scalar {arg.name}"
            for value in other_values(
                dtype, sizes[0].values[arg.name], self.testing.domain.get(arg.name, EVERYWHERE)
            ):
                yield _Trial(
                    f"{name}={value}", [replace(one.at({arg.name: value}), inputs=name) for one in sizes]
                )
        yield from self._of_forwards(variants, base)
        yield from of_arrays(NON_FINITE)
        # The compiler's own picks know their limits, and Mesa ends a loop after 65,535 turns.
        if not (any(one.is_picked for one in variants) or is_stand_in(self.checker.bench.device.info)):
            for name in self.signature.sizes:
                if long := list(self._long(name, variants, base)):
                    yield _Trial(f"a long {name}", long)

    def _of_forwards(self, variants: list[Variant], base: Workload) -> Iterator[_Trial]:
        """A hand-written backward kernel's own oracle shares its mistakes, such as a missing clamp."""
        draws, domain = (
            range(0 if self.checker.is_derived else len(self.checker.forwards)),
            self.testing.domain,
        )
        sizes = draws and problems.hard_sizes(
            self.signature, variants, base, domain, self.serves, ELEMENTS[0]
        )
        if sizes:
            other = [one.at(with_other_floats(one.values, domain)) for one in sizes]
            for name, own in ((problems.LARGE_OF_FORWARD, sizes), (problems.SCALARS_OF_FORWARD, other)):
                yield _Trial(name, [replace(one, inputs=name, draw=draw) for draw in draws for one in own])

    def _long(self, name: str, variants: list[Variant], base: Workload) -> Iterator[Problem]:
        """Longer for as long as the oracle would stay quick, even if its work grew with the square."""
        for length in LONG_AXES:
            problem = problems.long_along(self.signature, variants, base, self.testing.domain, name, length)
            if problem is None or self._random_dtypes(problem) is None:
                return
            yield replace(problem, inputs="a long axis")
            if self._oracle_seconds(problem, variants) > ORACLE_SECONDS:
                return

    def _sizes(self, variants: list[Variant], base: Workload) -> list[Problem]:
        """The largest at which the oracle stays quick. Its work may grow far faster than the arrays do."""
        found: list[Problem] = []
        least = math.inf
        for elements in ELEMENTS:
            sizes = problems.hard_sizes(
                self.signature, variants, base, self.testing.domain, self.serves, elements
            )
            # Compiled code is quick.
            timed = (self._oracle_seconds(one) if self.checker.oracle.is_precise else 0 for one in sizes)
            found, seconds = sizes or found, max(timed, default=math.inf)
            least = min(least, seconds)
            if sizes and seconds - least > ORACLE_SECONDS:
                break
        return found

    def _oracle_seconds(self, problem: Problem, voters: Sequence[Variant] = ()) -> float:
        start = time.process_time()
        with self._apart(problem), suppress(OracleError):
            self.checker.oracle.wanted(problem, self.checker.inputs(problem), voters, {})
        return time.process_time() - start

    @contextmanager
    def _apart(self, problem: Problem) -> Iterator[None]:
        """If the spec's Python crashes or hangs within, it is the sizes that are passed over."""
        self.checker.trial = f"{_MAKING}{problem}"
        try:
            yield
        finally:
            self.checker.trial = None

    def serves(self, problem: Problem) -> bool:
        if self.testing.inputs and (key := tuple(problem.values.items())) not in self._served:
            self._served[key] = self._random_dtypes(problem) is not None
        return not self.testing.inputs or self._served[key]

    def _random_dtypes(self, problem: Problem) -> set[str] | None:
        """Of the inputs that are random. None if the spec's `inputs` refuses the sizes, or never returns."""
        losses = [name for name, _ in self.verdicts if name.startswith(_MAKING)]
        if f"{_MAKING}{problem}" in losses or len(losses) >= MOST_LOSSES:
            return None
        with self._apart(problem), suppress(OracleError):
            made = self.checker.made_inputs(problem)
            return {one.dtype for one in problem.arrays if one.is_input and one.name not in made}
        return None

    def _try(self, trial: _Trial, variants: list[Variant]) -> None:
        """Gives a verdict to each variant that has none and takes one of the problems."""
        known = [self.verdicts.get((trial.name, variant_id(one))) for one in variants]
        pending = [one for one, verdict in zip(variants, known, strict=True) if verdict is None]
        lost = [one for one in known if one and one.is_lost]
        if (trial.name, None) in self.verdicts or not pending:
            return
        if len(lost) >= MOST_LOSSES and all(one.faults for one in known if one):
            self.verdicts |= {(trial.name, variant_id(one)): lost[0] for one in pending}
            return
        voters = [
            one for one, verdict in zip(variants, known, strict=True) if not (verdict and verdict.is_lost)
        ]
        with ExitStack() as memory:
            kinds = {one.leeway: one for one in pending}
            judges: dict[object, list[RunChecker]] = {leeway: [] for leeway in kinds}
            for problem in trial.problems:
                try:
                    arena, wanted = self.checker.prepare(problem, voters, {}, memory)
                except RunError as error:
                    faults = (Fault(str(error), problem.check),)
                    self._record(
                        Verdict(trial.name, None, faults, is_disputed=isinstance(error, Disagreement))
                    )
                    return
                except (OracleError, ArgumentError, NoDifferences):  # the oracle does not define it
                    continue
                for leeway, one in kinds.items():
                    judges[leeway].append(self.checker.judge(arena, wanted, one))
            for variant in pending:
                results = []
                for runs in judges[variant.leeway]:
                    with suppress(ArgumentError):
                        results.append(self.checker.run(runs, variant))
                if results:
                    self._record(Verdict(trial.name, variant_id(variant), tuple(filter(None, results))))

    def _record(self, verdict: Verdict) -> None:
        self.verdicts[verdict.trial, verdict.variant_id] = verdict
        self.checker.report(verdict)

    def _judge(
        self, trial: _Trial, tried: list[Variant], variants: list[Variant], workloads: Sequence[Problem]
    ) -> None:
        # Where the oracle is the kernel's own source, what brings it down is the kernel's weakness.
        of_source = None if self.checker.oracle.is_precise else self.verdicts.get((trial.name, None))
        verdicts = ((one, self.verdicts.get((trial.name, variant_id(one)), of_source)) for one in tried)
        judged = [(one, verdict) for one, verdict in verdicts if verdict]
        right = [one for one, verdict in judged if not verdict.faults]
        failed = {
            variant_id(one): fault
            for one, verdict in judged
            for fault in reversed(verdict.faults)
            if any(self._problem(fault, one).refusal(other) is None for other in right)
        }
        timed = [one for one in variants if any(workload.refusal(one) is None for workload in workloads)]
        if timed and all(variant_id(one) in failed for one in timed):
            failed = {}  # the case would have no winner
        for name, fault in failed.items():
            self.checker.faults[name], self.checker.failed_checks[name] = fault
        weak = [(one, verdict) for one, verdict in judged if verdict.faults and variant_id(one) not in failed]
        if weak and all(one.inputs != trial.problems[0].inputs for one in self.weaknesses):
            self._warn(trial, weak, right)

    def _warn(self, trial: _Trial, weak: list[tuple[Variant, Verdict]], right: list[Variant]) -> None:
        first, verdict = weak[0]
        fault = verdict.faults[0]
        if not any(
            one.is_lost or not one.variant_id
            for (name, _), one in self.verdicts.items()
            if name == trial.name
        ):
            fault = self._shrunk(fault, first, [*right, *(one for one, _ in weak)])
        name = first.entrypoint_name
        self.weaknesses.append(
            Weakness(
                first.dtypes, first.specialize, fault.check.inputs, name, fault.reason, verdict.is_disputed
            )
        )
        self.checker.failed_checks.setdefault(variant_id(first), fault.check)
        for variant, verdict in weak:
            self.checker.failed_checks.setdefault(variant_id(variant), verdict.faults[0].check)

    def _problem(self, fault: Fault, case: Variant) -> Problem:
        return Problem.of_check(self.signature, case, fault.check)

    def _shrunk(self, fault: Fault, variant: Variant, voters: list[Variant]) -> Fault:
        """Cuts the inputs down along each size in turn, for as long as the variant stays wrong."""
        for name in self.signature.sizes:
            while smaller := next(
                self._wrong_parts(self._problem(fault, variant), name, variant, voters), None
            ):
                fault = smaller
        return fault

    def _wrong_parts(
        self, problem: Problem, name: str, variant: Variant, voters: list[Variant]
    ) -> Iterator[Fault]:
        size = int(problem.values[name])
        lengths = [length for length in (size // 2, size * 3 // 4) if length]
        cuts = [(start, length) for length in lengths for start in (0, size - length)]
        for start, length in cuts:
            fault = None
            with suppress(OracleError, ArgumentError, NoDifferences), ExitStack() as memory:
                part = problem.cut(name, start, length)
                if is_within(part.workload, self.testing.domain) and part.refusal(variant) is None:
                    arena, wanted = self.checker.prepare(part, voters, {}, memory)
                    runs = self.checker.judge(arena, wanted, variant)
                    fault = self.checker.run(runs, variant)
            if fault:
                yield fault
