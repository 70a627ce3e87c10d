"""`kbuild.load`."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from kbuild import backends
from kbuild.core.errors import UsageError, did_you_mean
from kbuild.runtime import showing
from kbuild.runtime.arrays import is_compiling
from kbuild.runtime.catalog import Catalog, FolderCatalog
from kbuild.runtime.devices import Devices
from kbuild.runtime.kernel import Kernel

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable


class UnknownKernel(UsageError, KeyError):
    """No kernel has that name."""

    __str__ = UsageError.__str__


class Library(Mapping[str, Kernel]):
    __doc__ = showing.Help(
        "The kernels of a bundle or a build folder, by name. Each is read when it is first asked for."
    )

    def __init__(self, origin: str, kernels: Mapping[str, Kernel]) -> None:
        self._origin, self._kernels = origin, kernels

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._kernels:
            hint = did_you_mean(str(name), self) or f"it has {', '.join(self)}"
            raise UnknownKernel(f"{self._origin} has no kernel '{name}'; {hint}")
        if not is_compiling():
            self._kernels[name].read()
        return self._kernels[name]

    def __contains__(self, name: object) -> bool:
        return name in self._kernels

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def __len__(self) -> int:
        return len(self._kernels)

    def __repr__(self) -> str:
        return f"<kbuild.Library {self._origin}: {', '.join(self)}>\n{self._help()}"

    def _help(self) -> str:
        return showing.as_text(self._kernels.values())

    def _repr_html_(self) -> str:
        return "".join(showing.as_html(one, only_largest=True) for one in self._kernels.values())


def open_catalog(source: "str | os.PathLike[str] | Traversable") -> Catalog:
    path = Path(source).absolute() if isinstance(source, str | os.PathLike) else source
    if isinstance(path, Path) and path.is_dir():
        from kbuild.runtime.snapshot import take_snapshot

        return FolderCatalog(take_snapshot(path))
    from kbuild.runtime.bundle import BundleCatalog

    try:
        return BundleCatalog(path.read_bytes(), str(source))
    except OSError as error:
        raise UsageError(f"cannot read {source}: {error.strerror or 'no such file'}") from None


def load(
    source: "str | os.PathLike[str] | Traversable", backend: str | None = None, *, device: Any = None
) -> Library:
    """Opens a bundle or a build folder.

    With no `backend`, the arrays' own device decides, and host arrays go to `cpu` if it was built.
    `device` is the index of the backend's device that takes host arrays, or a device of the caller's own,
    such as a `wgpu.GPUDevice`, whose buffers may then be passed.
    """
    if device is not None and backend is None:
        raise UsageError("`device` needs a `backend`")
    catalog, devices = open_catalog(source), Devices(backends.get(backend) if backend else None, device)
    others = WeakValueDictionary[str, Kernel]()
    return Library(catalog.origin, {name: Kernel(name, catalog, devices, others) for name in catalog.names})
