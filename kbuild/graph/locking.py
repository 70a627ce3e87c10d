"""Which variants a build takes from kbuild.lock, or from a round of a search."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kbuild.core import lockfile
from kbuild.core.errors import SpecError
from kbuild.core.hardware import Target
from kbuild.core.lockfile import Entry
from kbuild.graph.request import Request
from kbuild.graph.targets import BuildTarget
from kbuild.spec import limits, variants
from kbuild.spec.kernel import Choice, KernelSpec

if TYPE_CHECKING:
    from kbuild.graph.tunables import Tunable


def read_locks(kernels: Sequence[KernelSpec]) -> dict[str, list[Entry]]:
    """By project folder."""
    return {root: lockfile.read(Path(root)) for root in dict.fromkeys(one.root for one in kernels)}


def sampled_if_large(kernel: KernelSpec) -> KernelSpec:
    """A searched space is never built whole, so it has no limit. A sample serves where nothing is locked."""
    if kernel.max_variants or not variants.is_large(kernel):
        return kernel
    return replace(kernel, max_variants=max(limits.BUILT_WHOLE, variants.case_count(kernel)))


class Locks:
    def __init__(self, request: Request, entries: dict[str, list[Entry]]) -> None:
        self.request, self.entries, self.notes = request, entries, list[str]()

    def choices(self, kernel: KernelSpec, build: BuildTarget) -> list[Choice]:
        """Cases that have none of these are built as though there were no lock."""
        trials, target = self.request.trials, str(build.target)
        listed = self.entries.get(kernel.root, []) if trials is None else trials
        entries = [one for one in listed if one.kernel == kernel.name]
        if not entries and trials is None:
            return []
        from kbuild.graph.tunables import tunables  # with NumPy, which is slow to import

        every = list(tunables(kernel, build))
        if trials == ():
            return [
                choice for one in every for point in one.first_points[:1] if (choice := one.choice(point))
            ]
        found = dict(self._fitting([one for one in entries if one.target == target], every, is_told=True))
        is_automatic = any(one.own.is_automatic for one in every)
        # Another arch's winners beat a sample, but not the candidates that kbuild picks for this one.
        for is_alike in (True, False) if trials is None and not is_automatic else ():
            others = [
                one
                for one in entries
                if (Target.parse(one.target).backend == build.target.backend) == is_alike
            ]
            cases = {one.case for one in found.values()}
            if is_alike or "max_variants" not in kernel.spans:
                found |= {name: one for name, one in self._fitting(others, every) if one.case not in cases}
        if trials is not None:
            return list(found.values())
        if not (is_automatic or variants.is_large(kernel) or self.request.takes_every_lock):
            return []
        for case in dict.fromkeys(
            one.case for one in every if one.case not in {own.case for own in found.values()}
        ):
            if not is_automatic and variants.is_large(kernel):
                label = " ".join(map(str, (kernel.name, *case)))
                self.notes.append(f"nothing is locked for {label} on {target}, so a sample is built")
        return variants.with_scalar_variants(kernel, list(found.values()))

    def _fitting(
        self, entries: Sequence[Entry], every: Sequence["Tunable"], *, is_told: bool = False
    ) -> Iterator[tuple[str, Choice]]:
        from kbuild.graph.tunables import Misfit

        for entry in entries:
            try:
                if (tunable := next((one for one in every if one.is_meant(entry.values)), None)) is None:
                    raise Misfit("it has no such dtypes, constants or implementation")
                if choice := tunable.choice(tunable.point(entry.values)):
                    yield choice.name, choice
            except (Misfit, SpecError) as error:
                if is_told:
                    self._leave_out(entry, f"it no longer fits the spec of '{entry.kernel}': {error}")

    def note_strangers(self, names: Sequence[str]) -> None:
        """`names` are all the specs' kernels. One spec of a project says nothing of the others."""
        whole = {Path(one).resolve() for one in self.request.specs}
        for root in (one for one in self.entries if Path(one).resolve() in whole):
            for entry in {
                one.kernel: one for one in self.entries[root][::-1] if one.kernel not in names
            }.values():
                self._leave_out(entry, f"there is no kernel '{entry.kernel}'")

    def _leave_out(self, entry: Entry, reason: str) -> None:
        place = f"{lockfile.NAME}:{entry.span.line}" if entry.span else lockfile.NAME
        self.notes.append(f"{place} is left out, since {reason}")
