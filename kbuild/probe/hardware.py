"""Probes a build on one kind of hardware, doing only what is not already stored, and writes its manifest."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

from kbuild.core import files, json_records
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import DeviceInfo, Target
from kbuild.core.identity import code_sha256
from kbuild.core.manifest import KernelRecord, Manifest, Peaks, Variant, Winner, schema_of
from kbuild.core.probing import ProbeOptions
from kbuild.core.process import machine_lock
from kbuild.core.records import frozen
from kbuild.probe import effort, roofline
from kbuild.probe.messages import AskCase, AskPeaks, AskTargets, CaseResult, variant_id
from kbuild.probe.results import Probed
from kbuild.probe.store import Store, StoredCase
from kbuild.probe.supervisor import Station, Supervisor, WorkerLost

Progress = Callable[[str], None]


@frozen
class _Case:
    kernel: str
    name: str
    variants: tuple[Variant, ...]
    key: str
    sample: tuple[Variant, ...]
    """The variants that run first, which are usually all."""


class HardwareProbe:
    """`devices` have one identity. They share the cases, and all of a case's variants race on one.

    `elsewhere` gives the way to each, if they are not this machine's.
    """

    def __init__(
        self,
        folder: BuildFolder,
        devices: Sequence[DeviceInfo],
        options: ProbeOptions,
        progress: Progress,
        afresh: bool = False,
        elsewhere: Sequence[Station] = (),
    ) -> None:
        self.folder, self.device, self.options = folder, devices[0], options
        self.progress, self.afresh = progress, afresh
        self.is_here = not elsewhere
        self.supervisors: Sequence[Station] = elsewhere or [Supervisor(folder, device) for device in devices]
        self.store = Store(folder, self.device)
        self.results: dict[str, CaseResult] = {}
        self.timed = 0
        self.peaks_problem: str | None = None

    def run(self) -> Probed | None:
        """None if the device runs none of the build's targets."""
        with ExitStack() as cleanup:
            for supervisor in self.supervisors:
                cleanup.enter_context(closing(supervisor))
            if not (targets := self._targets()):
                return None
            records = {name: self._record(name, targets) for name in self.folder.index.chosen}
            built = (variant for record in records.values() for variant in record.variants)
            is_sampled = not self.options.exhaustive and effort.is_too_much(self.device, built)
            cases = [case for record in records.values() for case in self._cases(record, is_sampled)]
            peaks = None if self.afresh and not records else self.store.peaks(targets)
            if (pending := self._recall(cases)) or peaks is None:
                if self.is_here:
                    cleanup.enter_context(machine_lock(shared=False))
                peaks = peaks or self._measure_peaks(targets)
                more = [cleanup.enter_context(closing(one)) for one in self._more_workers(pending)]
                self._probe(pending, [*self.supervisors, *more])
                if peaks and self.device.kind == "cpu":
                    peaks = self._believable(peaks, targets, [case for case, _ in pending])
        self.store.forget_the_rest()
        self.store.share({case.key: self.results[case.name] for case in cases})
        winners = self._winners(cases, peaks)
        kernels = {
            name: self._probed(record, [case for case in cases if case.kernel == name], winners[name])
            for name, record in records.items()
            if record.variants
        }
        kernels = self._with_kept(kernels)
        manifest = Manifest(
            schema_of(kernels.values()),
            self.device.hardware,
            peaks,
            kernels,
            self.device.driver,
            self.options.caches,
        )
        self.folder.write_manifest(manifest)
        left_out = sum(
            not one.is_for_views and variant_id(one) not in self.results[case.name].outcomes
            for case in cases
            for one in case.variants
        )
        return Probed(manifest, self.timed, self.peaks_problem, left_out)

    def _with_kept(self, records: dict[str, KernelRecord]) -> dict[str, KernelRecord]:
        """The kernels that `-k` left alone have what the manifest says of them."""
        index, path = self.folder.index, self.folder.manifest_path(self.device.hardware.id)
        earlier = json_records.read_if_sound(Manifest, path) if index.kept else None
        every = {
            name: one for name, one in (earlier.kernels if earlier else {}).items() if name in index.kept
        } | records
        return {name: every[name] for name in index.kernels if name in every}

    def _targets(self) -> tuple[str, ...]:
        built = (*self.folder.index.targets, *self.folder.index.own_targets)
        offered = tuple(one for one in built if Target.parse(one).backend == self.device.backend)
        if not offered:
            return ()
        return self.store.targets(offered, lambda: self.supervisors[0].ask(AskTargets(offered)))

    def _record(self, name: str, targets: tuple[str, ...]) -> KernelRecord:
        record = self.folder.record(self.folder.index.kernels[name])
        return record.with_variants(one for one in record.every_variant if one.target in targets)

    def _cases(self, record: KernelRecord, is_sampled: bool) -> Iterator[_Case]:
        name = record.signature.name
        kernel = self.folder.index.kernels[name]
        by_case: dict[tuple[tuple[str, object], ...], list[Variant]] = {}
        for variant in (one for one in record.every_variant if one.is_usable):
            by_case.setdefault(variant.case, []).append(variant)
        testing = replace(kernel.testing, workloads={"": kernel.testing.workloads[self.device.kind]})
        oracles = list(self.folder.variants(name, kernel.oracle_batches))
        conditions = self.options.budget_seconds, self.options.caches, self.device.driver
        context = json_records.dumps([kernel.signature, testing, *conditions])
        for place, (case, variants) in enumerate(by_case.items(), 1):
            keys = [one.key for one in (*variants, *oracles) if one.case == case]
            label = " ".join([name, *(str(value) for _, value in case)])
            sample = effort.sample(variants, is_last=place == len(by_case)) if is_sampled else variants
            key = files.digest(code_sha256(), context, str(len(sample)), *keys)
            yield _Case(name, label, tuple(variants), key, tuple(sample))

    def _recall(self, cases: Sequence[_Case]) -> list[tuple[_Case, tuple[Winner, ...]]]:
        """Takes the stored results that still hold. Returns the other cases, with who won them last."""
        pending = []
        for case in cases:
            stored = self.store.case(case.name)
            if stored and stored.key == case.key and stored.result.is_final and not self.afresh:
                self.results[case.name] = stored.result
            else:
                pending.append((case, stored.result.winners if stored else ()))
        shared = {} if self.afresh else self.store.fetch([case.key for case, _ in pending])
        for case in (one for one, _ in pending if one.key in shared):
            self.results[case.name] = shared[case.key]
            self.store.save_case(case.name, StoredCase(case.key, shared[case.key]))
        return [one for one in pending if one[0].key not in shared]

    def _measure_peaks(self, targets: tuple[str, ...]) -> Peaks | None:
        self.progress(f"{self.device.hardware.id}: measuring the peaks")
        try:
            peaks = self.supervisors[0].ask(AskPeaks())
        except WorkerLost as error:
            self.peaks_problem = str(error)
            return None
        self.store.save_peaks(targets, peaks)
        return peaks

    def _believable(self, peaks: Peaks, targets: tuple[str, ...], cases: Sequence[_Case]) -> Peaks:
        """Measures again if a winner far outruns the peaks, and keeps the set that it outruns less."""

        works = [work for case in cases for work in self._works(case)]
        telling = [work for work in works if work.winner.bytes >= roofline.TELLING_BYTES]

        def highest_share(candidate: Peaks) -> float:
            shares = (roofline.of_probes(candidate, work, self.options.caches) for work in telling)
            return max(map(roofline.highest, shares), default=0)

        if highest_share(peaks) > roofline.IMPOSSIBLE_SHARE:
            peaks = min(peaks, self._measure_peaks(targets) or peaks, key=highest_share)
            self.store.save_peaks(targets, peaks)
            self.peaks_problem = None
        return peaks

    def _works(self, case: _Case) -> Iterator[roofline.Work]:
        result, signature = self.results[case.name], self.folder.index.kernels[case.kernel].signature
        for winner, footprint in zip(result.winners, result.footprint_bytes, strict=True):
            yield roofline.Work.of(signature, winner, footprint)

    def _winners(self, cases: Sequence[_Case], peaks: Peaks | None) -> dict[str, list[Winner]]:
        """By kernel."""
        kernels = [case.kernel for case in cases for _ in self.results[case.name].winners]
        works = [work for case in cases for work in self._works(case)]
        winners = (
            roofline.with_shares(peaks, works, self.options.caches)
            if peaks
            else [one.winner for one in works]
        )
        by_kernel: dict[str, list[Winner]] = {name: [] for name in self.folder.index.kernels}
        for name, winner in zip(kernels, winners, strict=True):
            by_kernel[name].append(winner)
        return by_kernel

    def _more_workers(self, pending: Sequence[tuple[_Case, tuple[Winner, ...]]]) -> list[Supervisor]:
        """Most of a check keeps one core busy. A budget would be spent on waiting for turns."""
        if not self.is_here or self.device.kind != "cpu" or self.options.budget_seconds is not None:
            return []
        cases = [(self.folder.index.kernels[case.kernel], case.variants[0]) for case, _ in pending]
        return [Supervisor(self.folder, self.device) for _ in range(effort.worker_count(cases) - 1)]

    def _probe(
        self, pending: Sequence[tuple[_Case, tuple[Winner, ...]]], stations: Sequence[Station]
    ) -> None:
        waiting = enumerate(pending)  # each device's thread takes the next

        def work(supervisor: Station) -> int:
            timed, left = 0, self.options.budget_seconds
            for number, (case, earlier) in waiting:
                self.progress(f"[{number + 1}/{len(pending)}] {self.device.hardware.id}: {case.name}")
                share = None if left is None else left / -(-(len(pending) - number) // len(stations))
                ids = tuple(map(variant_id, case.variants))
                ask = AskCase(case.kernel, ids, self.options, share, earlier)
                self.results[case.name] = result = _answer(supervisor, ask, case)
                self.store.save_case(case.name, StoredCase(case.key, result))
                timed += sum(bool(outcome.timings) for outcome in result.outcomes.values())
                left = None if left is None else left - result.timing_seconds
            return timed

        # Not a `with` block: on Ctrl-C it would wait for threads that end only with their workers.
        pool = ThreadPoolExecutor(len(stations))
        if len(stations) > len(self.supervisors):  # so that none starts up while another times
            list(pool.map(lambda station: station.ask(AskTargets(())), stations))
        self.timed = sum(pool.map(work, stations))
        pool.shutdown()

    def _probed(
        self, record: KernelRecord, cases: Sequence[_Case], winners: Sequence[Winner]
    ) -> KernelRecord:
        results = [self.results[case.name] for case in cases]
        outcomes = {name: outcome for result in results for name, outcome in result.outcomes.items()}
        variants = (
            outcome.applied_to(one) if (outcome := outcomes.get(variant_id(one))) else one
            for one in record.every_variant
        )
        skipped = tuple(one for result in results for one in result.skipped_workloads)
        weaknesses = tuple(one for result in results for one in result.weaknesses)
        return replace(
            record.with_variants(variants),
            winners=tuple(winners),
            skipped_workloads=skipped,
            weaknesses=weaknesses,
        )


def _answer(station: Station, ask: AskCase, case: _Case) -> CaseResult:
    """A sample stands for its case only if all of it passes, since no call then reaches the rest."""
    if len(case.sample) < len(case.variants):
        result = station.ask(replace(ask, variant_ids=tuple(map(variant_id, case.sample)), is_sample=True))
        if not result.weaknesses and all(outcome.status == "ok" for outcome in result.outcomes.values()):
            return result
    return station.ask(ask)
