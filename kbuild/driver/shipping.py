"""`kbuild.bundle` and `kbuild.export`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from kbuild.core import files
from kbuild.core.errors import UsageError, system_errors
from kbuild.core.manifest import Variant
from kbuild.core.records import frozen
from kbuild.exporters import c, js
from kbuild.exporters.result import ExportResult
from kbuild.runtime.bundle import BundleCatalog
from kbuild.runtime.bundling import make_bundle
from kbuild.runtime.catalog import Catalog, FolderCatalog
from kbuild.runtime.library import open_catalog

AnyPath = str | PathLike[str]


@frozen
class BundleResult:
    bundle: str
    bytes: int
    kernels: tuple[str, ...]
    variants: int
    targets: tuple[str, ...]
    hardware: tuple[str, ...]
    """The ids of the hardware that it was tuned on."""
    notes: tuple[str, ...] = ()


def _make(catalogs: Sequence[Catalog]) -> tuple[bytes, tuple[str, ...]]:
    """A bundle, and a note for each cause that left a binary with variants to spare."""
    causes: Counter[str] = Counter()

    def trim(catalog: Catalog, groups: Sequence[Sequence[Variant]]) -> list[bytes | None]:
        outcomes: Sequence[bytes | str] = [f"{catalog.origin} is a bundle, with no source"] * len(groups)
        if isinstance(catalog, FolderCatalog):
            from kbuild.graph.trimming import trimmed

            outcomes = trimmed(catalog.folder, groups)
        for group, outcome in zip(groups, outcomes, strict=True):
            if isinstance(outcome, str):
                causes[outcome] += group[0].binary_variants - len(group)
        return [one if isinstance(one, bytes) else None for one in outcomes]

    data = make_bundle(catalogs, trim)
    return data, tuple(
        f"unused variants left in its binaries: {count} ({why})" for why, count in causes.items()
    )


@system_errors()
def bundle(dirs: AnyPath | Iterable[AnyPath], output: AnyPath) -> BundleResult:
    """Does what `kbuild bundle DIRS... -o OUTPUT` does: merges build folders and bundles into one file."""
    catalogs = [open_catalog(one) for one in ([dirs] if isinstance(dirs, str | PathLike) else dirs)]
    if not catalogs:
        raise UsageError("a bundle needs at least one build folder")
    data, notes = _make(catalogs)
    files.write_output(Path(output), data)
    made = BundleCatalog(data, str(Path(output)))
    targets = [variant.target for name in made.names for variant in made.record(name).variants]
    return BundleResult(
        bundle=made.origin,
        bytes=len(data),
        kernels=tuple(made.names),
        variants=len(targets),
        targets=tuple(sorted(set(targets))),
        hardware=tuple(manifest.hardware.id for manifest in made.manifests),
        notes=notes,
    )


@system_errors()
def export(
    bundle: AnyPath, lang: str, output: AnyPath, *, name: str | None = None, embed: bool = True
) -> ExportResult:
    """Does what `kbuild export BUNDLE --lang LANG -o OUTPUT` does: writes source that needs no Python."""
    if lang not in ("c", "js"):
        raise UsageError(f"cannot export to {lang!r}; the languages are 'c' and 'js'")
    if lang == "js" and not embed:
        raise UsageError("only C can load a bundle at run time, so a module always embeds its kernels")
    catalog = open_catalog(bundle)
    notes: tuple[str, ...] = ()
    if not isinstance(catalog, BundleCatalog):
        # A build folder still holds the variants that lost. WGSL is never compiled together.
        data, notes = _make([catalog]) if lang == "c" and embed else (make_bundle([catalog]), ())
        catalog = BundleCatalog(data, catalog.origin)
    stem = Path(bundle).absolute().stem
    if lang == "js":
        return js.export(catalog, name or js.default_name(stem), Path(output))
    made = c.export(catalog, name or c.default_name(stem), Path(output), embed=embed)
    return replace(made, notes=(*made.notes, *notes))
