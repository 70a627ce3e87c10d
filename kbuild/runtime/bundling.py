"""Merges build folders into a bundle, keeping the variants that some call could be given."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from kbuild.backends.shared.devices.packing import plan_of
from kbuild.core import files
from kbuild.core import plan as plans
from kbuild.core.errors import UsageError
from kbuild.core.hardware import Target
from kbuild.core.manifest import KernelRecord, Manifest, Variant
from kbuild.runtime import bundle, library_tables
from kbuild.runtime.catalog import Catalog
from kbuild.runtime.selection import prior, rank

# Limits at which devices that run the same binary differ. A variant past one needs a fallback below it.
SHARED_BYTES_STEPS = (16 << 10, 32 << 10, 48 << 10, 99 << 10)
GROUP_THREADS_STEPS = (256,)
COUNT_BOUNDS_FROM = 2**30


Trim = Callable[[Catalog, Sequence[Sequence[Variant]]], Sequence[bytes | None]]
"""Gives, where it can, a binary for each group of variants that holds no others."""


def make_bundle(catalogs: Sequence[Catalog], trim: Trim | None = None) -> bytes:
    for catalog in catalogs[1:]:
        _check_same_sources(catalogs[0], catalog)
    # Where two folders probed the same hardware, the one named last counts.
    manifests = {
        manifest.hardware.id: (catalog, manifest) for catalog in catalogs for manifest in catalog.manifests
    }
    kernels: dict[str, KernelRecord] = {}
    held: dict[Catalog, list[Variant]] = {catalog: [] for catalog in catalogs}
    probed: dict[str, dict[str, KernelRecord]] = {hardware_id: {} for hardware_id in manifests}
    for name in sorted(catalogs[0].names):
        records = {catalog: catalog.record(name) for catalog in catalogs}
        tuned = {
            hardware_id: (manifest, manifest.kernels[name].restricted_to(records[catalog]))
            for hardware_id, (catalog, manifest) in manifests.items()
            if name in manifest.kernels
        }
        built = {
            one.key: (catalog, one)
            for catalog in catalogs
            for one in records[catalog].every_variant
            if one.is_usable
        }
        sizes = records[catalogs[0]].signature.sizes
        kept = _worth_shipping([one for _, one in built.values()], list(tuned.values()), sizes)
        if not kept:
            raise UsageError(f"'{name}' has no usable variant to ship; `kbuild info {name}` says why")
        for catalog, variant in (built[one.key] for one in kept):
            held[catalog].append(variant)
        sources = dict(sorted(item for record in records.values() for item in record.sources.items()))
        kernels[name] = replace(records[catalogs[0]], sources=sources).with_variants(kept)
        for hardware_id, (_, own) in tuned.items():
            probed[hardware_id][name] = own
    placed, binaries = _with_binaries(held, trim)
    for name, record in kernels.items():
        kernels[name] = record.with_variants(placed[one.key] for one in record.every_variant)
    shipped = [
        replace(one, kernels={name: own.restricted_to(kernels[name]) for name, own in probed[key].items()})
        for key, (_, one) in manifests.items()
    ]
    for_c = library_tables.library_table(
        (record, [(one.hardware, one.kernels[name]) for one in shipped if name in one.kernels])
        for name, record in kernels.items()
    )
    return bundle.pack([*kernels.values()], shipped, binaries | {library_tables.MEMBER: for_c})


def _with_binaries(
    held: dict[Catalog, list[Variant]], trim: Trim | None
) -> tuple[dict[str, Variant], dict[str, bytes]]:
    """The variants as they are shipped, by key, and their binaries by member."""
    placed, binaries = {}, {}
    for catalog, variants in held.items():
        groups = {_member_for(one[0]): one for one in _grouped(variants, _member_for)}
        whole = {member: catalog.binary(group[0]) for member, group in groups.items()}
        excess = {member: one for member, one in groups.items() if len(one) < one[0].binary_variants}
        trimmed = dict(zip(excess, trim(catalog, [*excess.values()]), strict=True)) if trim and excess else {}
        for member, group in groups.items():
            for variant in group:
                if binary := trimmed.get(member):
                    variant = replace(variant, binary_sha256=files.digest(binary), binary_variants=len(group))
                placed[variant.key] = replace(variant, source=None, binary=_member_for(variant))
                binaries[_member_for(variant)] = binary or whole[member]
    return placed, binaries


def excerpt(catalog: Catalog, names: Sequence[str]) -> bytes:
    """A bundle of some kernels with all of their usable variants, so that every call selects as it did."""
    records, binaries = {}, dict[str, bytes]()
    for name in names:
        built = catalog.record(name)
        usable = [one for one in built.every_variant if one.is_usable]
        records[name] = built.with_variants(
            replace(one, source=None, binary=_member_for(one)) for one in usable
        )
        binaries |= {_member_for(one): catalog.binary(one) for one in usable}
    manifests = [
        replace(one, kernels={name: one.kernels[name].restricted_to(records[name]) for name in own})
        for one in catalog.manifests
        if (own := [name for name in names if name in one.kernels])
    ]
    return bundle.pack([*records.values()], manifests, binaries)


def _member_for(variant: Variant) -> str:
    """Named by content, since two folders may hold different binaries under one name."""
    suffix = PurePosixPath(str(variant.binary)).suffix
    return f"bin/{Target.parse(variant.target).folder}/{str(variant.binary_sha256)[:20]}{suffix}"


def _check_same_sources(first: Catalog, other: Catalog) -> None:
    def refuse(difference: str) -> UsageError:
        return UsageError(
            f"{first.origin} and {other.origin} were built from different sources: {difference}"
        )

    if odd := sorted({*first.names} ^ {*other.names}):
        raise refuse(f"only one has the kernel '{odd[0]}'")
    for name in first.names:
        ours, theirs = first.record(name), other.record(name)
        if ours.spec_sha256 != theirs.spec_sha256:
            raise refuse(f"the spec of '{name}' differs")
        for path, sha256 in ours.sources.items():
            if theirs.sources.get(path, sha256) != sha256:
                raise refuse(f"{path} differs")


def _worth_shipping(
    built: Sequence[Variant], tuned: Sequence[tuple[Manifest, KernelRecord]], sizes: Sequence[str]
) -> list[Variant]:
    probed = [(manifest.hardware, record) for manifest, record in tuned]
    failed = {one.key for _, record in probed for one in record.every_variant if one.status == "failed"}
    kept: set[str] = set()
    for variants in _grouped(built, lambda one: (one.case, one.is_for_views)):
        for hardware, _ in probed:
            for _, best_first in rank(variants, hardware, probed).by_workload:
                kept.update(one.key for one in not_shadowed(best_first, sizes))
    # Hardware that nobody probed needs variants too. Those that are shipped anyway come first.
    for variants in _grouped(
        [one for one in built if one.key not in failed], lambda one: (one.case, one.target, one.is_for_views)
    ):
        ordered = sorted(variants, key=lambda one: (one.key not in kept, prior(one), one.entrypoint_name))
        if ordered[0].key not in kept:
            # With no winners to go by, each call chooses among all by their costs.
            kept.update(one.key for one in ordered if one.cost)
        kept.update([one.key for one in not_shadowed(ordered, sizes)])
    return sorted(
        (one for one in built if one.key in kept), key=lambda one: (one.target, one.entrypoint_name, one.key)
    )


def _grouped(variants: Sequence[Variant], key: Callable[[Variant], object]) -> Iterable[list[Variant]]:
    groups: dict[object, list[Variant]] = {}
    for variant in variants:
        groups.setdefault(key(variant), []).append(variant)
    return groups.values()


def not_shadowed(best_first: Iterable[Variant], sizes: Sequence[str]) -> Iterator[Variant]:
    """Drops each variant that can only run where a better one can."""
    earlier: list[set[object]] = []
    for variant in best_first:
        needs = _needs(variant, sizes)
        if not any(better <= needs for better in earlier):
            earlier.append(needs)
            yield variant


def _needs(variant: Variant, sizes: Sequence[str]) -> set[object]:
    """What a call and a device must offer for the variant to run."""
    plan = plan_of(variant)
    conditions = {_demand(step) for step in plans.walk(plan.steps) if isinstance(step, plans.Require)}
    # An alignment of 16 is also one of 8, 4 and 2.
    alignments = {
        (name, 1 << bit) for name, size in plan.alignment_bytes.items() for bit in range(size.bit_length())
    }
    narrow = {(one.name, one.dtype) for one in plan.params if one.name in sizes and one.dtype != "i64"}
    shared_bytes = max(entry.info.shared_memory.total_bytes or 0 for entry in variant.entry_points)
    launches = [step for step in plans.walk(plan.steps) if isinstance(step, plans.Launch)]
    threads = max(
        (math.prod(int(size) for size in one.group if size.isdigit()) for one in launches), default=1
    )
    resources = {("shared", step) for step in SHARED_BYTES_STEPS if shared_bytes > step}
    resources |= {("threads", step) for step in GROUP_THREADS_STEPS if threads > step}
    return {*conditions, *alignments, *narrow, *resources, *variant.features}


def _demand(step: plans.Require) -> str:
    """Each variant words a bound on 32-bit counts for its own tile, but they all reach about as far."""
    bound = step.condition.rpartition(" <= ")[2]
    return step.message if bound.isdigit() and int(bound) >= COUNT_BOUNDS_FROM else step.condition
