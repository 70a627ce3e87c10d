"""`kbuild.load`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from kbuild import backends
from kbuild.backends.devices import Device
from kbuild.core.errors import UsageError, did_you_mean
from kbuild.core.hardware import Target
from kbuild.runtime import showing
from kbuild.runtime.arrays import is_compiling
from kbuild.runtime.catalog import Catalog, FolderCatalog
from kbuild.runtime.devices import Devices, owner_of
from kbuild.runtime.dlpack import Place
from kbuild.runtime.kernel import Kernel

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

    from kbuild.runtime.device_arrays import Array
    from kbuild.runtime.recording import Recording


class UnknownKernel(UsageError, KeyError):
    """No kernel has that name."""

    __str__ = UsageError.__str__


class Library(Mapping[str, Kernel]):
    __doc__ = showing.Help(
        "The kernels of a bundle or a build folder, by name. Each is read when it is first asked for."
    )
    _found_home: tuple[Device, Place] | None = None

    def __init__(self, origin: str, kernels: Mapping[str, Kernel]) -> None:
        self._origin, self._kernels = origin, kernels

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_found_home": None}

    def _home(self) -> tuple[Device, Place]:
        def built() -> list[str]:
            variants = (one for kernel in self._kernels.values() for one in kernel.variants if one.is_usable)
            names = {Target.parse(one.target).backend for one in variants}
            return [name for name in backends.BACKENDS if name in names]

        if self._found_home is None or owner_of(self._found_home[0]).is_ancestor:
            devices = next((one._devices for one in self._kernels.values()), Devices(backends.HOST, None))
            self._found_home = devices.home(built)
        return self._found_home

    def array(self, values: Any, dtype: Any = None) -> "Array":
        """A copy on the device, of a NumPy array, of one with `__dlpack__`, or of what NumPy makes one of."""
        from kbuild.runtime import device_arrays

        return device_arrays.copy_of(*self._home(), values, dtype)

    def zeros(self, shape: int | Sequence[int], dtype: Any = "f32") -> "Array":
        from kbuild.runtime import device_arrays

        return device_arrays.zeros(*self._home(), shape, dtype)

    def record(self) -> "Recording":
        """`with library.record() as step:` keeps the block's calls, and `step()` runs them."""
        from kbuild.runtime.recording import Recording

        return Recording()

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
