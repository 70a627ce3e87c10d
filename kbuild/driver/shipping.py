"""`kbuild.bundle` and `kbuild.export`."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from kbuild.core import files
from kbuild.core.errors import UsageError, system_errors
from kbuild.exporters import c, js
from kbuild.exporters.result import ExportResult
from kbuild.runtime.bundle import BundleCatalog
from kbuild.runtime.bundling import make_bundle
from kbuild.runtime.library import open_catalog

AnyPath = str | PathLike[str]


@dataclass(frozen=True)
class BundleResult:
    bundle: str
    bytes: int
    kernels: tuple[str, ...]
    variants: int
    targets: tuple[str, ...]
    hardware: tuple[str, ...]
    """The ids of the hardware that it was tuned on."""


@system_errors()
def bundle(dirs: AnyPath | Iterable[AnyPath], output: AnyPath) -> BundleResult:
    """Does what `kbuild bundle DIRS... -o OUTPUT` does: merges build folders and bundles into one file."""
    catalogs = [open_catalog(one) for one in ([dirs] if isinstance(dirs, str | PathLike) else dirs)]
    if not catalogs:
        raise UsageError("a bundle needs at least one build folder")
    data = make_bundle(catalogs)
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
    if not isinstance(catalog, BundleCatalog):
        # A build folder still holds the variants that lost.
        catalog = BundleCatalog(make_bundle([catalog]), catalog.origin)
    stem = Path(bundle).absolute().stem
    if lang == "js":
        return js.export(catalog, name or js.default_name(stem), Path(output))
    return c.export(catalog, name or c.default_name(stem), Path(output), embed=embed)
