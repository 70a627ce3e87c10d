"""Why a kernel is as it is: what the compiler made of it, what limits it, and what last rebuilt it."""

from collections.abc import Collection, Iterator, Sequence

from kbuild import backends
from kbuild.core import json_records
from kbuild.core.dtypes import Number
from kbuild.core.errors import UsageError, did_you_mean
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import Target
from kbuild.core.identity import code_sha256
from kbuild.core.manifest import EntryPoint, KernelRecord, Manifest, Status, Variant
from kbuild.core.records import frozen
from kbuild.graph import declarative
from kbuild.graph.jobs import Job
from kbuild.graph.rebuilds import Rebuild, last_rebuilds
from kbuild.probe.bottleneck import Bottleneck, bottleneck
from kbuild.runtime.selection import prior
from kbuild.tensor.explanation import Account, account_of

_Key = tuple[str, str]
"""A variant's target and debug name."""


@frozen
class Win:
    hardware: str
    workload: dict[str, Number]
    """Its sizes."""
    median_us: float
    gb_per_s: float
    bottleneck: Bottleneck


@frozen
class ExplainedVariant:
    entrypoint_name: str
    target: str
    status: Status
    reason: str | None
    wins: tuple[Win, ...]
    entry_points: tuple[EntryPoint, ...]
    compiler: Account | None
    """For a declarative body."""


@frozen
class Explanation:
    kernel: str
    rebuilds: tuple[Rebuild, ...]
    variants: tuple[ExplainedVariant, ...]
    notes: tuple[str, ...]


def explain(folder: BuildFolder, name: str, targets: Collection[str]) -> Explanation:
    """`name` is a kernel's, for its winners, or an entry point's."""

    def is_wanted(target: str) -> bool:
        return not targets or not {target, Target.parse(target).backend}.isdisjoint(targets)

    record, manifests = _record_with(folder, name), folder.manifests()
    kernel = record.signature.name
    variants = [one for one in record.as_probed(manifests) if is_wanted(one.target)]
    if name != kernel:
        variants = [one for one in variants if name in _names(one)]
    if not variants:
        built = dict.fromkeys(one.target for one in record.variants if name in (kernel, *_names(one)))
        raise UsageError(f"'{name}' is built for {', '.join(built) or 'no target'} alone")
    wins = _wins(record, manifests)
    shown = list(_representatives(variants, wins)) if name == kernel else variants
    accounts, notes = _accounts(folder, kernel, {_key(one) for one in shown if one.plan})
    if name == kernel and any(_key(one) not in wins and one.reason is None for one in shown):
        notes.append("where nothing was timed, the variant shown is the likeliest to win")
    explained = (
        ExplainedVariant(
            one.entrypoint_name,
            one.target,
            one.status,
            one.reason,
            tuple(wins.get(_key(one), ())),
            one.entry_points,
            accounts.get(_key(one)),
        )
        for one in shown
    )
    rebuilds = (
        one for one in last_rebuilds(folder, kernel) if any(one.target == own.target for own in shown)
    )
    return Explanation(kernel, tuple(rebuilds), tuple(explained), tuple(notes))


def _key(variant: Variant) -> _Key:
    return variant.target, variant.debug_name


def _names(variant: Variant) -> set[str]:
    return {variant.entrypoint_name, *(entry.name for entry in variant.entry_points)}


def _record_with(folder: BuildFolder, name: str) -> KernelRecord:
    kernels = folder.index.kernels
    if name in kernels:
        return folder.record(kernels[name])
    known = list(kernels)
    for record in (folder.record(one) for own, one in kernels.items() if name.startswith(own)):
        known += (own := sorted({each for variant in record.variants for each in _names(variant)}))
        if name in own:
            return record
    hint = did_you_mean(name, known) or f"it has {', '.join(kernels)}"
    raise UsageError(f"{folder.path} has no kernel or entry point '{name}'; {hint}")


def _wins(record: KernelRecord, manifests: Sequence[Manifest]) -> dict[_Key, list[Win]]:
    signature, found = record.signature, dict[_Key, list[Win]]()
    for manifest in (one for one in manifests if signature.name in one.kernels):
        probed = manifest.kernels[signature.name].restricted_to(record)
        by_name = {(one.target, one.entrypoint_name): one for one in probed.variants}
        for winner in probed.winners:
            variant = by_name[winner.target, winner.entrypoint_name]
            sizes = {name: winner.workload[name] for name in signature.sizes}
            limit = bottleneck(manifest, signature, variant, winner)
            win = Win(manifest.hardware.id, sizes, winner.median_us, winner.gb_per_s, limit)
            found.setdefault(_key(variant), []).append(win)
    return found


def _representatives(variants: Sequence[Variant], wins: Collection[_Key]) -> Iterator[Variant]:
    """Of each case on each target: its winners, or the likeliest if it has none."""
    by_case: dict[object, list[Variant]] = {}
    for one in variants:
        by_case.setdefault((one.target, one.case), []).append(one)
    for own in by_case.values():
        winners = [one for one in own if _key(one) in wins]
        yield from winners or [min(own, key=lambda one: (one.reason is not None, prior(one)))]


def _accounts(
    folder: BuildFolder, kernel: str, wanted: Collection[_Key]
) -> tuple[dict[_Key, Account], list[str]]:
    """The declarative ones are lowered again. Also gives a note, if they cannot be."""
    found = {}
    for batch in folder.index.kernels[kernel].batches:
        job = json_records.read(Job, folder.job_path(batch))
        for work in (one for one in job.work if one.body.formula):
            if job.code_sha256 != code_sha256():
                return {}, ["another version of kbuild built this; build it again to see what was fused"]
            for choice in work.candidates:
                if (key := (str(job.target), choice.debug_name)) in wanted:
                    machine = backends.get(job.target.backend).portable().machine(job.target.arch)
                    lowered = declarative.lower(work.signature, work.body, choice, machine)
                    found[key] = account_of(lowered, machine)
    return found, []
