"""The problems that a variant is sanitized on. They are small, since every tool slows a run many times."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from kbuild.core.errors import ArgumentError
from kbuild.core.folder import IndexedKernel
from kbuild.core.manifest import Variant
from kbuild.probe.problems import Problem, Serves, applies, edge_problems

# In all arrays together. Shadow memory takes 144 bytes for each that is written.
MAX_ELEMENTS = 1 << 20
# A workload is for timing, and is run only if it costs no more than the edges do.
MAX_WORKLOAD_ELEMENTS = 1 << 16
# Source may fix its tile for itself, where no tuned constant tells of it. This is past the largest group.
LONG_SPAN = 1200


def small_problems(kernel: IndexedKernel, variant: Variant, serves: Serves) -> list[Problem]:
    """Those that the variant takes, the smallest first."""
    found = {
        (one.inputs, *one.values.items()): one
        for one, most in _candidates(kernel, variant, serves)
        if _elements(one) <= most and one.refusal(variant) is None and serves(one)
    }
    return sorted(found.values(), key=_elements)


def _candidates(kernel: IndexedKernel, variant: Variant, serves: Serves) -> Iterator[tuple[Problem, int]]:
    testing = kernel.testing
    workloads = [one for own in testing.workloads.values() for one in own]
    base = next((one for one in workloads if applies(one, variant)), workloads[0])
    widened = replace(variant, tuning=variant.tuning | {"LONG_SPAN": LONG_SPAN})
    edges = edge_problems(kernel.signature, widened, base, testing.domain, serves)
    yield from ((one, MAX_ELEMENTS) for one in edges)
    for given, most in ((testing.checks, MAX_ELEMENTS), (workloads, MAX_WORKLOAD_ELEMENTS)):
        for workload in (one for one in given if applies(one, variant)):
            with suppress(ArgumentError):
                yield Problem.of(kernel.signature, variant, workload), most


def _elements(problem: Problem) -> int:
    return sum(map(math.prod, problem.shapes.values()))
