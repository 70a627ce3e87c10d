"""Compiled variants to and from the remote cache, by their keys."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import PurePath

from kbuild.core import files, json_records
from kbuild.core.folder import BuildFolder
from kbuild.core.manifest import Variant
from kbuild.core.remote_cache import RemoteCache
from kbuild.graph.cache import Built


def built_of(variant: Variant) -> Built:
    suffix = PurePath(str(variant.binary)).suffix
    return Built(str(variant.binary_sha256), suffix, variant.entry_points, variant.binary_variants)


def fetch(remote: RemoteCache, keys: Iterable[str]) -> dict[str, tuple[Built, bytes]]:
    """Each with its binary. A suffix becomes part of a path, so it must be no more than one."""
    records = remote.records(Built, (f"variants/{key}" for key in keys))
    wanted = {name: one for name, one in records.items() if (one.suffix[1:] + one.binary_sha256).isalnum()}
    binaries = remote.get(f"binaries/{one.binary_sha256}" for one in wanted.values())
    sound = {files.digest(data): data for data in binaries.values()}
    found = {
        name: one for name, one in wanted.items() if one.binary_sha256 in sound and one.suffix[:1] == "."
    }
    remote.note_as_held([*found, *{f"binaries/{one.binary_sha256}" for one in found.values()}])
    return {name.removeprefix("variants/"): (one, sound[one.binary_sha256]) for name, one in found.items()}


def send(remote: RemoteCache, folder: BuildFolder) -> None:
    """All that the folder has, wherever it was compiled. Binaries go before the records that name them."""
    kernels = (*folder.index.chosen.items(), *folder.index.probes.items())
    every = (
        own for name, one in kernels for own in folder.variants(name, (*one.batches, *one.oracle_batches))
    )
    variants = [one for one in every if one.binary]

    def record(variant: Variant) -> Callable[[], bytes]:
        return lambda: json_records.dumps(built_of(variant)).encode()

    remote.put({f"binaries/{one.binary_sha256}": partial(folder.binary, one) for one in variants})
    remote.put({f"variants/{one.key}": record(one) for one in variants})
