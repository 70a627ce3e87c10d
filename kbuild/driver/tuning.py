"""`kbuild tune`: rounds of ordinary builds, each chosen from the earlier ones, and then kbuild.lock.

The rounds have build folders of their own within the user's, which ends with just what was locked.
"""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kbuild.core import files, json_records, lockfile, searches
from kbuild.core.errors import Unavailable
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import Target
from kbuild.core.lockfile import Entry
from kbuild.core.manifest import Manifest, Variant
from kbuild.core.records import frozen
from kbuild.core.remote_cache import Remote
from kbuild.core.searches import History
from kbuild.driver import building
from kbuild.driver.events import Listener, Progress, Round, Waiting
from kbuild.driver.finish import VARIANT_FAILED, BuildResult
from kbuild.driver.searching import FINALISTS, Pick, Search
from kbuild.graph.check import read_specs
from kbuild.graph.locking import is_read_whole, lock_folder, read_locks
from kbuild.graph.python_files import PythonFiles
from kbuild.graph.request import Request
from kbuild.graph.sweep import claim
from kbuild.graph.targets import BuildTarget
from kbuild.graph.tunables import Tunable, tunables
from kbuild.spec.project import Project

DEFAULT_TRIALS = 100
# Small rounds learn most from each trial, and large ones spend less on starting.
LEAST_IN_A_ROUND, MOST_IN_A_ROUND, ROUNDS = 8, 32, 16

Picks = Mapping[Search, Sequence[Pick]]


@frozen
class Searched:
    kernel: str
    case: str
    target: str
    trials: int
    statuses: dict[str, int]
    best_us: dict[str, float]
    """By hardware and workload."""
    locked: int
    importance: dict[str, float]


@frozen
class TuneResult(BuildResult):
    """Of the build that follows the search, but `compiled` counts the rounds' too."""

    locks: tuple[str, ...] = ()
    searches: tuple[Searched, ...] = ()


def tune(
    request: Request,
    folder: BuildFolder,
    listen: Listener,
    *,
    trials: int | None = None,
    seconds: float | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    remote: Remote | None = None,
) -> TuneResult:
    """`trials` counts those of earlier runs in this folder too. After `seconds`, no round is begun."""
    deadline = time.monotonic() + (seconds or math.inf)
    most = trials or (2**31 if seconds else DEFAULT_TRIALS)
    project = read_specs(list(map(Path, request.specs)), request.kernels, PythonFiles(), is_searched=True)
    build = partial(building.build, jobs=jobs, scheduler=scheduler, remote=remote)
    claim(folder)
    place = searches.folder_in(folder.path)
    with files.locked(place / "lock", on_wait=lambda: listen(Waiting(folder.path))):
        rounds = _Rounds(request, place, listen, build)
        found = rounds.begin(project)
        locked = [one for own in read_locks(project.kernels).values() for one in own]
        while time.monotonic() < deadline and any((picks := _next_picks(found, most, locked)).values()):
            rounds.run(picks)
            listen(Round([one.history for one in found if picks[one]], trials or (None if seconds else most)))
        entries = rounds.finish(found)
        locks = _write_locks(project, request, found, entries)
    result = build(replace(request, takes_every_lock=True), folder, listen)
    lost = [_lost(one.history) for one in found if not entries[one]]
    result = replace(
        result,
        exit_status=result.exit_status or VARIANT_FAILED * bool(lost),
        compiled=result.compiled + rounds.compiled,
        errors=(*result.errors, *lost),
        notes=(*result.notes, *(note for one in found for note in _failures(one.history))),
    )
    return TuneResult(
        **vars(result), locks=locks, searches=tuple(_summary(one.history, entries[one]) for one in found)
    )


def _next_picks(found: Sequence[Search], most: int, locked: Sequence[Entry]) -> Picks:
    picks = {}
    for search in found:
        kernel, tried = search.history.kernel, len(search.history.trials)
        others = (trial for one in found if one.history.kernel == kernel for trial in one.leaders())
        hints = [*(one.values for one in locked if one.kernel == kernel), *(one.values for one in others)]
        size = min(max(min(most, 4 * tried) // ROUNDS, LEAST_IN_A_ROUND), MOST_IN_A_ROUND)
        left = most - tried - any(one.lists.needs_scalar_variant for one in search.bodies)
        picks[search] = search.next_picks(min(size, left), hints) if left > 0 else []
    return picks


class _Rounds:
    def __init__(
        self, request: Request, place: Path, listen: Listener, build: Callable[..., BuildResult]
    ) -> None:
        self.request, self.place, self.listen = replace(request, sanitize=False), place, listen
        self.build, self.compiled = build, 0

    def _build(
        self, name: str, entries: Sequence[Entry], *, probe: bool = True
    ) -> tuple[BuildFolder, list[Manifest]]:
        options = self.request.probe and replace(self.request.probe, exhaustive=True, strict=False)
        request = replace(self.request, trials=tuple(entries), probe=options if probe else None)
        result = self.build(
            request,
            BuildFolder(self.place / name),
            lambda event: self.listen(event) if isinstance(event, Waiting) else None,
        )
        self.compiled += result.compiled
        if probe and not result.manifests:
            raise Unavailable("; ".join(["a search needs a device", *result.errors, *result.notes]))
        folder = BuildFolder(self.place / name)
        return folder, [
            one
            for one in folder.manifests()
            if str(folder.manifest_path(one.hardware.id)) in result.manifests
        ]

    def begin(self, project: Project) -> list[Search]:
        """One variant of each body shows which targets run here, and if an earlier search still holds."""
        self.listen(Progress("building one variant of each kernel"))
        folder, manifests = self._build("first", [])
        found = []
        for kernel, target in itertools.product(
            project.kernels, (*folder.index.targets, *folder.index.own_targets)
        ):
            records = [(one, one.kernels[kernel.name]) for one in manifests if kernel.name in one.kernels]
            here = [one for one, record in records if any(own.target == target for own in record.variants)]
            built, indexed = _built(folder, kernel.name, target), folder.index.kernels[kernel.name]
            context = [
                indexed.spec_sha256,
                indexed.testing,
                folder.record(indexed).sources,
                [(one.hardware.id, one.driver, one.caches) for one in here],
            ]
            key = files.digest(json_records.dumps(context), *(one.key for one in built))
            by_case: dict[str, list[Tunable]] = {}
            for body in tunables(
                kernel, BuildTarget(Target.parse(target), None, target in folder.index.own_targets)
            ):
                if here and body.first_points:
                    by_case.setdefault(" ".join(map("=".join, body.case_values.items())), []).append(body)
            for case, bodies in by_case.items():
                found.append(search := Search(bodies, History(kernel.name, case, target, key), self.place))
                if not search.history.trials:
                    search.learn(search.first_picks(), built, here)
        return found

    def run(self, picks: Picks) -> None:
        """The leaders run again beside the new ones, which are checked against them and raced with them."""
        leaders = {one: list(map(one.pick_of, one.leaders() or one.history.trials[:1])) for one in picks}
        folder = self._build("round", _entries(lambda one: [*leaders[one], *picks[one]], picks), probe=False)[
            0
        ]
        built = {one: _built(folder, one.history.kernel, one.history.target) for one in picks}
        timed = {one: one.worth_timing(picks[one], built[one]) for one in picks}
        manifests = self._build("round", _entries(lambda one: [*leaders[one], *timed[one]], picks))[1]
        for search in (one for one in picks if picks[one]):
            search.learn([*leaders[search], *picks[search]], built[search], manifests)

    def finish(self, found: Sequence[Search]) -> dict[Search, list[Entry]]:
        """The finalists race each other. That changes no history, so that doing it again gives the same."""
        finalists = {one: one.kept(FINALISTS) or one.first_picks() for one in found}
        self.listen(Progress("timing the finalists"))
        folder, manifests = self._build("final", _entries(finalists.__getitem__, finalists))
        entries = {}
        for search in found:
            search.save(search.with_importance())
            final = search.rerun(
                finalists[search], _built(folder, search.history.kernel, search.history.target), manifests
            )
            ids = (one.hardware.id for one in manifests)
            entries[search] = [entry for own in ids for entry in final.entries(final.kept(1, f"{own} "), own)]
        return entries


def _entries(of: Callable[[Search], Sequence[Pick]], picks: Picks) -> list[Entry]:
    return [entry for search in picks for entry in search.entries(of(search))]


def _built(folder: BuildFolder, kernel: str, target: str) -> list[Variant]:
    return [
        one for one in folder.variants(kernel, folder.index.kernels[kernel].batches) if one.target == target
    ]


def _write_locks(
    project: Project, request: Request, found: Sequence[Search], entries: Mapping[Search, Sequence[Entry]]
) -> tuple[str, ...]:
    """A search replaces the lines of its kernel, target and hardware, but for those that it never reached."""
    new = [entry for search in found for entry in entries[search]]
    searched, written = {(one.kernel, one.target, one.hardware) for one in new}, []
    for root, earlier in read_locks(project.kernels).items():
        names = {one.name for one in project.kernels if lock_folder(one) == root}
        if is_read_whole(root, request):
            earlier = [one for one in earlier if one.kernel in project.names]
        untried = [one for search in found for one in search.untried(earlier)]
        if own := [one for one in new if one.kernel in names]:
            kept = (one for one in earlier if (one.kernel, one.target, one.hardware) not in searched)
            lockfile.write(root, [*kept, *untried, *own])
            written.append(str(root / lockfile.NAME))
    return tuple(written)


def _label(history: History) -> str:
    return f"{history.kernel} {history.case}".strip() + f" on {history.target}"


def _lost(history: History) -> str:
    return f"none of the {len(history.trials)} trials of {_label(history)} passed and was timed"


def _failures(history: History) -> Iterator[str]:
    if failed := [one.variant for one in history.trials if one.variant.status == "failed"]:
        reason = (failed[0].reason or "").strip().partition("\n")[0]
        first = f"{failed[0].entrypoint_name}: {reason}"
        yield f"{len(failed)} of the trials of {_label(history)} failed, first {first}"


def _summary(history: History, entries: Sequence[Entry]) -> Searched:
    return Searched(
        history.kernel,
        history.case,
        history.target,
        len(history.trials),
        dict(Counter(one.variant.status for one in history.trials)),
        history.best_us,
        len({str(one.values) for one in entries}),
        history.importance,
    )
