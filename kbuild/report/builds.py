"""A build folder, a bundle or a manifest, read into the one shape that reports and comparisons use."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kbuild.core.errors import UsageError
from kbuild.core.manifest import KernelRecord, Manifest, Variant, load_manifest
from kbuild.core.records import frozen
from kbuild.runtime.library import open_catalog


@frozen
class Build:
    path: Path
    kernels: dict[str, KernelRecord]
    """Every variant, as it was built."""
    manifests: tuple[Manifest, ...]
    """Without what they say of code that has changed since."""


def open_build(path: Path) -> Build:
    if not path.exists():
        raise UsageError(f"no such build folder, bundle or manifest: {path}")
    if path.suffix == ".json" and not path.is_dir():
        manifest = load_manifest(path.read_bytes(), path)
        return Build(path, manifest.kernels, (manifest,))
    catalog = open_catalog(path)
    kernels = {name: catalog.record(name) for name in catalog.names}
    return Build(path, kernels, tuple(_current(manifest, kernels) for manifest in catalog.manifests))


def _current(manifest: Manifest, built: dict[str, KernelRecord]) -> Manifest:
    kept = {
        name: manifest.kernels[name].restricted_to(built[name]) for name in built if name in manifest.kernels
    }
    return replace(manifest, kernels=kept)


def verdicts(build: Build) -> Iterator[tuple[str, str, Variant]]:
    """Each kernel's variants, with the hardware that judged them or else their target."""
    for name, record in build.kernels.items():
        seen = set()
        for manifest in (one for one in build.manifests if name in one.kernels):
            for variant in manifest.kernels[name].variants:
                seen.add((variant.target, variant.entrypoint_name))
                yield name, manifest.hardware.id, variant
        unseen = (one for one in record.variants if (one.target, one.entrypoint_name) not in seen)
        yield from ((name, variant.target, variant) for variant in unseen)
