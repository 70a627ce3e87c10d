"""Makes the sizes of a default workload differ, so that a kernel that swaps two of them fails."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kbuild.core.evaluate import evaluate
from kbuild.core.expr import ExprError
from kbuild.core.probing import ProbeSpec, Workload
from kbuild.spec import variants
from kbuild.spec.kernel import Choice, KernelSpec

# The first few keep most of the size, and remain multiples of a large power of two.
EIGHTHS = (8, 6, 7, 5, 4, 3, 2, 1)


def with_unequal_sizes(kernel: KernelSpec) -> ProbeSpec:
    """They stay equal where the constraints or the shapes would have it so."""
    sizes = kernel.signature.sizes
    if "workloads" in kernel.spans or len(sizes) < 2:
        return kernel.testing
    choices = variants.expand(kernel, range(len(kernel.implementations)))

    def unequal(equal: Workload) -> Workload:
        takers = [one for one in choices if _takes(kernel, one, equal)]
        others = (equal | one for one in _spread(sizes, int(equal[sizes[0]])))
        return next((one for one in others if all(_takes(kernel, taker, one) for taker in takers)), equal)

    workloads = {kind: tuple(map(unequal, own)) for kind, own in kernel.testing.workloads.items()}
    return replace(kernel.testing, workloads=workloads)


def _spread(names: Sequence[str], size: int) -> Iterator[dict[str, int]]:
    """None is larger than `size`, which is known to fit."""
    for values in ([size * one // 8 for one in EIGHTHS], [size >> place for place in range(len(names))]):
        if len(values := [one for one in dict.fromkeys(values) if one]) >= len(names):
            yield dict(zip(names, values, strict=False))
            yield dict(zip(reversed(names), values, strict=False))


def _takes(kernel: KernelSpec, choice: Choice, workload: Workload) -> bool:
    values = workload | choice.specialize
    try:
        extents = (evaluate(one, values) for arg in kernel.signature.arrays for one in arg.shape or ())
        return all(one > 0 for one in extents) and all(evaluate(one, values) for one in choice.preconditions)
    except ExprError:
        return False
