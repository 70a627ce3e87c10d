"""Compares two builds: what fails, what each entry point uses, and how fast the winners are."""

from collections.abc import Iterator
from typing import Literal

from kbuild.core.info import Info
from kbuild.core.manifest import KernelRecord, Manifest, Variant, Winner
from kbuild.core.records import frozen
from kbuild.report import text
from kbuild.report.builds import Build, verdicts
from kbuild.report.summary import case_name

# Between two runs of the very same code, only the machine has changed. A busy one easily does this much.
SAME_CODE_THRESHOLD = 0.5
# Times the two interquartile ranges together: for normal noise, about four standard deviations of one sample.
SPREADS = 1.5

Verdict = Literal["regression", "improvement", "change"]


@frozen
class Change:
    verdict: Verdict
    kernel: str
    subject: str
    """An entry point, or for a time the case and the workload."""
    where: str
    """A target, or a hardware id."""
    metric: str
    old: float | str | None
    new: float | str | None
    detail: str = ""


@frozen
class Comparison:
    """What `kbuild diff --json` prints."""

    exit_status: int
    old: str
    new: str
    entry_points_compared: int
    times_compared: int
    regressions: tuple[Change, ...]
    improvements: tuple[Change, ...]
    changes: tuple[Change, ...]
    """Neither better nor worse."""
    notes: tuple[str, ...]


# Each resource, and the sign of a change for the worse. Shared memory is a means, so it has none.
_RESOURCES = {"registers": 1, "spill_bytes": 1, "local_memory_bytes": 1, "occupancy": -1, "shared_bytes": 0}
_VERDICTS: dict[int, Verdict] = {1: "regression", -1: "improvement", 0: "change"}
_BADNESS = {"failed": 2, "skipped": 1}


def compare(old: Build, new: Build, threshold: float) -> Comparison:
    """Two runs differ by more than the samples within one do, so a time must also change by `threshold`."""
    old_infos, new_infos = _infos(old), _infos(new)
    shared = [key for key in new_infos if key in old_infos]
    changes = [*_statuses(old, new), *_membership(old, new)]
    changes += [change for key in shared for change in _resources(key, old_infos[key], new_infos[key])]
    pairs, notes = _manifest_pairs(old, new)
    timed = [one for before, after in pairs for one in _times(before, after, threshold)]
    changes += filter(None, timed)
    regressions, improvements, others = (
        tuple(one for one in changes if one.verdict == verdict) for verdict in _VERDICTS.values()
    )
    names = str(old.path), str(new.path)
    return Comparison(
        int(bool(regressions)), *names, len(shared), len(timed), regressions, improvements, others, notes
    )


def _sign(value: float) -> int:
    return (value > 0) - (value < 0)


def _infos(build: Build) -> dict[tuple[str, str, str], Info]:
    return {
        (name, entry.name, variant.target): entry.info
        for name, record in build.kernels.items()
        for variant in record.variants
        for entry in variant.entry_points
    }


def _resources(key: tuple[str, str, str], old: Info, new: Info) -> Iterator[Change]:
    for metric, worse in _RESOURCES.items():
        before, after = getattr(old, metric), getattr(new, metric)
        if before is not None and after is not None and before != after:
            yield Change(_VERDICTS[worse * _sign(after - before)], *key, metric, before, after)


def _worst(build: Build) -> dict[tuple[str, str, str], Variant]:
    ordered = sorted(verdicts(build), key=lambda found: _BADNESS.get(found[2].status, 0))
    return {(name, variant.entrypoint_name, variant.target): variant for name, _, variant in ordered}


def _statuses(old: Build, new: Build) -> Iterator[Change]:
    before = _worst(old)
    for key, variant in _worst(new).items():
        status = before[key].status if key in before else None
        if status is None and variant.status != "failed":
            continue
        worse = _sign(_BADNESS.get(variant.status, 0) - _BADNESS.get(status or "", 0))
        # That a variant was not run this time does not show that it is mended.
        if worse > 0 or (worse < 0 and variant.status != "generated" and not _is_unproven(old, key, variant)):
            reason = (variant.reason or "").strip().partition("\n")[0]
            yield Change(_VERDICTS[worse], *key, "status", status, variant.status, reason)


def _is_unproven(old: Build, key: tuple[str, str, str], variant: Variant) -> bool:
    return variant.status == "built" and any(
        (one.entrypoint_name, one.target) == key[1:] and one.binary for one in old.kernels[key[0]].variants
    )


def _membership(old: Build, new: Build) -> Iterator[Change]:
    before, after = _names(old), _names(new)
    for key in before | after:
        was, now = before.get(key, set()), after.get(key, set())
        if was != now:
            detail = f"{len(now - was)} added, {len(was - now)} removed"
            yield Change("change", key[0], key[0], key[1], "variants", len(was), len(now), detail)


def _names(build: Build) -> dict[tuple[str, str], set[str]]:
    names: dict[tuple[str, str], set[str]] = {}
    for name, record in build.kernels.items():
        for variant in record.variants:
            names.setdefault((name, variant.target), set()).add(variant.entrypoint_name)
    return names


def _manifest_pairs(old: Build, new: Build) -> tuple[list[tuple[Manifest, Manifest]], tuple[str, ...]]:
    before, after = ({one.hardware.id: one for one in build.manifests} for build in (old, new))
    pairs, notes = [], []
    for name in before | after:
        if name not in before or name not in after:
            notes.append(f"only {(old if name in before else new).path} was timed on {name}")
        elif before[name].caches != after[name].caches:
            notes.append(f"times on {name} are not compared: one build had cold caches and one warm")
        else:
            pairs.append((before[name], after[name]))
    return pairs, tuple(notes)


def _times(old: Manifest, new: Manifest, threshold: float) -> Iterator[Change | None]:
    """One item for each workload that both timed. Winners stand for a build, since callers get them."""
    for name in (name for name in new.kernels if name in old.kernels):
        before, after = old.kernels[name], new.kernels[name]
        earlier = {(case_name(one), *sorted(one.workload.items())): one for one in before.winners}
        for now in after.winners:
            if (was := earlier.get((case_name(now), *sorted(now.workload.items())))) is None:
                continue
            is_same_code = _key(before, was) == _key(after, now)
            least = max(threshold, SAME_CODE_THRESHOLD) if is_same_code else threshold
            if not is_beyond_noise(was, now, least):
                yield None
                continue
            subject = " ".join(
                filter(
                    None, [name, case_name(now), text.assignments(now.workload, after.signature.shown_values)]
                )
            )
            winners = " -> ".join(dict.fromkeys((was.entrypoint_name, now.entrypoint_name)))
            verdict = _VERDICTS[_sign(now.median_us - was.median_us)]
            detail = f"{winners}, unchanged code" if is_same_code else winners
            yield Change(
                verdict, name, subject, new.hardware.id, "median_us", was.median_us, now.median_us, detail
            )


def _key(record: KernelRecord, winner: Winner) -> str | None:
    names = winner.target, winner.entrypoint_name
    return next((one.key for one in record.variants if (one.target, one.entrypoint_name) == names), None)


def is_beyond_noise(old: Winner, new: Winner, least_share: float) -> bool:
    noise = max(SPREADS * (old.spread_us + new.spread_us), least_share * min(old.median_us, new.median_us))
    return abs(new.median_us - old.median_us) > noise
