"""Lays a bundle out as the tables that exported C selects from. The orders are the Python runtime's own."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from kbuild.backends.shared.devices.packing import plan_of
from kbuild.core import plan as plans
from kbuild.core.dtypes import DTYPES, Number, with_accumulator
from kbuild.core.hardware import Hardware, Target
from kbuild.core.manifest import KernelRecord, Variant
from kbuild.core.signature import Argument, Signature
from kbuild.exporters.plans import PlanWriter, returning
from kbuild.runtime.catalog import Catalog
from kbuild.runtime.selection import rank

T = TypeVar("T")
Probed = Sequence[tuple[Hardware, KernelRecord]]


@dataclass(frozen=True)
class VariantRow:
    variant: Variant
    target: int
    first_entry: int
    shared_bytes: int
    alignments: list[int]
    """For each array that the caller passes."""
    param_bytes: list[int]
    body: list[str]
    cost: list[str]


@dataclass(frozen=True)
class RankingRow:
    backend: str
    hardware: int | None
    """None for hardware that no manifest resembles."""
    workloads: list[tuple[list[Number], list[int]]]
    """Each one's sizes, and its variants, best first."""
    untimed: list[int]
    passed: int
    """How many of `untimed`, from the start, passed their check on that hardware."""


@dataclass(frozen=True)
class CaseRow:
    specialize: list[Number]
    variants: list[VariantRow]
    rankings: list[RankingRow]


@dataclass(frozen=True)
class FunctionRow:
    """One kernel with one choice of dtypes."""

    signature: Signature
    dtypes: dict[str, str]
    args: list[Argument]
    """The signature's, with real dtypes."""
    values: dict[str, str]
    """The dtypes of the sizes, then of the specialisation, then of the scalars and optional arrays."""
    cases: list[CaseRow]


def _value_dtypes(
    signature: Signature, args: Sequence[Argument], variants: Sequence[Variant]
) -> dict[str, str]:
    # A size is 64 bits wide whatever the kernel takes, so that one which overflows is refused and not cut.
    dtypes = dict.fromkeys(signature.sizes, "i64")
    for name in signature.specialize:
        dtypes[name] = "i64" if all(isinstance(one.specialize[name], int) for one in variants) else "f64"
    dtypes |= {arg.name: arg.dtype for arg in args if not arg.is_array and arg.name not in dtypes}
    return dtypes | dict.fromkeys(signature.optional, "bool")


def _array_names(signature: Signature, plan: plans.Plan) -> list[str]:
    scratch = (step.array for step in plans.walk(plan.steps) if isinstance(step, plans.Scratch))
    return list(dict.fromkeys([*(arg.name for arg in signature.arrays), *scratch]))


def _place(table: dict[T, int], item: T) -> int:
    return table.setdefault(item, len(table))


class Tables:
    def __init__(self, catalog: Catalog, backends: Collection[str]) -> None:
        self._catalog = catalog
        self.targets: dict[Target, int] = {}
        self.hardware: dict[Hardware, int] = {}
        self.binaries: dict[bytes, int] = {}
        self.entries: list[tuple[str, int]] = []
        """Each entry point's name and binary."""
        self.functions: list[FunctionRow] = []
        self.most_arrays = self.most_params = 1
        for name in catalog.names:
            record = catalog.record(name)
            usable = [one for one in record.variants if one.is_usable]
            self._add(record, [one for one in usable if Target.parse(one.target).backend in backends])

    def _add(self, record: KernelRecord, variants: Sequence[Variant]) -> None:
        probed, signature = self._catalog.probed(record), record.signature
        grouped: dict[tuple[tuple[str, str], ...], dict[object, list[Variant]]] = {}
        for variant in variants:
            grouped.setdefault(tuple(variant.dtypes.items()), {}).setdefault(variant.case, []).append(variant)
        for dtypes, by_case in grouped.items():
            args = [arg.typed(with_accumulator(dict(dtypes))) for arg in signature.args]
            values = _value_dtypes(signature, args, variants)
            cases = [
                CaseRow(
                    [own[0].specialize[name] for name in signature.specialize],
                    [self._variant(signature, args, values, variant) for variant in own],
                    self._rankings(signature, own, probed),
                )
                for own in by_case.values()
            ]
            self.functions.append(FunctionRow(signature, dict(dtypes), args, values, cases))

    def _variant(
        self, signature: Signature, args: Sequence[Argument], values: dict[str, str], variant: Variant
    ) -> VariantRow:
        plan, first_entry = plan_of(variant), len(self.entries)
        entries, arrays = [entry.name for entry in variant.entry_points], _array_names(signature, plan)
        binary = _place(self.binaries, self._catalog.binary(variant))
        self.entries += [(name, binary) for name in entries]
        self.most_arrays = max(self.most_arrays, len(arrays))
        self.most_params = max(self.most_params, len(plan.params))
        passed = [arg for arg in args if arg.is_input or arg.is_output]
        return VariantRow(
            variant,
            _place(self.targets, Target.parse(variant.target)),
            first_entry,
            max(entry.info.shared_memory.total_bytes or 0 for entry in variant.entry_points),
            [plan.alignment_bytes.get(arg.name, DTYPES[arg.dtype].size_bytes) for arg in passed],
            [DTYPES[one.dtype if one.kind == "scalar" else "u64"].size_bytes for one in plan.params],
            PlanWriter(plan, values, arrays, entries).body(),
            list(returning(variant.cost, values)) if variant.cost else [],
        )

    def _rankings(
        self, signature: Signature, variants: Sequence[Variant], probed: Probed
    ) -> list[RankingRow]:
        places = {variant.key: place for place, variant in enumerate(variants)}
        rows = []
        for backend in dict.fromkeys(Target.parse(variant.target).backend for variant in variants):
            own = [variant for variant in variants if Target.parse(variant.target).backend == backend]
            tuned = [
                hardware for hardware, record in probed if hardware.runtime == backend and record.variants
            ]
            for hardware in (*tuned, None):
                # Which archs a device prefers is only known there, so C applies that part of the order.
                ranking = rank(own, hardware or Hardware.of(backend, "", "", 0), probed, lambda _: 0)
                workloads = [
                    (
                        [workload.get(name, 1) for name in signature.sizes],
                        [places[one.variant.key] for one in selections],
                    )
                    for workload, selections in ranking.by_workload
                ]
                untimed = [places[one.variant.key] for one in ranking.untimed]
                passed = sum(one.match != "untuned" for one in ranking.untimed)
                place = None if hardware is None else _place(self.hardware, hardware)
                rows.append(RankingRow(backend, place, workloads, untimed, passed))
        return rows
