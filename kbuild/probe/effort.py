"""How many workers probe a device that is this machine's processor, and which variants they meet."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from kbuild import backends
from kbuild.backends.cpu.host import usable_cores
from kbuild.core.evaluate import evaluate
from kbuild.core.expr import ExprError
from kbuild.core.folder import IndexedKernel
from kbuild.core.hardware import DeviceInfo
from kbuild.core.manifest import Variant
from kbuild.runtime.selection import prior

# Each worker's kernels use every core, so with more a slow variant would seem to hang.
MAX_WORKERS = 4
# A worker takes about as long to start as a few cases take.
CASES_PER_WORKER = 4
# A check holds each array four times over, and the evaluator holds several more in f64.
BYTES_PER_ELEMENT = 128
# About a minute of a software adapter's compiling and running.
MAX_PICKED_VARIANTS = 128


def is_stand_in(device: DeviceInfo) -> bool:
    """Whether it is software that runs a GPU's kernels on the processor."""
    return device.kind == "cpu" and not backends.get(device.backend).is_host


def host_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def worker_count(cases: Sequence[tuple[IndexedKernel, Variant]]) -> int:
    """Each case is given by its kernel and one of its variants."""
    elements = 1
    for kernel, variant in cases:
        for workload in (*kernel.testing.workloads["cpu"], *kernel.testing.checks):
            with suppress(ExprError):  # the worker will skip it
                counts = (
                    evaluate(arg.count, workload | variant.specialize) for arg in kernel.signature.arrays
                )
                elements = max(elements, int(sum(counts)))
    fitting = host_memory_bytes() // (BYTES_PER_ELEMENT * elements)
    return max(1, min(usable_cores(), MAX_WORKERS, len(cases) // CASES_PER_WORKER, fitting))


def is_too_much(device: DeviceInfo, variants: Iterable[Variant]) -> bool:
    """Whether the device should meet only a `sample` of each case."""
    return (
        is_stand_in(device) and sum(one.is_picked and one.is_usable for one in variants) > MAX_PICKED_VARIANTS
    )


def sample(case: Sequence[Variant], *, is_last: bool) -> list[Variant]:
    """What the spec asks for, the general schedule, and in a kernel's last case the likeliest pick."""
    picked = (one for one in case if one.is_picked and is_last and not one.is_for_views)
    likeliest = min(picked, key=prior, default=None)
    return [one for one in case if one is likeliest or not one.is_picked] or list(case)
