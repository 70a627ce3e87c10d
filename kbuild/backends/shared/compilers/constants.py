"""Ties a plan's `in constant` arrays to the variables that a compiler made."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import CompileError, did_you_mean
from kbuild.core.evaluate import evaluate
from kbuild.core.expr import names, parse
from kbuild.core.info import Info
from kbuild.core.manifest import Variant
from kbuild.core.plan import Copy, Plan, Require, Step


def linked(plan: Plan, infos: Sequence[Info]) -> Plan:
    """Each copy gets its symbol, and may not run past that variable's end."""
    steps = (new for old in plan.steps for new in (_linked(old, infos) if isinstance(old, Copy) else [old]))
    return replace(plan, steps=tuple(steps))


def unfilled(variant: Variant) -> set[str]:
    """The variables that it reads, and that hold zeros only because nothing sets them."""
    if not (variant.is_usable and variant.plan):
        return set()
    filled = {step.symbol for step in variant.plan.steps if isinstance(step, Copy)}
    read = (one for entry in variant.entry_points for one in entry.info.constants if one.is_read)
    return {one.name for one in read if not one.has_initializer and one.symbol not in filled}


def _linked(copy: Copy, infos: Sequence[Info]) -> Iterator[Step]:
    variables = {one.symbol: one for info in infos for one in info.constants}.values()
    named = [one for one in variables if one.name == copy.array]
    named = [one for one in named if one.is_read] or named
    if not named:
        hint = did_you_mean(copy.array, [one.name for one in variables])
        hint = hint or "a compiler drops a `static` or `const` one that only the host could change"
        raise CompileError(f"the compiled source has no __constant__ variable '{copy.array}'; {hint}")
    if named[1:]:
        raise CompileError(f"the source has {len(named)} __constant__ variables named '{copy.array}'")
    most = named[0].bytes // DTYPES[copy.dtype].size_bytes
    message = f"the __constant__ variable '{copy.array}' has room for only {most:,} of {copy.dtype}"
    if names(parse(copy.count)):
        yield Require(f"({copy.count}) <= {most}", message)
    elif (count := evaluate(copy.count, {})) > most:
        raise CompileError(f"{message}, and the spec gives it {count:,}")
    yield replace(copy, symbol=named[0].symbol)
