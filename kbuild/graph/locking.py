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
from kbuild.spec.kernel import Choice, Implementation, KernelSpec
from kbuild.spec.project import SETTINGS_NAMES

if TYPE_CHECKING:
    from kbuild.graph.tunables import Tunable


def lock_folder(kernel: KernelSpec) -> Path:
    """With no settings, a project's folder is whichever the command names, and the spec's own stays put."""
    has_settings = any(Path(kernel.root, name).is_file() for name in SETTINGS_NAMES)
    return Path(kernel.root) if has_settings else Path(kernel.root, kernel.file).parent


def read_locks(kernels: Sequence[KernelSpec]) -> dict[Path, list[Entry]]:
    return {folder: lockfile.read(folder) for folder in dict.fromkeys(map(lock_folder, kernels))}


def is_read_whole(folder: Path, request: Request) -> bool:
    """One spec of a project says nothing of which others there are."""
    return any(folder.resolve().is_relative_to(Path(one).resolve()) for one in request.specs)


def sampled_if_large(kernel: KernelSpec) -> KernelSpec:
    """A searched space is never built whole, so it has no limit. A sample serves where nothing is locked."""

    def sampled(lists: variants.Combinations) -> Implementation:
        most = max(limits.BUILT_WHOLE, lists.cases)
        return replace(lists.own, max_variants=most) if lists.is_large and not lists.cap else lists.own

    every = (variants.Combinations(kernel, index, "") for index in range(len(kernel.implementations)))
    return replace(kernel, implementations=tuple(map(sampled, every)))


class Locks:
    def __init__(self, request: Request, entries: dict[Path, list[Entry]]) -> None:
        self.request, self.entries, self.notes = request, entries, list[str]()

    def choices(self, kernel: KernelSpec, build: BuildTarget) -> list[Choice]:
        """Cases that have none of these are built as though there were no lock."""
        trials = self.request.trials
        listed = self.entries[lock_folder(kernel)] if trials is None else trials
        entries = [one for one in listed if one.kernel == kernel.name]
        if not entries and trials is None:
            return []
        from kbuild.graph.tunables import tunables  # with NumPy, which is slow to import

        every = list(tunables(kernel, build))
        if trials == ():
            firsts = (one.choice(point) for one in every for point in one.first_points[:1])
            return list(filter(None, firsts))
        own = [one for one in entries if one.target == str(build.target)]
        found = dict(self._fitting(own, every, is_told=True))
        if trials is not None:
            return list(found.values())
        if any(one.lists.is_large for one in every):
            found |= self._borrowed(entries, every, {one.case for one in found.values()}, build.target)
        elif not (self.request.takes_every_lock or any(one.own.is_automatic for one in every)):
            return []
        return variants.with_scalar_variants(kernel, list(found.values()))

    def _borrowed(
        self, entries: Sequence[Entry], every: Sequence["Tunable"], served: set[object], target: Target
    ) -> dict[str, Choice]:
        """Another arch's winners beat a sample."""
        alike = [one for one in entries if Target.parse(one.target).backend == target.backend]
        found = {name: one for name, one in self._fitting(alike, every) if one.case not in served}
        served = served | {one.case for one in found.values()}
        for case in dict.fromkeys(one.case for one in every if one.lists.is_large and one.case not in served):
            label = " ".join(map(str, (entries[0].kernel, *case)))
            self.notes.append(f"nothing is locked for {label} on {target}, so a sample is built")
        return found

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
        """`names` are all the specs' kernels."""
        for root in (one for one in self.entries if is_read_whole(one, self.request)):
            firsts = {one.kernel: one for one in reversed(self.entries[root])}
            for entry in (one for one in firsts.values() if one.kernel not in names):
                self._leave_out(entry, f"there is no kernel '{entry.kernel}'")

    def _leave_out(self, entry: Entry, reason: str) -> None:
        place = f"{lockfile.NAME}:{entry.span.line}" if entry.span else lockfile.NAME
        self.notes.append(f"{place} is left out, since {reason}")
