"""How a kernel is checked and timed. A build folder stores this, so that probing needs no specs."""

from dataclasses import dataclass
from typing import Literal

from kbuild.core.dtypes import Number
from kbuild.core.formula import Formula

Workload = dict[str, Number]


@dataclass(frozen=True)
class PythonFunction:
    path: str
    name: str


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class ProbeOptions:
    budget_seconds: float | None = None
    """For all timing on one device. None gives each workload a default share."""
    caches: Literal["cold", "warm"] = "cold"
    timeout_seconds: float = 20.0
    """How long one variant may take on one problem before it is said to hang."""
