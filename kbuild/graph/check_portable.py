"""Finds the mistakes in portable source, for `kbuild check`. A build leaves them to fail each variant."""

from collections.abc import Iterator, Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from kbuild import backends
from kbuild.core.errors import CompileError, Diagnostic, SourceError, SpecError, Unsupported
from kbuild.core.hardware import Target
from kbuild.core.sources import Sources
from kbuild.graph.emit import emit
from kbuild.graph.targets import BuildTarget
from kbuild.spec import variants
from kbuild.spec.kernel import Choice, Implementation, KernelSpec

# Of one body's variants, so many are drawn, and at most so many of those are lowered.
DRAWN, LOWERED = 256, 16


def check_portable(kernel: KernelSpec, narrowed_to: Sequence[str]) -> Iterator[Diagnostic]:
    """One error for each place. A template is passed over, since rendering it runs its code."""
    sample = replace(kernel, max_variants=min(kernel.max_variants or DRAWN, DRAWN))
    for index, implementation in enumerate(kernel.implementations):
        body = implementation.body
        if body.form != "portable" or body.path.endswith(".j2"):
            continue
        try:
            choices = _covering(variants.expand(sample, [index], capped=False))
        except SpecError:  # `check_bodies` reports it
            continue
        if target := _strictest_target(implementation, narrowed_to):
            yield from _errors(kernel, implementation, choices, target)


def _strictest_target(implementation: Implementation, narrowed_to: Sequence[str]) -> Target | None:
    """A GPU refuses races that the host runs in order, so the host comes last."""
    targets = [
        Target(one.backend, one.arch or backends.get(one.backend).compiler().DEFAULT_ARCH)
        for one in map(Target.parse, narrowed_to or implementation.targets or backends.BACKENDS)
    ]
    built = (one for one in targets if BuildTarget(one, None).takes(implementation))
    return min(built, key=lambda one: backends.get(one.backend).is_host, default=None)


def _covering(choices: Sequence[Choice]) -> list[Choice]:
    """A few variants that between them have as many as they can of the dtypes and the constants' values."""
    unseen = [{*one.dtypes.items(), *one.specialize.items(), *one.tuning.items()} for one in choices]
    chosen: list[Choice] = []
    while any(unseen) and len(chosen) < LOWERED:
        best = max(range(len(choices)), key=lambda index: len(unseen[index]))
        chosen.append(choices[best])
        unseen = [values - unseen[best] for values in unseen]
    return chosen


def _errors(
    kernel: KernelSpec, implementation: Implementation, choices: Sequence[Choice], target: Target
) -> Iterator[Diagnostic]:
    sources, failures = Sources(), []
    for choice in choices:
        try:
            with chdir(kernel.root):
                emit(kernel.signature, implementation.body, choice, target, sources)
        except SourceError as error:
            span = error.diagnostic.span
            placed = span and replace(span, file=str(Path(kernel.root, span.file)))
            failures.append((replace(error.diagnostic, span=placed), choice))
        except CompileError as error:
            failures.append((Diagnostic(str(error), kernel.spans.get("source", kernel.span)), choice))
        except Unsupported:
            continue  # each target says so for itself
    for found, choice in {found.span: (found, choice) for found, choice in reversed(failures)}.values():
        is_in_all = len(failures) == len(choices)
        yield found if is_in_all else replace(found, message=f"{found.message} (in {choice.name})")
