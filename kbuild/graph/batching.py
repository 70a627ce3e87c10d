"""Divides kernels' variants into jobs. The division depends on the specs alone, never on `-j`."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kbuild import backends
from kbuild.backends.compiling import Toolchain
from kbuild.core.errors import Diagnostic, SpecError
from kbuild.core.folder import INTERNAL, BuildFolder
from kbuild.core.hardware import Target
from kbuild.graph.jobs import Job, Work
from kbuild.graph.locking import Locks
from kbuild.graph.request import relative_to
from kbuild.graph.targets import BuildTarget
from kbuild.spec import variants
from kbuild.spec.kernel import Choice, KernelSpec

# An oracle for each of a case's first few sets of preconditions, the most general first.
ORACLES_PER_CASE = 4
# One kernel should keep this many cores busy, even if its batches must be smaller than a backend's best.
SPREAD = 16
# But no smaller than this share of it, below which starting the compiler is too much of a batch's time.
SMALLEST_SHARE = 4
# Spares are dealt out among batches. In a small sample they are few, and one batch might run out alone.
SMALLEST_SAMPLED_BATCH = 12

_Item = tuple[KernelSpec, Choice]


def batch_count(variants: int, batch_size: int) -> int:
    return max(-(-variants // batch_size), min(SPREAD, variants * SMALLEST_SHARE // batch_size))


class Batcher:
    def __init__(self, folder: BuildFolder, code_sha256: str) -> None:
        self.folder, self.code_sha256 = folder, code_sha256
        self.jobs: dict[str, Job] = {}
        self._owners: dict[tuple[Target, str], KernelSpec] = {}

    def add_kernel(self, kernel: KernelSpec, targets: Sequence[BuildTarget], locks: Locks) -> tuple[str, ...]:
        """The names of the kernel's batches."""
        names, is_round = [], locks.request.trials is not None
        for build in targets:
            locked = locks.choices(kernel, build)
            items, spares = (
                ([(kernel, one) for one in locked], []) if is_round else self._items(kernel, build, locked)
            )
            names += self._add(kernel.name, items, build, build.target.folder, spares=spares)
            if not is_round:
                views = self._for_views(kernel, items, build, locked)
                names += self._add(f"{kernel.name}-views", views, build, build.target.folder)
        return tuple(names)

    def add_probes(self, kernels: Sequence[KernelSpec], targets: Sequence[BuildTarget]) -> tuple[str, ...]:
        """Each body has batches of its own, which run side by side, unless the compiler is slow to start."""
        names = []
        for build in targets:
            items = [item for kernel in kernels for item in self._items(kernel, build)[0]]
            is_one = batch_count(len(items), _batch_size(build)) == 1
            by_stem: dict[str, list[_Item]] = {}
            for kernel, choice in items:
                stem = "kbuild_probes" if is_one else f"{kernel.name}-{choice.implementation}"
                by_stem.setdefault(stem, []).append((kernel, choice))
            for stem, own in by_stem.items():
                names += self._add(stem, own, build, build.target.folder, is_internal=True)
        return tuple(names)

    def add_oracle(self, kernel: KernelSpec, toolchain: Toolchain) -> tuple[str, ...]:
        portable = [i for i, found in enumerate(kernel.implementations) if found.body.form != "native"]
        choices = [choice for index in portable for choice in variants.expand(kernel, [index], capped=False)]
        by_case: dict[object, dict[object, Choice]] = {}
        for choice in sorted(choices, key=lambda choice: (len(choice.preconditions), choice.tuning["VEC"])):
            by_case.setdefault(choice.case, {}).setdefault(choice.preconditions, choice)
        chosen = [choice for own in by_case.values() for choice in list(own.values())[:ORACLES_PER_CASE]]
        items = [(kernel, choice) for choice in {choice.name: choice for choice in chosen}.values()]
        build = BuildTarget(Target(backends.HOST.name, backends.HOST.compiler().DEFAULT_ARCH), toolchain)
        return tuple(self._add(kernel.name, items, build, "oracle", is_internal=True, is_oracle=True))

    def _items(
        self, kernel: KernelSpec, build: BuildTarget, locked: Sequence[Choice] = ()
    ) -> tuple[list[_Item], list[Choice]]:
        """The variants, and their spares. A case that has locked variants has no others."""
        fitting = [index for index, found in enumerate(kernel.implementations) if build.takes(found)]
        propose = None
        if any(kernel.implementations[index].is_automatic for index in fitting):
            from kbuild.graph.declarative import proposer  # the compiler is slow to import

            machine = backends.get(build.target.backend).portable().machine(build.target.arch)
            is_added = any(build.adds_schedules(kernel.implementations[index]) for index in fitting)
            propose = proposer(kernel, machine, only_warpgroups=is_added)
        choices = variants.expand(kernel, fitting, propose=propose)
        cases = {one.case for one in locked}
        is_all_locked = bool(locked) and all(one.case in cases for one in choices)
        spares = [] if is_all_locked else variants.spares(kernel, fitting, choices, propose)
        choices, spares = ([one for one in own if one.case not in cases] for own in (choices, spares))
        choices += locked
        for choice in (*choices, *spares):
            owner = self._owners.setdefault((build.target, choice.name), kernel)
            if owner is not kernel:
                message = f"'{kernel.name}' and '{owner.name}' both have a variant named {choice.name}"
                raise SpecError(Diagnostic(message, kernel.span, "rename one of them"))
        return [(kernel, choice) for choice in choices], spares

    def _for_views(
        self, kernel: KernelSpec, items: Sequence[_Item], build: BuildTarget, locked: Sequence[Choice]
    ) -> list[_Item]:
        """A backend that takes no addresses is given copies of views, or buffers that have no strides."""
        backend = backends.get(build.target.backend)
        if not (kernel.signature.takes_views and backend.dlpack_device):
            return []
        from kbuild.graph.declarative import view_proposer

        propose = view_proposer(
            kernel, backend.portable().machine(build.target.arch), locked, only_warpgroups=build.by_name_only
        )
        return [(kernel, one) for one in variants.for_views(kernel, [one for _, one in items], propose)]

    def _add(
        self,
        stem: str,
        items: list[_Item],
        build: BuildTarget,
        place: str,
        *,
        is_internal: bool = False,
        is_oracle: bool = False,
        spares: Sequence[Choice] = (),
    ) -> list[str]:
        if not items:
            return []
        area = f"{INTERNAL}/" if is_internal else ""
        # The probes lie in kbuild's own folder, which stays where it is when a project moves.
        root = items[0][0].root
        root = root if is_internal and not is_oracle else relative_to(self.folder, Path(root))
        job = Job(
            build.target,
            build.toolchain,
            self.code_sha256,
            root,
            f"{area}src/{place}",
            f"{area}bin/{place}",
            (),
            is_internal,
            is_oracle,
        )
        count = batch_count(len(items), _batch_size(build))
        count = min(count, -(-len(items) // SMALLEST_SAMPLED_BATCH)) if spares else count
        batches = [items[at * len(items) // count : (at + 1) * len(items) // count] for at in range(count)]
        names = []
        for number, (own, dealt) in enumerate(zip(batches, _dealt(spares, batches), strict=True)):
            names.append(f"{area}{place}/{stem}.{number}")
            self.jobs[names[-1]] = replace(job, work=tuple(_work(own, dealt)))
        return names


def _batch_size(build: BuildTarget) -> int:
    return backends.get(build.target.backend).compiler().BATCH_SIZE


def _dealt(spares: Sequence[Choice], batches: Sequence[Sequence[_Item]]) -> list[list[Choice]]:
    """Each batch gets of a case's spares as it has of the case's variants."""
    holders: dict[object, list[int]] = {}
    for number, batch in enumerate(batches if spares else ()):
        for _, choice in batch:
            holders.setdefault((choice.implementation, choice.case), []).append(number)
    turns = {key: itertools.cycle(numbers) for key, numbers in holders.items()}
    dealt: list[list[Choice]] = [[] for _ in batches]
    for spare in spares:
        if turn := turns.get((spare.implementation, spare.case)):
            dealt[next(turn)].append(spare)
    return dealt


def _work(items: Sequence[_Item], spares: Sequence[Choice]) -> Iterator[Work]:
    for _, group in itertools.groupby(items, key=lambda item: (item[0].name, item[1].implementation)):
        own = list(group)
        kernel, first = own[0]
        body = kernel.implementations[first.implementation].body
        fitting = tuple(one for one in spares if one.implementation == first.implementation)
        yield Work(kernel.signature, body, tuple(choice for _, choice in own), fitting)
