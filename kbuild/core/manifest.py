"""The stored records: variants, timings, winners and peaks. docs/manifest.md describes each field.

Manifests written by a release must open in every later one. Add fields with defaults; rename none.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import field, replace
from typing import Any, Literal

from kbuild.core import json_records
from kbuild.core.dtypes import Number
from kbuild.core.errors import FormatError
from kbuild.core.hardware import Hardware
from kbuild.core.info import Info
from kbuild.core.plan import Plan
from kbuild.core.records import frozen
from kbuild.core.signature import Signature

SCHEMA = 2
"""The latest format. A file is labelled with the earliest that holds it, so that more readers open it."""
_DTYPES_OF_FORMAT_2 = frozenset({"bool", "f8e4m3", "f8e5m2"})
_BINARY_FIELDS = ("binary", "binary_sha256", "binary_variants")

Status = Literal["ok", "built", "generated", "skipped", "failed"]
Oracle = Literal["reference", "portable", "variants", "unverified"]


@frozen
class EntryPoint:
    name: str
    info: Info = field(default_factory=Info)


@frozen
class Timing:
    workload: dict[str, Number]
    median_us: float
    spread_us: float
    """The samples' interquartile range."""
    samples: int


@frozen
class Check:
    """All that it takes to run one check again."""

    workload: dict[str, Number]
    inputs: str = "ordinary"
    """`ordinary`, `negative`, `positive` or a class of hard input."""
    draw: int = 0
    cut_from: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """By size, where the inputs start within larger ones, and the size that those have."""
    tolerances: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """Each output's `rtol` and `atol`."""


@frozen
class Variant:
    entrypoint_name: str
    debug_name: str
    target: str
    dtypes: dict[str, str]
    specialize: dict[str, Number]
    tuning: dict[str, Number]
    status: Status
    reason: str | None = None
    key: str = ""
    """A digest of all that decides the code and the plan."""
    source: str | None = None
    binary: str | None = None
    binary_sha256: str | None = None
    features: tuple[str, ...] = ()
    """What a device must offer beyond its backend's baseline."""
    plan: Plan | None = None
    entry_points: tuple[EntryPoint, ...] = ()
    checked_against: Oracle | None = None
    timings: tuple[Timing, ...] = ()
    cost: str = ""
    """A whole-number expression in the sizes. Where nothing was timed, the least runs."""
    fast_math: bool = False
    failed_check: Check | None = None
    """What made it fail, or where it is `ok` the first hard input that its whole case gets wrong."""
    is_picked: bool = False
    """Whether it is one of the schedules that kbuild picked for speed, beside the general one."""
    is_for_views: bool = False
    """Whether it takes the calls in which some array is not contiguous, and only those. It is never timed."""
    twin_of: str = ""
    """The `debug_name` of the variant with its schedule for contiguous arrays, whose timings it takes."""
    binary_variants: int = 1
    """How many variants its binary holds."""
    rounding: float = 0.0
    """The relative error of each term of a contraction, where a matrix unit rounds the factors."""
    masks_by_zeros: bool = False
    """Whether an infinity or a NaN in a term that a mask leaves out may reach the result."""

    @property
    def is_rough(self) -> bool:
        """Whether it is excused infinities, NaN and subnormals."""
        return self.fast_math or bool(self.rounding) or self.masks_by_zeros

    @property
    def leeway(self) -> tuple[bool, float]:
        return self.is_rough, self.rounding

    @property
    def is_usable(self) -> bool:
        return self.status in ("ok", "built")

    @property
    def case(self) -> tuple[tuple[str, str | Number], ...]:
        """What the caller chooses. Variants of one case compete."""
        return (*self.dtypes.items(), *self.specialize.items())


@frozen
class Winner:
    dtypes: dict[str, str]
    specialize: dict[str, Number]
    workload: dict[str, Number]
    entrypoint_name: str
    target: str
    median_us: float
    spread_us: float
    gb_per_s: float
    flop_per_s: float | None = None
    roofline_share: float | None = None
    bytes: int = 0
    flops: int | None = None
    untimed: tuple[str, ...] = ()
    """Variants that passed their check, but that the time budget did not reach."""
    roof_raised_by: str | None = None
    """The winner, perhaps this one, that outran the probes and so sets the roof of `roofline_share`."""


@frozen
class SkippedWorkload:
    dtypes: dict[str, str]
    specialize: dict[str, Number]
    workload: dict[str, Number]
    reason: str


@frozen
class Weakness:
    """A class of hard input on which no variant of a case is right."""

    dtypes: dict[str, str]
    specialize: dict[str, Number]
    inputs: str
    entrypoint_name: str
    reason: str
    """What that variant does with the smallest such input."""
    is_disputed: bool = False
    """Whether all that is known is that the variants disagree, with no oracle to say which is right."""


@frozen
class KernelRecord:
    signature: Signature
    spec_sha256: str
    """A digest of all that the spec says about the code."""
    sources: dict[str, str]
    """The SHA-256 of each source file that these variants were built from."""
    variants: tuple[Variant, ...]
    winners: tuple[Winner, ...] = ()
    skipped_workloads: tuple[SkippedWorkload, ...] = ()
    weaknesses: tuple[Weakness, ...] = ()
    view_variants: tuple[Variant, ...] = ()
    """They stand apart, since a reader that knows nothing of views must never choose one."""

    @property
    def every_variant(self) -> tuple[Variant, ...]:
        return (*self.variants, *self.view_variants)

    def with_variants(self, variants: Iterable[Variant]) -> "KernelRecord":
        """Of both kinds."""
        every = list(variants)
        own, for_views = (tuple(one for one in every if one.is_for_views == kind) for kind in (False, True))
        return replace(self, variants=own, view_variants=for_views)

    def restricted_to(self, built: "KernelRecord") -> "KernelRecord":
        """What still holds of this record for a later build: all about the variants with the same code."""
        now = {variant.key: variant for variant in built.every_variant if variant.is_usable}
        kept = [
            replace(one, **{name: getattr(now[one.key], name) for name in _BINARY_FIELDS})
            for one in self.every_variant
            if one.key in now
        ]
        targets = {variant.target for variant in self.every_variant}
        kept += [one for one in built.every_variant if not one.is_usable and one.target in targets]
        names = {(variant.target, variant.entrypoint_name) for variant in kept if variant.is_usable}
        winners = tuple(one for one in self.winners if (one.target, one.entrypoint_name) in names)
        return replace(
            built.with_variants(kept),
            winners=winners,
            skipped_workloads=self.skipped_workloads,
            weaknesses=self.weaknesses,
        )

    def as_probed(self, manifests: Iterable["Manifest"], *, with_views: bool = False) -> list[Variant]:
        """The variants with the manifests' verdicts. Of several, a failure counts first, then a pass."""
        name = self.signature.name
        records = (one.kernels[name].restricted_to(self) for one in manifests if name in one.kernels)
        seen = [variant for record in records for variant in record.every_variant]
        seen.sort(key=lambda one: (one.status == "failed", one.status == "ok"))
        verdicts = {one.key: one for one in seen}
        own = self.every_variant if with_views else self.variants
        return [verdicts.get(one.key, one) if one.is_usable else one for one in own]


@frozen
class ArithmeticPeak:
    dtype: str
    unit: Literal["vector", "tensor"]
    ops_per_s: float
    vector_size: int


@frozen
class MemoryPoint:
    """Bandwidth over one working set. Copies count the bytes read and the bytes written."""

    working_set_bytes: int
    read_gb_per_s: float
    write_gb_per_s: float
    copy_gb_per_s: float
    cold_gb_per_s: float
    """The best of the three in one launch from cold caches, which is how kernels are timed."""
    update_gb_per_s: float = 0.0
    """Changing an array in place, which counts its bytes twice."""
    cold_update_gb_per_s: float = 0.0


@frozen
class Peaks:
    read_gb_per_s: float
    write_gb_per_s: float
    copy_gb_per_s: float
    launch_overhead_us: float
    arithmetic: tuple[ArithmeticPeak, ...]
    memory_curve: tuple[MemoryPoint, ...]


@frozen
class Manifest:
    schema: int
    hardware: Hardware
    peaks: Peaks | None
    kernels: dict[str, KernelRecord]
    driver: str = ""
    caches: Literal["cold", "warm"] = "cold"


def counted_statuses(variants: Iterable[Variant]) -> Counter[str]:
    """A variant for views counts only if it failed."""
    return Counter(one.status for one in variants if not one.is_for_views or one.status == "failed")


def schema_for(signature: Signature, variants: Iterable[Variant] = ()) -> int:
    """A reader of format 1 would take an optional array for a required one, and call the rest damage."""
    dtypes = {arg.dtype for arg in signature.args}.union(*(one.dtypes.values() for one in variants))
    is_new = any(arg.is_optional or arg.is_constant or arg.is_strided for arg in signature.args)
    return SCHEMA if is_new or dtypes & _DTYPES_OF_FORMAT_2 else 1


def schema_of(records: Iterable[KernelRecord]) -> int:
    return max((schema_for(one.signature, one.variants) for one in records), default=1)


def check_schema(value: Any, origin: object) -> None:
    schema = value.get("schema") if isinstance(value, dict) else None
    if not isinstance(schema, int) or schema < 1:
        raise FormatError(f"{origin} is damaged: it has no format version")
    if schema > SCHEMA:
        raise FormatError(
            f"{origin} has format {schema} and this kbuild reads up to {SCHEMA}; upgrade kbuild"
        )


def load_manifest(data: bytes, origin: object) -> Manifest:
    value = json_records.parse_json(data, origin)
    check_schema(value, origin)
    return json_records.from_json(Manifest, value, origin)
