"""How a kernel is checked and timed. A build folder stores this, so that probing needs no specs."""

import math
from dataclasses import field
from typing import Literal

from kbuild.core.dtypes import Number
from kbuild.core.formula import Formula
from kbuild.core.records import frozen

Workload = dict[str, Number]
Domain = dict[str, tuple[Number, ...]]
"""The least and the greatest value of each argument or size that a spec confines."""
EVERYWHERE = (-math.inf, math.inf)


def is_within(workload: Workload, domain: Domain) -> bool:
    return all(low <= workload.get(name, low) <= high for name, (low, high) in domain.items())


def confined(workload: Workload, domain: Domain) -> Workload:
    """A workload of kbuild's choosing, with each value that lies outside its domain moved inside."""

    def moved(value: Number, low: Number, high: Number) -> Number:
        if low <= value <= high:
            return value
        if isinstance(value, int):
            return math.floor(high) if value > high else math.ceil(min(low + value, high))
        if math.isinf(high - low):
            return low + value if value < low else high - value
        # Away from both ends, and apart from the other scalars, so that an ignored or swapped one shows.
        return low + (high - low) / (1 + value)

    return {name: moved(value, *domain.get(name, EVERYWHERE)) for name, value in workload.items()}


@frozen
class PythonFunction:
    path: str
    name: str


@frozen
class ProbeSpec:
    workloads: dict[str, tuple[Workload, ...]]
    """By the kind of device."""
    checks: tuple[Workload, ...] = ()
    reference: PythonFunction | None = None
    inputs: PythonFunction | None = None
    rtol: float | None = None
    atol: float | None = None
    flops: str | None = None
    bytes: str | None = None
    formula: Formula | None = None
    """A declarative body, which is the oracle if there is no `reference`."""
    domain: Domain = field(default_factory=dict)
    forwards: dict[str, str] = field(default_factory=dict)
    """The kernels whose `backward` it is, each with a digest of all that decides its results."""


@frozen
class ProbeOptions:
    budget_seconds: float | None = None
    """For all timing on one device. None gives each workload a default share."""
    caches: Literal["cold", "warm"] = "cold"
    timeout_seconds: float = 20.0
    """How long one variant may take on one problem before it is said to hang."""
    strict: bool = False
    """Whether a weakness fails the build."""
    exhaustive: bool = False
    """Whether a software adapter meets every variant, however many there are."""
