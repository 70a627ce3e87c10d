"""Holds a variant to its spec's `budget`."""

from collections.abc import Iterator
from dataclasses import replace

from kbuild.core.info import Info
from kbuild.core.manifest import Variant
from kbuild.spec.kernel import Budget


def over_budget(variant: Variant, budget: Budget) -> Variant:
    """The variant, failed if an entry point exceeds the budget. An unknown figure exceeds nothing."""
    if variant.status not in ("built", "generated"):
        return variant
    excesses = [excess for entry in variant.entry_points for excess in _excesses(entry.info, budget)]
    return replace(variant, status="failed", reason="; ".join(excesses)) if excesses else variant


def _excesses(info: Info, budget: Budget) -> Iterator[str]:
    for name in ("registers", "spill_bytes", "shared_bytes"):
        used, most = getattr(info, name), getattr(budget, name)
        if used is not None and most is not None and used > most:
            yield f"{name} is {used}, over the budget of {most:g}"
    if info.occupancy is not None and budget.occupancy is not None and info.occupancy < budget.occupancy:
        yield f"occupancy is {info.occupancy:g}, under the budget of {budget.occupancy:g}"
